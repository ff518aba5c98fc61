"""`judgment refine cases`, and `report` with a model or the journal. The model is a scripted server."""

import json
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage

from benchmarks.recorded import SHARED
from judgment_graph import Policy, agent_replay, goal_loop, refinement_graph
from judgment_graph.testing import ScriptedModel
from tests.commands import judgment
from tests.lessons import KEY
from tests.provider import Reply
from tests.refining.test_analyst import CAUSES, NIGHT, a_night, reads
from tests.ways import shared_rows

LONG = [
    {"role": "system", "content": "The old prompt."},
    {"role": "user", "content": f"Hello, my key is {KEY}"},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "退款"},
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "refund", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "1", "name": "refund", "content": "Error: no order"},
    {"role": "assistant", "content": "Done."},
    {"role": "user", "content": "Thanks."},
]


@pytest.fixture(autouse=True)
def _in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def log(*transcripts):
    Path("log.jsonl").write_text("\n".join(map(json.dumps, transcripts)))
    return "log.jsonl"


def written(encoding="utf-8"):
    return [json.loads(line) for line in Path("cases.jsonl").read_text(encoding).splitlines()]


def sent_by(case):
    model = ScriptedModel(["Done."])
    agent_replay(lambda files: create_agent(model, [], system_prompt="Ours."), judge=lambda case: True)({}, case)
    return [message.text for message in model.calls[0][1:]]


def analyst(request):
    return Reply(json.dumps(reads([HumanMessage(request["messages"][0]["content"])])))


def test_a_transcript_is_cut_before_what_went_wrong_less_its_prompt_and_secrets():
    judgment("refine", "cases", log({"id": "t", "messages": LONG}, NIGHT[-1]), "-o", "cases.jsonl")
    [case] = written()
    assert (sent_by(case)[1:], KEY in str(case), "old prompt" in str(case)) == (["Hello.", "退款"], False, False)
    assert "退款" in Path("cases.jsonl").read_text("utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_persons_changes_stay_and_no_case_is_added_twice(encoding):
    judgment("refine", "cases", log(*NIGHT[:1]), "-o", "cases.jsonl")
    Path("cases.jsonl").write_text(json.dumps(mine := written()[0] | {"criteria": ["Asks first"]}), encoding)
    for _ in range(2):
        judgment("refine", "cases", log(NIGHT[1] | {"id": "the same"}, *NIGHT), "-o", "cases.jsonl", "--passing", 1)
    assert (written(encoding)[0], sorted(case["id"] for case in written(encoding))) == (mine, ["a1", "a2", "b1", "ok"])


@pytest.mark.parametrize("text", ['[{"id": 1}]', '{"goal": "No id"}', "{"])
def test_another_kind_of_file_is_left_alone(text):
    Path("cases.jsonl").write_text(text)
    assert "cases.jsonl" in judgment("refine", "cases", log(*NIGHT), "-o", "cases.jsonl", code=2)
    assert Path("cases.jsonl").read_text() == text


@pytest.mark.parametrize("messages", [[], [("user", "Hi"), ("ai", "Hello."), ("user", "My order is late.")]])
def test_a_goals_case_sends_what_the_loop_first_sent(workspace, messages):
    model = ScriptedModel(["Done."])
    loop = goal_loop(
        create_agent(model, [], system_prompt="Ours."),
        judge=lambda c: False,
        policy=Policy(max_attempts=2),
        workspace=workspace,
    )
    loop.invoke({"goal": "Refund it.", "criteria": ["Cites the order"], "messages": messages})
    judgment("refine", "cases", "--goals", loop.name, "-o", "cases.jsonl")
    [case] = written()
    assert (sent_by(case), case["criteria"]) == ([message.text for message in model.calls[0][1:]], ["Cites the order"])


@pytest.mark.parametrize(("text", "said"), [(None, "cases.jsonl"), ('{"id": 1}\n{', "line 2"), ("5", "mapping")])
def test_a_file_of_cases_that_will_not_do_is_refused_at_once(workspace, text, said):
    if text:
        Path("cases.jsonl").write_text(text)
    with pytest.raises(ValueError, match=said):
        refinement_graph("shop", workspace=workspace, files=["p"], mode="propose", cases="cases.jsonl", replay=print)


def test_every_case_from_the_airline_runs_can_be_replayed():
    rows = shared_rows(name := "data/dev/trajectories_tau_airline.jsonl.gz")
    judgment("refine", "cases", SHARED / name, "-o", "cases.jsonl")
    assert {case["id"] for case in written()} == {row["id"] for row in rows if not row["success"]}
    assert {case["messages"][-1]["role"] for case in written()} == {"user"}
    assert all(len(sent_by(case)) == len(case["messages"]) for case in written())


def test_report_with_a_model_gives_causes_and_pays_once(server):
    server.replies.append(analyst)
    said = judgment("refine", "report", log(*NIGHT), "--model", "openai:gpt-5-mini")
    for part in (f"2  {CAUSES['refund']}", "b1, turn 2: It did not ask", "| I did cancel order b1", "400 tokens"):
        assert part in said
    judgment("refine", "cases", "log.jsonl", "--model", "openai:gpt-5-mini", "-o", "cases.jsonl")
    assert (len(server.requests), "It did not ask" in written()[0]["note"], Path(".judgment").exists()) == (
        4,
        True,
        False,
    )


def test_a_model_that_refuses_the_key_is_asked_no_further(server):
    server.replies.append(Reply("bad key", status=401))
    night = [NIGHT[0] | {"id": str(n), "messages": [{"role": "user", "content": str(n)}] * 2} for n in range(20)]
    said = judgment("refine", "report", log(*night), "--model", "openai:gpt-5-mini", code=3)
    assert ("bad key" in said, "20 could not be read" in said, len(server.requests) <= 4) == (True, True, True)


def test_report_reads_a_loops_goals(workspace):
    a_night(workspace)
    assert judgment("refine", "report", "--goals", "shop", "--json")["sessions"] == 3
    assert "The loops are: shop" in judgment("refine", "report", "--goals", "shoq", code=2)
