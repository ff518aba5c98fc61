"""Judge the report that a deep agent wrote, and not what it says of it. Both models are scripted.

It needs `pip install deepagents`.
"""

from deepagents import create_deep_agent

from judgment_graph import LLMJudge, goal_loop
from judgment_graph.testing import ScriptedModel, tool_call

writer = ScriptedModel(
    [
        tool_call("write_file", file_path="/report.md", content="# Third quarter\n\nRevenue: to do.\n"),
        "The report is complete.",
        tool_call("edit_file", file_path="/report.md", old_string="to do", new_string="$4.2 million"),
        "The report is complete.",
    ]
)


def read_report(messages):
    if "Revenue: $4.2 million" in messages[-1].text:
        return {"status": "met", "reason": "It states the revenue.", "affirm_evidence": ["`Revenue: $4.2 million`"]}
    return {"status": "unmet", "reason": "The report has a placeholder where the revenue should be."}


loop = goal_loop(create_deep_agent(writer), judge=LLMJudge(ScriptedModel([read_report]), require_evidence=True))
out = loop.invoke({"goal": "Write /report.md, with the third quarter's revenue"})
for turn in out["judgment"]["history"]:
    print(f"Attempt {turn['attempt']}: {turn['status']}. {turn['reason']}")
print(out["files"]["/report.md"]["content"])
