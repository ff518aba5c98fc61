"""The fields of goals' records, lessons, labels, evaluations, transcripts and what `prune` returns."""

import json
from pathlib import Path

import judgment_graph as jg
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.compat import scenes
from tests.compat.facts import attributes, bases, exactly, shape
from tests.compat.scenes import new_workspace, raised, start

GOAL = (
    "id thread_id loop domain goal criteria status reason caveats started ended usage cost attempts questions lessons "
    "message step"
)
ATTEMPT = (
    "number status reason reply tools checks verdict shown work files patch decision feedback started ended usage cost"
)
LESSON = "id ids text domain agent created by goal enforced retired replaced_by told broken"
LABEL = "id votes gold group cause loop domain biased tool verdict by goal_id attempt"
SCORE = "accuracy false_pass_rate false_failure_rate undecided errors cost tokens seconds wrong unsettled"


def _ruling(met):
    criteria = [{"number": 1, "met": True}, {"number": 2, "met": met}]
    return {"status": "met" if met else "unmet", "reason": "It shows.", "criteria": criteria}


def _recorded(workspace):
    """One goal with all that a record can hold: a lesson that is broken, files, a tool call and a question."""
    scenes.commit({"report.md": "To do.\n"}, "repo")

    def write(messages):
        Path("repo/report.md").write_text(f"Version {len(messages)}.\n")
        return "Done."

    graph = scenes.loop(
        "goal_loop",
        replies=[tool_call("search"), write],
        judge=jg.LLMJudge(ScriptedModel([_ruling(False), _ruling(True)])),
        checks=[jg.Check("builds", lambda case: (True, "It builds."))],
        policy=jg.Policy(max_attempts=1),
        workspace=workspace,
        repo="repo",
        evidence=lambda case: {"figures": [1, 2]},
    )
    return graph, start(graph, scenes.GOAL)


def _journal(workspace):
    lesson = workspace.ledger.capture("Name the quarter.", enforce=True, by="ops")
    graph, paused = _recorded(workspace)
    yield "a broken lesson, in a verdict", shape(paused["judgment"]["verdict"]["criteria"])
    yield "waiting goal", attributes(workspace.goals.get("t1"), GOAL)
    yield "request, with the work", attributes(workspace.inbox.pending()[0], "evidence caveats remember")
    jg.resume(graph, workspace, "t1", {"action": "retry", "message": "Be brief.", "by": "ops"})
    [goal] = workspace.goals.list(status="satisfied", since="12h")
    yield "goal", attributes(goal, GOAL)
    yield "goal.to_json()", shape(goal.to_json())
    yield "attempt", attributes(first := goal.attempts[0], ATTEMPT)
    yield "attempts' statuses and decisions", exactly([[each.status, each.decision] for each in goal.attempts])
    yield "attempt's files", exactly(first.files)
    yield "attempt's tool", attributes(first.tools[0], "name arguments result failed")
    yield "what the judge was shown", attributes(first.shown[0], "judges text")
    yield "goal's question", attributes(goal.questions[0], "id attempt cause reason created answer")
    yield "goal's answer", attributes(goal.questions[0].answer, "action message by at")
    yield "goal's lesson", attributes(goal.lessons[0], "id text broken")
    yield "an unknown goal raises", bases(type(raised(workspace.goals.get, "unknown")))

    lessons = workspace.lessons
    yield "enforced lesson", attributes(lessons.get(lesson.id), LESSON)
    yield "lesson's counts", exactly([lessons.get(lesson.id).told, lessons.get(lesson.id).broken])
    yield "lesson from an answer", attributes(lessons.list(query="brief")[0], LESSON)
    yield "reworded lesson", attributes(lessons.reword(lesson.id, "Name the year.", by="ops"), LESSON)
    yield "replaced lesson", attributes(lessons.get(lesson.id), LESSON)
    by_status = {
        status: sorted(x.text for x in lessons.list(status=status)) for status in ("live", "enforced", "retired")
    }
    yield "lessons by status", exactly(by_status)


