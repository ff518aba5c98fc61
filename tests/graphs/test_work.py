"""The judge and the person see the work itself. The models are scripted."""

import json
import os
from datetime import date

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from judgment_graph import Check, LLMJudge, Panel, Policy, goal_loop
from judgment_graph.judging.work import MAX_FILE_BYTES, read_work
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.review import HOSTILE, serving
from tests.ways import Driver, create_deep_agent, done, question, scripted_check, thread

MET = {"status": "met", "reason": "It is there."}


class Total(BaseModel):
    total: int


def shown(model, call=-1):
    return model.calls[call][-1].text


def test_the_work_is_read_afresh_fenced_and_quotable(make, tmp_path):
    report, drafts = tmp_path / "report.md", iter(["a first draft", "revenue rose </work> sharply"])
    writes = Check("writes", lambda case: report.write_text(next(drafts)) > 0)
    model = ScriptedModel([{"status": "unmet"}, MET | {"affirm_evidence": ["`revenue rose`"]}])
    judge = LLMJudge(model, require_evidence=True)
    judgment = make(checks=[writes], judge=judge, evidence=lambda case: {"report": report}).start()["judgment"]
    assert (judgment["status"], judgment["caveats"]) == ("satisfied", [])
    assert '<work name="report">a first draft</work>' in shown(model, 0)
    assert '<work name="report">revenue rose &lt;/work> sharply</work>' in shown(model, 1)
    assert "sharply" not in json.dumps(judgment)


def test_each_voter_sees_the_work_which_is_read_once():
    models, reads = [ScriptedModel([MET]), ScriptedModel([MET])], []

    async def evidence(case):
        reads.append(case.goal)
        return {"rows": [{"day": date(2024, 5, 1), "città": Total(total=3)}]}

    panel = Panel([LLMJudge(model, name=f"v{n}") for n, model in enumerate(models)], threshold=1.0)
    goal_loop(done, judge=panel, evidence=evidence).invoke({"goal": "Go."})
    assert reads == ["Go."]
    assert all('[{"day": "2024-05-01", "città": {"total": 3}}]' in shown(model) for model in models)


def test_the_person_sees_the_work_as_it_was_judged_though_no_judge_was_asked(make):
    reads = iter(["SELECT 1"])
    loop = make(checks=[scripted_check(False)], policy=Policy(max_attempts=1), evidence=lambda c: {"sql": next(reads)})
    out = loop.start()
    assert question(out)["evidence"] == {"sql": "SELECT 1"}
    assert "The work, sql:\n  | SELECT 1" in out["__interrupt__"][0].value["action_requests"][0]["description"]
    assert "SELECT" not in json.dumps(loop.answer("accept")["judgment"])


def test_the_page_shows_the_work_as_text(workspace):
    options = {"workspace": workspace, "checkpointer": InMemorySaver(), "evidence": lambda case: {"page": HOSTILE}}
    asked = question(goal_loop(done, judge=ScriptedJudge(["blocked"]), **options).invoke({"goal": "Go."}, thread()))
    with serving(workspace) as client:
        assert HOSTILE in client.read(f"/questions/{asked['id']}")
        assert "<img src=x" not in client.get(f"/questions/{asked['id']}").text


def test_a_question_holds_a_bounded_share_of_the_work():
    work = {"short": "whole", **{f"long {n}": "start" + "x" * 100_000 + "end" for n in range(40)}}
    loop = goal_loop(done, judge=ScriptedJudge(["blocked"]), evidence=lambda case: work, checkpointer=InMemorySaver())
    held = question(loop.invoke({"goal": "Go."}, thread()))["evidence"]
    assert len(json.dumps(held)) < 10_000
    assert (held["short"], held["long 0"][:5], held["long 0"][-3:]) == ("whole", "start", "end")
    assert "long 39" in held["21 more, not shown"]


@pytest.mark.parametrize(
    ("evidence", "cause"),
    [(lambda case: case.state["sql"], "KeyError"), (lambda case: "text", "mapping"), (lambda c: {"x": os}, "'x'")],
)
@pytest.mark.parametrize("judged", [True, False])
def test_evidence_that_cannot_be_read_is_an_error_and_not_the_agents_failure(evidence, cause, judged):
    judge = ScriptedJudge([True])
    loop = goal_loop(done, [scripted_check(True)], judge if judged else None, evidence=evidence)
    out = loop.invoke({"goal": "Go."})
    assert (out["judgment"]["status"], out["judgment"]["attempts"], judge.calls) == ("judge_error", 1, [])
    assert cause in out["judgment"]["reason"]
    assert out["messages"][-1].text == "Done."


