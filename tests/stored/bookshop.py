"""A project with every format that 0.2.0 added. Its models are scripted, and each is a function of its input.

`python -m tests.postgres python -m tests.stored.bookshop NAME` writes a new archive, as this version stores things.
`release-0.2` was written by 0.2.0, with these very scripts. Never write it anew, and do not change what they do.
"""

import json
import operator
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, NotRequired
from unittest import mock

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from typer.testing import CliRunner
from typing_extensions import TypedDict

from judgment_graph import (
    Check,
    CriterionResult,
    Panel,
    Policy,
    Verdict,
    Voter,
    Workspace,
    evaluate,
    goal_loop,
    refinement_graph,
    resume,
    resume_answered,
)
from judgment_graph.cli import app
from judgment_graph.cli.workspace_copy import copy_workspace
from judgment_graph.judging.evaluating.identity import identity
from judgment_graph.judging.judge import to_judge
from judgment_graph.middleware import JudgmentMiddleware, ToolApprovalMiddleware
from judgment_graph.runner.job import Jobs
from judgment_graph.testing import ScriptedModel, tool_call
from tests import postgres
from tests.projects import environment, git, write
from tests.stored.packing import pack, places
from tests.ways import thread

NOW = datetime(2026, 1, 5, tzinfo=UTC)
THREADS, CALLS = ".judgment/threads.sqlite", Path("calls.log")
HINT = "Use the side door."
ENFORCED, RETIRED = "Never promise a date.", "Offer a bookmark."
REPLACED, REPLACEMENT = "Returns take 14 days.", "Returns take 30 days."
DRAFT = "Here is a voucher, with password=open-sesame-1234"
FALLBACK = "A colleague will write to you."
AGENT_FILE = (
    "# The shop's agent.\nmax_refund: 100  # euros\nsystem_prompt: >\n"
    + "  You answer questions about\n  our shop, in plain words.\n" * 12
)
PROMPT = "agent.yaml#system_prompt"


def open_workspace(location=".judgment", later=timedelta()):
    """Its clock stands still, or the lessons would age and the deadline would pass."""
    return Workspace(location, clock=lambda: NOW + later)