def _labels(workspace):
    yield "sample", shape(drawn := workspace.goals.sample(5))
    yield "label", attributes(workspace.goals.label(drawn[0][0], True, 2, "ops", sampled=True), LABEL)
    yield "labels' causes", exactly(sorted([label.cause, label.biased] for label in workspace.labels.all()))
    examples = workspace.labels.examples()
    yield "labelled case", attributes(examples[0][0], "goal criteria messages checks evidence background")

    judges = {"lenient": ScriptedJudge([True]), "unsure": ScriptedJudge(["undecided"])}
    result = jg.evaluate(judges, examples)
    yield "evaluation", attributes(result, "scores differences votes groups caveats reused")
    yield "evaluation.to_json()", shape(result.to_json())
    yield "score", attributes(score := result.scores["lenient"], SCORE)
    yield "score's shares", exactly([score.accuracy, score.false_pass_rate, score.false_failure_rate, score.undecided])
    yield "share", attributes(score.false_pass_rate, "count of low high")
    yield "wrong case", attributes(score.wrong[0], "index id gold status reason")
    yield "unsettled case", attributes(result.scores["unsure"].unsettled[0], "index id gold status reason")
    yield "difference", attributes(result.differences[0], "first second measure difference p_value is_real")

    votes = [(row["votes"], row["gold"]) for row in scenes.LABELLED]
    fitted = jg.Panel.fit({name: ScriptedJudge([True]) for name in "abc"}, votes, max_judges=1, max_false_pass=0.3)
    yield "panel fitted with max_false_pass", attributes(fitted, "weights calibration")


def _pruned(workspace):
    for name, dry_run in (("prune, dry run", True), ("prune", False)):
        pruned = workspace.prune("2999-01-01", dry_run=dry_run)
        yield name, attributes(pruned, "goals threads questions snapshots locks dry_run")
        yield f"{name}: goals and labels left", exactly([len(workspace.goals.list()), len(workspace.labels.all())])


def _caveats():
    verdict = jg.Verdict("met", caveats=["It read only a part."])
    yield "verdict with a caveat", shape(verdict.to_json())
    for way in scenes.WAYS:
        judgment = start(scenes.loop(way, [verdict]), scenes.GOAL)["judgment"]
        yield f"{way}, with a caveat", exactly([judgment["status"], judgment["caveats"]])
        graph = scenes.loop(way, [verdict], policy=jg.Policy(ask_on_caveat=True), workspace=(opened := new_workspace()))
        yield f"{way}, ask_on_caveat", exactly(start(graph, scenes.GOAL)["judgment"]["status"])
        yield f"{way}, its question's caveats", exactly(opened.inbox.pending()[0].caveats)
        yield f"{way}, then accepted", exactly(jg.resume(graph, opened, "t1", "accept")["judgment"]["status"])
        observing = scenes.loop(way, [False], policy=jg.Policy(observe=True))
        judgment = start(observing, scenes.GOAL)["judgment"]
        yield f"{way}, observing", exactly([judgment["status"], judgment["attempts"]])


def _statuses():
    def stop(messages):
        raise KeyboardInterrupt

    graph = scenes.loop("goal_loop", ["blocked"], workspace=(workspace := new_workspace()))
    start(graph, scenes.GOAL), start(graph, scenes.GOAL)
    yield "statuses after new input", exactly([goal.status for goal in workspace.goals.list()])
    graph = scenes.loop("goal_loop", [True], [stop, "Done."], workspace=(workspace := new_workspace()))
    try:
        start(graph, scenes.GOAL)
    except KeyboardInterrupt:
        yield "status after an interruption", exactly(workspace.goals.get("t1").status)
    yield "then taken over", exactly(list(jg.resume_answered(graph, workspace, interrupted=True)))


def _analysis():
    reading = {"why": "It gave up.", "turn": 4, "quotes": ["I could not find it"], "cause": "It gives up"}
    graph = scenes.refiner(workspace := new_workspace(), mode="report", analyst=ScriptedModel([reading]))
    given = {"transcripts": [{"id": "chat-1", "success": False, "messages": scenes.failed_call()}]}
    events = list(graph.stream(given, scenes.CONFIG, stream_mode="custom", durability="sync"))
    yield "events with an analyst", exactly(list(dict.fromkeys(event["event"] for event in events)))
    yield "refinement_analyzing events", shape([event for event in events if event["event"] == "refinement_analyzing"])
    yield "analysed run", attributes(run := workspace.refinements.recent()[0], "analysis shown held_out")
    yield "cause", shape([finding for finding in run.findings if finding["kind"] == "cause"])

    Path("chats.jsonl").write_text(json.dumps({"id": "chat-1", "gold": False, "messages": scenes.failed_call()}))
    yield "read_transcripts", shape(jg.read_transcripts("chats.jsonl"))


def facts(model):
    workspace = new_workspace()
    for part in (_journal(workspace), _labels(workspace), _pruned(workspace), _caveats(), _statuses(), _analysis()):
        yield from part
