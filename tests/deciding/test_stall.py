"""A stall is the same work with the same result. The judges are scripted."""

import pytest
from langchain_core.messages import AIMessage, ToolMessage

from judgment_graph import Case, CriterionResult, Policy, Verdict, goal_loop
from judgment_graph.deciding.stall import failure_of, is_stalled, signature_of
from judgment_graph.judging.verdict import CheckResult
from judgment_graph.testing import ScriptedJudge
from tests.ways import question, scripted_check

WORDS = ["alpha", "beta", "gamma", "delta", "epsilon", "zeta"]
REWORDED = [f"There is no proof of {word}." for word in WORDS]


def attempts(outputs=None, reasons=REWORDED, work=lambda n: [AIMessage("Done.")], evidence=None):
    """How many of six attempts are made: three if it stalls at once."""
    turns = []

    def agent(state):
        turns.append(None)
        return {"messages": work(len(turns) - 1)}

    loop = goal_loop(
        agent,
        outputs and [scripted_check(*((False, output) for output in outputs))],
        ScriptedJudge([reason if isinstance(reason, Verdict) else Verdict("unmet", reason) for reason in reasons]),
        policy=Policy(max_attempts=6, ask_human=False),
        evidence=evidence and (lambda case: {"file": evidence(len(turns) - 1)}),
    )
    return loop.invoke({"goal": "Go."})["judgment"]["attempts"]


def calling(args, result):
    def work(n):
        call = {"name": "run", "args": args(n), "id": f"call{n}"}
        return [AIMessage("", tool_calls=[call]), ToolMessage(result(n), tool_call_id=call["id"]), AIMessage("Done.")]

    return work


def test_a_reworded_complaint_about_the_same_work_is_a_stall(make):
    judge = ScriptedJudge([Verdict("unmet", reason) for reason in REWORDED])
    asked = question(make(judge=judge, policy=Policy(max_attempts=6)).start())
    assert (asked["cause"], asked["attempts"]) == ("stalled", 3)


def test_when_only_the_judge_objects_new_replies_calls_or_evidence_are_no_stall():
    same = ["Not yet."]
    assert attempts(reasons=same, work=lambda n: [AIMessage(f"Draft {WORDS[n]}.")]) == 6
    assert attempts(reasons=same, work=calling(lambda n: {"order_id": n}, lambda n: "ok")) == 6
    assert attempts(reasons=same, evidence=WORDS.__getitem__) == 6
    assert attempts(work=calling(lambda n: {}, lambda n: f"request id={n * 7919} at 10:0{n}:00")) == 3


def test_the_same_work_with_a_better_result_is_progress():
    assert attempts(work=calling(lambda n: {}, lambda n: f"{n * 15}% copied")) == 6
    assert attempts(reasons=[f"{word}: {9 - n} pages are missing." for n, word in enumerate(WORDS)]) == 6
    assert attempts(reasons=[f"Attempt {n} has no proof." for n in range(6)]) == 3
    fewer = [[CriterionResult(word, at < n) for at, word in enumerate(WORDS)] for n in range(6)]
    assert attempts(reasons=[Verdict("unmet", "No.", criteria=criteria) for criteria in fewer]) == 6


def test_work_that_only_a_function_judge_sees_is_known_by_its_verdict():
    assert (attempts(work=lambda n: []), attempts(reasons=["No."], work=lambda n: [])) == (6, 3)


def test_with_a_failing_check_only_new_evidence_counts_and_not_the_reply():
    assert attempts(["1 failed"], work=lambda n: [AIMessage(f"I tried {WORDS[n]}.")]) == 3
    assert attempts(["1 failed"], evidence=lambda n: f"Written at 2026-01-0{n + 1} 10:0{n}:00") == 3
    assert attempts(["1 failed"], evidence=WORDS.__getitem__) == 6
    assert attempts(["1 failed"], evidence=lambda n: "if x:\n" + "    " * n + "go()") == 6
    assert attempts(["1 failed"], evidence=lambda n: "x " * 50_000 + WORDS[n] + " y" * 50_000) == 6


@pytest.mark.parametrize(
    ("text", "values", "made"),
    [
        ("p95 is {} ms, over 200 ms", (900, 780, 650, 510, 400, 320), 6),
        ("The query took {}", ("2m 5s", "1m 30s", "40s", "9.5 s", "1.2s", "800 ms"), 6),
        ("The bundle has {} bytes", (98_000_000, 80_000_000, 61_000_000, 50_000_000, 41_000_000, 30_000_000), 6),
        ("{} failed", (1000, 1000, 999, 998, 998, 990), 6),
        ("accuracy {}", (0.81, 0.82, 0.83, 0.84, 0.85, 0.86), 6),
        ("accuracy {}", (0.70, 0.80, 0.85, 0.85, 0.85, 0.85), 5),
        ("accuracy {}", (0.812, 0.809, 0.814, 0.811, 0.813, 0.808), 3),
        ("peak memory {} MB", ("1,512", "1,530", "1,507", "1,521", "1,515", "1,526"), 3),
        ("p95 is {} ms, over 200 ms", (900, 893, 881, 904, 899, 910), 3),
        ("p95 is {} ms, over 200 ms", (300, 400, 500, 600, 700, 800), 3),
        ("2 failed, 1 passed in {}s", (9.0, 7.0, 5.0, 3.0, 2.0, 1.0), 3),
        ("pid {} died", (9000, 7000, 5000, 3000, 2000, 1000), 3),
        ("failed at {}", range(1_790_000_000, 1_790_000_060, 10), 3),
        ("attempt {}: no report", range(1, 7), 3),
    ],
)
def test_a_figure_that_clearly_improves_is_progress_and_noise_is_not(text, values, made):
    assert attempts([text.format(value) for value in values]) == made


def test_failures_that_an_earlier_release_stored_still_count():
    verdict = Verdict("unmet", checks=[CheckResult("tests", "failed", "2 failed in 0.31s")])
    assert signature_of(verdict) == "b2f9753c"
    assert is_stalled(["b2f9753c", "b2f9753c", failure_of(verdict, Case("Pass the tests."))], 3)
    assert not is_stalled(["0badf00d", "b2f9753c", failure_of(verdict, Case("Pass the tests."))], 3)