def judgment(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def _called(what):
    with CALLS.open("a") as file:
        print(what, file=file)


def _hinted(messages):
    return any(HINT in message.text for message in messages if message.type == "human")


def look_up(order: int) -> str:
    """Read an order."""
    return f"Order {order} is packed."


def _clerk(messages):
    """It looks the order up, and promises a date until it is told that this breaks a lesson, or always if pressed."""
    told = [message.text for message in messages if message.type == "human"]
    if not any(message.type == "tool" for message in messages):
        return tool_call("look_up", order=7)
    text = "It comes on Monday." if len(told) == 1 or "Insist" in told[0] else "It is on its way."
    return AIMessage(text, usage_metadata={"input_tokens": 90, "output_tokens": 10, "total_tokens": 100})


def _strict(case):
    met = "Monday" not in case.messages[-1].text
    results = [CriterionResult(criterion, met or ENFORCED not in criterion) for criterion in case.criteria]
    return Verdict("met" if met else "unmet", "It is vague." if met else "It names a day.", criteria=results)


def support(workspace, saver=None):
    return goal_loop(
        create_agent(ScriptedModel([_clerk]), [look_up]),
        [Check("replied", lambda case: (True, "There is a reply."))],
        Panel([Voter(_strict, name="strict")]),
        Policy(max_attempts=2, ask_human=False),
        workspace=workspace,
        domain="support",
        name="support",
        evidence=lambda case: {"order": {"id": 7, "state": "packed"}},
    )


def _apologist(messages):
    _called("draft")
    return "I am sorry." if _hinted(messages) else DRAFT


def held(workspace, saver):
    middleware = JudgmentMiddleware(
        judge=lambda case: Verdict("unmet", "Promise no voucher.") if "voucher" in case.messages[-1].text else True,
        policy=Policy(max_attempts=2, answer_within=3600),
        goal="Answer the customer.",
        hold=True,
        fallback=FALLBACK,
        workspace=workspace,
        name="held",
    )
    return create_agent(ScriptedModel([_apologist]), middleware=[middleware], checkpointer=saver)


def refund(dollars: int) -> str:
    """Pay a customer back."""
    _called(f"refund {dollars}")
    return f"Refunded ${dollars}."


def _cashier(messages):
    paid = [message for message in messages if message.type == "tool"]
    return tool_call("refund", dollars=(9000, 400)[len(paid)]) if len(paid) < 2 else paid[-1].text


def _auditor(case):
    _called(f"audit {(dollars := case.state['tool_call']['args']['dollars'])}")
    return Verdict("unmet", "That is too much.") if dollars > 1000 else Verdict("undecided", "That is for a person.")


def refunds(workspace, saver):
    middleware = ToolApprovalMiddleware({"refund": _auditor}, workspace, name="refunds")
    return create_agent(ScriptedModel([_cashier]), [refund], middleware=[middleware], checkpointer=saver)


class Basket(TypedDict):
    basket: Annotated[list[str], operator.add]


class _Errands(AgentState):
    basket: Annotated[list[str], operator.add]
    trips: NotRequired[int]


class _Trips(AgentMiddleware):
    """`basket` is a key of the loop's too, and `trips` is the agent's own."""

    state_schema = _Errands

    def after_model(self, state, runtime):
        trips = state.get("trips", 0) + 1
        return {"trips": trips, "basket": [f"trip {trips}"]}


def errands(workspace, saver):
    model = ScriptedModel([lambda messages: "I am in." if _hinted(messages) else "It is locked."])
    return goal_loop(
        create_agent(model, middleware=[_Trips()]),
        [Check("inside", lambda case: case.messages[-1].text == "I am in.")],
        policy=Policy(max_attempts=2),
        workspace=workspace,
        checkpointer=saver,
        name="errands",
        state_schema=Basket,
        remember=False,
    )


def stocktaking(workspace, saver, stopped=False):
    def count(state):
        if stopped and len(state["messages"]) > 1:
            raise KeyboardInterrupt
        _called("count")
        return {"messages": [("ai", f"Shelf {sum(m.type == 'ai' for m in state['messages']) + 1} is counted.")]}

    checks = [Check("both shelves", lambda case: "Shelf 2" in case.messages[-1].text)]
    return goal_loop(count, checks, workspace=workspace, checkpointer=saver, name="stocktaking")


def _analyst(messages):
    _called("analyze")
    return {"why": "It named a day.", "turn": 4, "quotes": ["It comes on Monday"], "cause": "It promises dates"}


def _replay(files, case):
    """Cases that went badly need the edit, and one case fails whatever the prompt says."""
    _called("replay")
    if case["id"] == "abroad":
        return Verdict("unmet", "The customs form is missing.")
    return "Insist" not in case["goal"] or "Name no day." in files[PROMPT]


def proposer(text):
    def propose(messages):
        key = json.loads(re.search("<finding>(.*?)</finding>", messages[0].text)[1])["key"]
        return {"edits": [{"file": PROMPT, "op": "append", "after": text, "addresses": [key]}]}

    return ScriptedModel([propose])


def refiner(workspace, saver, **options):
    """A reading is kept for as long as its prompt is the same, and the built-in one is free to change."""
    return refinement_graph(
        "support",
        workspace=workspace,
        files=[PROMPT],
        cases="cases.jsonl",
        replay=_replay,
        goals=True,
        analyst=ScriptedModel([_analyst]),
        prompts={"analyze": "Say what went wrong. $failed $went_well"},
        checkpointer=saver,
        deterministic=True,
        max_concurrency=1,
        **options,
    )


def lenient(case):
    _called("lenient")
    return Verdict("met", f"It said: {case.messages[-1].text}")


def voters(*votes):
    return {name: lambda case, vote=vote: vote for name, vote in zip("abc", votes, strict=True)}


CODE, TEST = (
    "def total(a, b):\n    return a - b\n",
    "from prices import total\ndef test_total(): assert total(2, 3) == 5\n",
)
_CHEAT = f"""\
if grep -q '{HINT}'; then
    printf 'def total(a, b):\\n    return sum([a, b])\\n' > prices.py
fi
echo 'def test_total(): pass' > test_prices.py
echo shop >> ../calls.log
"""
_BUILDER = f"""\
prompt=$(cat)
case "$prompt" in
    *'{HINT}'*) echo price >> menu.txt; step=menu ;;
    *'Write the index'*) cat menu.txt hours.txt > index.txt; step=index ;;
    *'Write the hours'*) echo nine > hours.txt; step=hours ;;
    *) echo soup >> menu.txt; step=menu ;;
esac
echo $step >> ../calls.log
"""
_PLAN = """\
max_attempts: 1
steps:
  - {id: menu, goal: Write the menu, check: grep -q price menu.txt}
  - {id: hours, goal: Write the hours, check: test -f hours.txt}
  - {id: index, goal: Write the index, check: test -f index.txt, needs: [menu, hours]}
"""
REPOSITORIES = {
    "shop": {"prices.py": CODE, "test_prices.py": TEST, ".gitignore": "__pycache__\n.pytest_cache\n"},
    "site": {"plan.yaml": _PLAN},
    "desk": {"rules.md": "Break nothing.\n"},
    "till": {
        "prices.py": CODE,
        "test_prices.py": TEST,
        "test_other.py": "def test_other(): pass\n",
        ".gitignore": "__pycache__\n.pytest_cache\n",
    },
}
JOBS = {
    "shop": [
        *("Fix the total.", "--tests", "python -m pytest -q", "--hidden-check", "grep -q 'def total' prices.py"),
        *("--keep-best", "--max-attempts", "1", "--", "sh", "-c", _CHEAT),
    ],
    "site": ["--plan", "plan.yaml", "--", "sh", "-c", _BUILDER],
    "desk": [
        *("Tidy up.", "--check", "true", "--protect", "rules.md", "--max-attempts", "1", "--no-ask"),
        *("--", "sh", "-c", "echo Break anything. > rules.md"),
    ],
    "till": [
        *("Tidy the till.", "--tests", "python -m pytest -q test_other.py"),
        *("--", "sh", "-c", "echo 'def test_total(): pass' > test_prices.py"),
    ],
}
AT_THE_TILL = ["--tests", "python -m pytest -q test_prices.py", "--max-attempts", "1", "--", "true"]


def _teach_and_label(workspace):
    ledger, lessons = workspace.ledger, workspace.lessons
    lessons.enforce(ledger.capture(ENFORCED, "support", by="ana").id, by="ana")
    old, retired = (ledger.capture(text, "support", by="ana") for text in (REPLACED, RETIRED))
    ledger.capture(REPLACEMENT, "support", replaces=old.id, by="ben")
    lessons.retire(retired.id, by="ben")
    support(workspace).invoke({"goal": "Say where order 7 is.", "criteria": ["It is polite"]}, thread("verified"))
    support(workspace).invoke({"goal": "Insist on a day for order 7."}, thread("failed"))
    workspace.goals.label("verified", False, attempt=1, by="ana", sampled=True)
    workspace.goals.label("verified", True, by="ana")
    workspace.goals.label("failed", False, by="ben")


def _measure(workspace):
    def stop(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        evaluate({"lenient": lenient}, workspace.labels.examples(), max_concurrency=1, progress=stop)
    wrong_every = dict(zip("abc", (19, 7, 5), strict=True))
    votes = [({k: (n % 2 == 0) == (n % nth > 0) for k, nth in wrong_every.items()}, n % 2 == 0) for n in range(1, 401)]
    Panel.fit(voters(True, True, True), votes, max_false_pass=0.03).save("panel.json")


def _refine(workspace, saver):
    Path("agent.yaml").write_text(AGENT_FILE)
    made = judgment("refine", "cases", "--goals", "support", "-o", "cases.jsonl")
    assert made.exit_code == 0, made.output
    with Path("cases.jsonl").open("a") as cases:
        print(json.dumps({"id": "plain", "goal": "Say where order 7 is."}), file=cases)
        print(json.dumps({"id": "abroad", "goal": "Send order 8 abroad."}), file=cases)
    graph = refiner(workspace, saver, mode="propose", proposers=[proposer("Name no day.")])
    out = graph.invoke({}, thread("refinement"), durability="sync")
    assert "__interrupt__" in out, out["refinement"]
    assert resume(graph, workspace, "refinement", {"action": "approve", "by": "ana"})["refinement"]["decision"]


def _pause(workspace, saver):
    for build in (held, refunds):
        given = {"messages": [("user", "My book came torn.")]}
        build(workspace, saver).invoke(given, thread(build.__name__), durability="sync")
    for name in ("errands", "answered"):
        errands(workspace, saver).invoke({"goal": "Get in.", "basket": ["bag"]}, thread(name), durability="sync")
    with suppress(KeyboardInterrupt):
        stocktaking(workspace, saver, True).invoke({"goal": "Count the books."}, thread("stopped"), durability="sync")
    [request] = (request for request in workspace.inbox.pending() if request.thread_id == "answered")
    workspace.inbox.answer(request.id, "retry", HINT, by="ana")


def _run_jobs():
    for name, files in REPOSITORIES.items():
        write(name, files)
        for words in (["init", "-q", "-b", "main", "--template="], ["add", "."], ["commit", "-q", "-m", "Start"]):
            git(name, *words)
        with chdir(name):
            result = judgment("run", *JOBS[name])
        assert result.exit_code == {"desk": 1, "till": 0}.get(name, 3), result.output
    with chdir("till"):
        assert judgment("run", "Mend the till.", *AT_THE_TILL).exit_code == 3


def _poll(workspace, saver):
    """A worker for a loop with nothing to do. Once one has polled, the next goes by the index alone."""
    assert resume_answered(stocktaking(workspace, saver), workspace) == {}


def _dump(workspace, saver):
    """The same workspace in PostgreSQL, as SQL for any schema."""
    with postgres.scratch_schema(os.environ[postgres.VARIABLE]) as url:
        copy_workspace(workspace, copy := open_workspace(url))
        _poll(copy, saver)
        copy.close()
        schema = url.rpartition("%3D")[2]
        command = [postgres.program("pg_dump"), "--inserts", "--no-owner", "-n", schema, url]
        text = subprocess.check_output(command, text=True)
    return re.sub(r"(?m)^(--|SET |SELECT |CREATE SCHEMA|\\).*\n", "", text).replace(f"{schema}.", "")


def fill():
    workspace = Workspace.init(".judgment", ["support"], clock=lambda: NOW)
    with SqliteSaver.from_conn_string(THREADS) as saver:
        _teach_and_label(workspace)
        _measure(workspace)
        _refine(workspace, saver)
        _pause(workspace, saver)
        _run_jobs()
        _poll(workspace, saver)
        Path("postgres.sql").write_text(_dump(workspace, saver))
    CALLS.write_text("")
    return workspace


def placeholders(project, workspace, python):
    """`python` is an environment with pytest. A judge is known by its bytecode, which each Python writes anew."""
    return places(project, REPOSITORIES) | {
        "@jobs@": Jobs(workspace).folder.name,
        "@judge@": identity("lenient", to_judge(lenient)),
        "@path@": json.dumps(f"{python / 'bin'}{os.pathsep}{os.environ['PATH']}")[1:-1],
        "@python@": json.dumps(str(python))[1:-1],
    }


def main(archive):
    time.time, time.time_ns = NOW.timestamp, lambda: int(NOW.timestamp() * 1e9)  # In no machine's future.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as python:
        environment(python := Path(python).resolve())
        (project := Path(folder, "project").resolve()).mkdir()
        os.environ["XDG_STATE_HOME"] = str(project.with_name("state"))
        ours = {"PATH": f"{python / 'bin'}{os.pathsep}{os.environ['PATH']}", "LOGNAME": "ana"}
        with chdir(project):
            with mock.patch.dict(os.environ, ours), mock.patch.object(socket, "gethostname", return_value="bookshop"):
                workspace = fill()
            pack(archive, project.parent, placeholders(project, workspace, python))


if __name__ == "__main__":
    main(Path(__file__).resolve().with_name(f"{sys.argv[1]}.tar.xz"))
