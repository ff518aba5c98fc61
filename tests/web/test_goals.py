"""The Goals pages and the Overview, from a real server. Agents and judges are scripted."""

import html
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Check, Policy, Verdict, Workspace, goal_loop, resume
from judgment_graph.journal.records import GoalHead
from judgment_graph.journal.tables import writing
from judgment_graph.testing import ScriptedJudge
from judgment_graph.workspace import store_of
from tests.commands import DONE, judgment
from tests.journal.test_record import finish
from tests.lessons import Clock
from tests.review import HOSTILE, serving, words
from tests.ways import ask, costing, done, quick, status, thread

both = pytest.mark.both_back_ends


def links(response, pattern):
    return [html.unescape(found) for found in re.findall(f'href="({pattern})"', response.text)]


def listed(client, address):
    return [found.rpartition("/")[2] for found in links(client.get(address), "/goals/[0-9a-f]{12}")]


@both
def test_the_list_puts_people_first_filters_searches_and_pages(workspace, monkeypatch):
    monkeypatch.setattr("judgment_graph.web.goals.LISTED", 2)
    _, request = ask(workspace, goal="Renew the key.")
    waiting = workspace.goals.get("t1").id
    given = (("Größe 100% ändern", "a", True), ("Fix the parser", "b", False), ("Fix the lexer", "b", True))
    size, parser, lexer = (finish(workspace, *each)["run"]["id"] for each in given)
    with serving(workspace) as client:
        assert listed(client, "/goals") == [waiting, lexer, parser]
        assert "Goals 4 Waiting 1 Verified 2 Exhausted 1" in client.read("/goals")
        assert listed(client, links(client.get("/goals"), r"/goals\?older[^\"]*")[0]) == [size, waiting]
        for query, found in {
            "status=exhausted": [parser],
            "loop=a": [size],
            "q=FIX+the": [lexer, parser],
            "q=fix&status=satisfied": [lexer],
            "q=GRÖSSE": [size],
            "q=%25": [size],
            "q=_": [],
            "q=not+met": [parser],
            "since=2999-01-01": [],
        }.items():
            assert listed(client, f"/goals?{query}") == found, query
        assert "since must be" in client.read("/goals", 400, since="lately")
        assert "No such goal" in client.read("/goals/nothing", 404)
        assert listed(client, f"/questions/{request.id}") == [waiting]
        assert links(client.get(f"/goals/{waiting}"), '/questions/[^"]*') == [f"/questions/{request.id}"] * 2


def test_what_others_wrote_stays_text(workspace):
    workspace.ledger.capture(HOSTILE, "default")
    check, judge = (
        Check(HOSTILE, lambda case: (False, HOSTILE), False),
        lambda case: Verdict("blocked", HOSTILE, deny_evidence=[HOSTILE]),
    )
    options = {
        "workspace": workspace,
        "checkpointer": InMemorySaver(),
        "evidence": lambda case: {HOSTILE: HOSTILE + "!"},
    }
    loop = goal_loop(lambda state: {"messages": [AIMessage(HOSTILE)]}, [check], judge, domain="default", **options)
    loop.invoke({"goal": HOSTILE, "criteria": [HOSTILE]}, thread(HOSTILE))
    resume(loop, workspace, HOSTILE, {"action": "retry", "message": HOSTILE, "by": HOSTILE})
    with serving(workspace) as client:
        for address in ("/goals", f"/goals/{workspace.goals.get(HOSTILE).id}", f"/goals?q={HOSTILE}&loop={HOSTILE}"):
            page = client.get(address)
            assert ("<script>alert" in page.text, "<img src=x" in page.text, "{{7*7}}" in words(page)) == (
                False,
                False,
                True,
            )


@both
def test_a_running_goal_is_watched_and_cancelled(workspace):
    working, go = threading.Event(), threading.Event()

    def agent(state):
        if len(state["messages"]) > 2:
            working.set(), go.wait()
        return done(state)

    loop = goal_loop(agent, judge=lambda case: False, policy=quick(), workspace=workspace)
    with serving(workspace) as client, ThreadPoolExecutor(1) as pool:
        running = pool.submit(loop.invoke, {"goal": "Go."}, thread())
        working.wait()
        address = f"/goals/{workspace.goals.get('t1').id}"
        try:
            assert "Attempt 2 is under way" in client.read(address)
            assert "ends at its next step" in client.submit(address, action="cancel", message="Not needed.")
        finally:
            go.set()
        assert (status(running.result()), "ops cancelled the goal: Not needed." in client.read(address)) == (
            "aborted",
            True,
        )
        ended = finish(workspace, thread_id="t1")["run"]["id"]
        assert "nothing was cancelled" in client.submit(f"/goals/{ended}", 409, action="cancel")