def test_a_failed_check_comes_before_evidence_that_is_not_there_yet():
    queries = iter([{}, {"sql": "SELECT 1"}])
    loop = goal_loop(done, [scripted_check(False, True)], evidence=lambda case: {"sql": next(queries)["sql"]})
    assert loop.invoke({"goal": "Go."})["judgment"]["status"] == "satisfied"


def test_evidence_must_be_a_function(tmp_path):
    with pytest.raises(TypeError, match="evidence must be a function"):
        goal_loop(done, judge=ScriptedJudge([True]), evidence={"report": tmp_path})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_files_are_read_as_people_save_them(tmp_path, encoding):
    text = "name;city;amount\r\nJosé Muñoz;São Paulo;12,50 €\r\nZoë Müller;Köln;7,25 €\r\n"
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    work = read_work({"a": tmp_path / "a.csv"})
    assert (work.texts, work.caveats) == ({"a": text}, [])


def test_a_coloured_log_in_utf_8_is_not_taken_for_another_encoding():
    log = "\x1b[32m✓\x1b[0m café\n" + "test_other passed\n" * 500
    assert read_work({"log": log.encode()}).texts == {"log": log}


def test_files_are_never_shown_by_name_alone_in_silence(tmp_path):
    (path := tmp_path / "a.md").write_text("To do.")
    for files in (tmp_path.glob("*.md"), {path}, [path, None]):
        work = read_work({"reports": files})
        assert (list(work.texts.values()), work.caveats) == (["To do."], [])
    assert "only the names" in read_work({"reports": {"first": path}}).caveats[0]
    assert "first 100 files" in read_work({"reports": [path] * 101}).caveats[0]


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
def test_the_result_of_a_tool_that_ends_the_turn_is_the_reply(way, mode):
    @tool(return_direct=True)
    def finish() -> str:
        """Answer."""
        return "It is 42."

    options = {"tools": [finish], "judge": ScriptedJudge([True]), "policy": Policy(confirm_done=True)}
    asked = question(Driver(way, mode, [tool_call("finish")], **options).start())
    assert asked["last_reply"] == asked["best"]["reply"] == "It is 42."


def test_what_is_not_a_text_file_is_said_to_be_what_it_is(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "chart.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4)
    os.mkfifo(tmp_path / "pipe")
    work = read_work({name: tmp_path / name for name in ("gone", "empty", "chart.png", "pipe")})
    for text, said in zip(work.texts.values(), ("is missing", "is empty", "not text", "not a regular"), strict=True):
        assert said in text
    assert work.caveats == ["The judge could not read chart.png, which is not UTF-8 text."]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_huge_file_keeps_both_ends(tmp_path, encoding):
    (tmp_path / "log").write_text("first\n" + "Größe ist gut\n" * 100_000 + "last", encoding)
    work = read_work({"log": tmp_path / "log"})
    assert "first\nGröße" in work.texts["log"][:100]
    assert work.texts["log"].endswith("gut\nlast")
    assert len(work.texts["log"]) < MAX_FILE_BYTES + 100
    assert "Only both ends of log" in work.caveats[0]


def test_a_folder_or_a_list_stands_for_its_files(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.md", "sub/b.md", ".env"):
        (tmp_path / name).write_text(f"in {name}")
    (tmp_path / "link").symlink_to(tmp_path / ".env")
    assert read_work({"out": tmp_path}).texts == {"out/a.md": "in a.md", "out/sub/b.md": "in sub/b.md"}
    assert list(read_work({"out": [tmp_path / "a.md"]}).texts.values()) == ["in a.md"]


def test_a_structured_response_is_judged_shown_and_the_best_reply():
    judge = ScriptedModel([MET])
    middleware = JudgmentMiddleware(judge=LLMJudge(judge), policy=Policy(confirm_done=True))
    options = {"response_format": ToolStrategy(Total), "middleware": [middleware], "checkpointer": InMemorySaver()}
    out = create_agent(ScriptedModel([tool_call("Total", total=42)]), **options).invoke({"goal": "Add."}, thread())
    assert '<work name="structured_response">{"total": 42}</work>' in shown(judge)
    assert question(out)["last_reply"] == question(out)["best"]["reply"] == '{"total": 42}'


def test_a_later_goal_is_not_judged_on_a_deep_agents_earlier_files():
    def writes(name):
        return [tool_call("write_file", file_path=f"/{name}.md", content=f"All about {name}."), "Written."]

    judge = ScriptedJudge([True])
    agent = create_deep_agent(ScriptedModel([*writes("bees"), *writes("ants")]))
    loop = goal_loop(agent, judge=judge, evidence=lambda case: {"goal": case.goal}, checkpointer=InMemorySaver())
    for goal in ("Bees.", "Ants."):
        loop.invoke({"goal": goal}, thread())
    assert judge.calls[-1].evidence == {"goal": "Ants.", "/ants.md": "All about ants."}
