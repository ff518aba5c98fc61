"""What voters may return, raise and hold, and what a panel passes on."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from langchain_core.runnables import RunnableLambda

from judgment_graph import Case, Check, Panel, Verdict, goal_loop, resolve_pass
from judgment_graph.judging.verdict import CriterionResult
from judgment_graph.llm.usage import tokens
from tests.ways import call


def agent(state):
    return {"messages": [("ai", "Done.")]}


def yes(case):
    return True


class KeepAlive(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), KeepAlive) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_async_voters_keep_one_client_under_invoke(url):
    client = httpx.AsyncClient(trust_env=False)

    async def ask(case):
        return (await client.get(url)).is_success

    async def close(case):
        await client.aclose()

    panel = Panel([ask, lambda case: ask(case)], 1.0)
    assert [panel.invoke("Done?").status for _ in range(4)] == ["met"] * 4
    Panel([close]).invoke("Done?")


def raises_cancelled(case):
    raise asyncio.CancelledError


async def awaits_a_cancelled_task(case):
    task = asyncio.create_task(asyncio.sleep(60))
    task.cancel()
    await task


@pytest.mark.parametrize("voter", [raises_cancelled, awaits_a_cancelled_task, RunnableLambda(raises_cancelled)])
def test_a_voter_that_is_cancelled_by_itself_abstains(mode, voter):
    for verdict in call(mode, Panel([voter, yes, yes], strategy="all"), "batch", ["One?", "Two?"]):
        assert (verdict.status, [vote.vote for vote in verdict.votes]) == ("met", [None, True, True])
        assert "CancelledError" in verdict.votes[0].reason


def test_numpys_booleans_are_accepted_and_its_numbers_are_not():
    numpy = pytest.importorskip("numpy")
    high = numpy.float64(0.9)
    voters = [lambda case: high > 0.5, lambda case: high < 0.5, lambda case: high, lambda case: numpy.ones(2) > 0]
    assert [vote.vote for vote in Panel(voters, strategy="all").invoke("Done?").votes] == [True, False, None, None]
    assert resolve_pass([1, 1], [numpy.True_, numpy.False_], 0.5) is True

    def judge(case):
        return Verdict("met", criteria=[CriterionResult("Short", high > 0.5)])

    loop = goal_loop(agent, [Check("score", lambda case: (high > 0.5, "0.9"))], judge)
    judgment = loop.invoke({"goal": "Write", "criteria": ["Short"]})["judgment"]
    assert judgment["status"] == "satisfied"
    assert judgment["verdict"]["criteria"][0]["met"] is True


@pytest.mark.parametrize(
    ("said", "status"),
    [
        (["It is short", "is polite."], "met"),
        (["polite", "It is short"], "met"),
        (["short", "polite", "and signed"], "met"),
        (["It is short", "It is short"], "undecided"),
    ],
)
def test_reworded_criteria_give_one_answer_alone_and_in_a_loop(mode, said, status):
    panel = Panel([lambda case: Verdict("met", criteria=[CriterionResult(text, True) for text in said])])
    case = {"goal": "Write", "criteria": ["It is short", "It is polite"]}
    alone = call(mode, panel, "invoke", case)
    in_loop = call(mode, goal_loop(agent, judge=panel), "invoke", case)["judgment"]["verdict"]
    assert (alone.status, in_loop["status"]) == (status, status)
    assert [item.criterion for item in alone.criteria] == case["criteria"]


def test_a_panel_passes_on_the_winners_caveats_and_everyones_cost(mode):
    def voter(status, caveat, usage):
        return lambda case: Verdict(status, caveats=[caveat], usage=usage)

    inner = Panel([voter("met", "It was cut.", tokens(10, 5, cost=0.25))])
    flat_fee = voter("met", "It was cut.", tokens(cost=0.5))
    panel = Panel([inner, flat_fee, voter("unmet", "No tool.", tokens(1, 1, cost=1.0))], strategy="all")
    verdict = call(mode, panel, "invoke", "Done?")
    assert (verdict.caveats, verdict.usage["cost"]) == (["It was cut."], 1.75)
    assert Panel([inner, voter("met", "", tokens(1, 1, cost=None))], 1.0).invoke("Done?").usage["cost"] is None


def test_every_kind_of_voter_is_given_the_evidence(mode):
    work = {"report": "Sales rose."}
    voters = [
        lambda case: case.evidence == work,
        RunnableLambda(lambda given: given["evidence"] == work),
        Panel([lambda case: case.evidence == work]),
    ]
    assert call(mode, Panel(voters, 1.0), "invoke", Case("Write", evidence=work)).status == "met"