@both
def test_a_poll_reads_no_question_until_one_changes(workspace, monkeypatch):
    monkeypatch.setattr("judgment_graph.web.app.REDRAW_SECONDS", 10**12)
    requests = [ask(workspace, f"t{n}")[1] for n in range(3)]
    store, read = store_of(workspace), []
    with serving(workspace) as client:
        tags = {path: {"If-None-Match": client.get(path).headers["ETag"]} for path in ("/", "/goals")}
        monkeypatch.setattr(store, "read", lambda *where, real=store.read: (read.append(where[1]), real(*where))[1])
        assert [client.get(path, headers=tag).status_code for path, tag in tags.items()] == [304, 304]
        assert ("3 questions waiting" in client.read(), read) == (True, [])
        Workspace(workspace._location).inbox.answer(requests[0].id, "retry")
        assert "2 questions waiting" in words(client.get("/", headers=tags["/"]))
        assert set(read) == {requests[0].id}
        tag = {"If-None-Match": client.get("/goals").headers["ETag"]}
        finish(workspace, "A new one")
        assert "A new one" in words(client.get("/goals", headers=tag))


@both
def test_each_figure_of_the_overview_is_right_and_opens_its_goals(location):
    workspace = Workspace.init(location, clock=(clock := Clock()))

    def pursue(name, script, answer=None, asks=False):
        policy, options = quick(max_attempts=2, ask_human=asks or bool(answer)), {"workspace": workspace, "name": name}
        loop = goal_loop(
            lambda state: {"messages": [costing(1000)]},
            None,
            ScriptedJudge(script),
            policy,
            checkpointer=InMemorySaver(),
            **options,
        )
        loop.invoke({"goal": name}, thread(name))
        return resume(loop, workspace, name, answer) if answer else loop

    pursue("old", [True])
    clock.skip(41)  # A Sunday.
    pursue("sunday", [True])
    clock.skip(2)
    pursue("failing", [False]), pursue("blocked", ["blocked"]), pursue("overruled", [False], "accept")
    pursue("replaced", ["blocked"], asks=True).invoke({"goal": "waiting"}, thread("replaced"))
    names = {goal.id: goal.goal for goal in workspace.goals.list()}
    with serving(workspace) as client:
        said = client.read("/overview")
        assert "Goals 6 Verified 20% 1 of the 5 that ended Mean attempts 1.4 Tokens 8k" in said
        assert "Verified 1 Accepted 1 Waiting 1 Exhausted 1 Blocked 1 Replaced 1" in said
        assert "overruled 1 of the 1 verdict" in said
        figures = re.findall(r'<dt>([^<]*)</dt><dd><a href="([^"]*)"', client.get("/overview").text)
        behind = {name: sorted(names[id] for id in listed(client, html.unescape(address))) for name, address in figures}
        assert (behind["Verified"], behind["Verdicts overruled"], behind["Exhausted"]) == (
            ["sunday"],
            ["overruled"],
            ["failing"],
        )
        assert (len(behind["Goals"]), len(behind["Mean attempts"]), behind["Waiting"]) == (6, 5, ["waiting"])
        [two] = set(links(client.get("/overview"), r"[^\"]*took-2"))
        assert sorted(names[id] for id in listed(client, two)) == ["failing", "overruled"]
        assert "from 2026-02-09 to 2026-02-15. Days" in (last_week := client.read("/overview", days="last-week"))
        assert ("Goals 1 " in last_week, "Goals 5 " in client.read("/overview", days="this-week")) == (True, True)
        assert "2 of the 6 goals that ended" in client.read("/overview", days="91")
        assert "No goal matches" in client.read("/overview", loop="old")


def test_nearly_all_is_not_all(workspace):
    now = workspace._now() - timedelta(hours=1)
    with writing(store_of(workspace), "many") as tables:
        for n in range(250):
            fields = {"loop": "a", "domain": "b", "started": now, "updated": now}
            tables.put(GoalHead(id=f"{n:012}", status="satisfied" if n else "exhausted", **fields))
    with serving(workspace) as client:
        assert "Verified 99.6% 249 of the 250" in client.read("/overview")


def test_what_a_command_printed_is_not_its_cost(project):
    judgment("run", "Go", *DONE, "--", "sh", "-c", "seq 2000; touch done")
    workspace = Workspace()
    assert workspace.goals.list()[0].usage["total_tokens"] > 1000
    with serving(workspace) as client:
        assert "Tokens 0 Cost unknown" in client.read("/overview")
        assert "what the command spent is not known" in client.read(f"/goals/{workspace.goals.list()[0].id}")


def test_a_goal_with_no_thread_offers_no_cancel(workspace):
    def agent(state):
        with serving(workspace) as client:
            address = f"/goals/{workspace.goals.list()[0].id}"
            said.extend([client.read(address), client.submit(address, 409, action="cancel")])
        return done(state)

    said = []
    goal_loop(agent, judge=lambda case: True, policy=Policy(), workspace=workspace).invoke({"goal": "Go."})
    assert ("Cancel this goal" in said[0], "no thread" in said[1]) == (False, True)
