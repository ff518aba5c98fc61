"""The custom stream: each event's keys, and the exact sequence, since a reader must get no event it did not ask for."""

import asyncio

from langgraph.types import Command

from judgment_graph import Check, LocalJudgmentClient, Policy
from judgment_graph.testing import ScriptedModel, tool_call
from tests.compat import scenes
from tests.compat.facts import at_least, exactly, shape
from tests.compat.scenes import CANDIDATE, CONFIG, GOAL, loop, new_workspace, refiner

OPTIONS = {"stream_mode": "custom", "subgraphs": True, "durability": "sync"}


def _asked_and_retried(way):
    graph = loop(way, [False, False, True], policy=Policy(max_attempts=2), workspace=new_workspace())
    return "asked and retried", graph, [GOAL, Command(resume={"action": "retry", "message": "Be brief.", "by": "ops"})]


def _goals(way):
    quick = Policy(backoff_seconds=0, max_attempts=2)
    checks = [Check("builds", lambda case: True), Check("passes", lambda case: len(case.messages) > 2)]
    yield "met at once", loop(way, [True]), [GOAL]
    yield "a tool call, then a retry", loop(way, [False, True], [tool_call("search"), "Done."]), [GOAL]
    yield "advised", loop(way, checks=checks, policy=Policy(advisor=LocalJudgmentClient())), [GOAL]
    yield "waiting", loop(way, ["waiting", True], policy=quick), [GOAL]
    yield "an error", loop(way, [True], [ConnectionError("Reset."), "Done."], policy=quick), [GOAL]
    yield "no goal", loop(way, [True]), [{"messages": [("user", "Hello?")]}]
    yield _asked_and_retried(way)
    yield "asked and aborted", loop(way, ["blocked"], workspace=new_workspace()), [GOAL, Command(resume="abort")]


def _others():
    proposer = ScriptedModel([{"rationale": "It is not told.", "edits": [scenes.EDIT]}])
    proposed = [{"findings": CANDIDATE["findings"]}, Command(resume="approve")]
    two = CANDIDATE | {"candidate": {"edits": [scenes.EDIT, scenes.EDIT | {"after": "Be kind."}]}}
    yield "a report", refiner(new_workspace(), mode="report"), [{"transcripts": [scenes.failed_call()]}]
    yield "an approved edit", refiner(new_workspace(), proposers=[proposer]), proposed
    yield "a useless edit", refiner(new_workspace(), replay=lambda files, case: True), [CANDIDATE]
    yield "an edit applied unasked", refiner(new_workspace(), mode="auto_apply"), [CANDIDATE]
    yield (
        "too many edits to apply unasked",
        refiner(new_workspace(), mode="auto_apply"),
        [two, Command(resume="reject")],
    )
    yield "learning", scenes.learner(new_workspace()), [{}, Command(resume="approve")]


def _stream(graph, given):
    return [event for _, event in graph.stream(given, CONFIG, **OPTIONS)]


def _astream(graph, given):
    async def read():
        return [event async for _, event in graph.astream(given, CONFIG, **OPTIONS)]

    return asyncio.run(read())


def _sequence(events):
    """How often progress is reported depends on the number of replays, so a run of such events counts once."""
    lines = []
    for event in events:
        said = event | {"status": event["verdict"]["status"]} if event.get("event") == "verdict" else event
        line = " ".join(str(said[key]) for key in ("type", "event", "attempts", "action", "status") if key in said)
        if event.get("event") != "refinement_progress" or lines[-1:] != [line]:
            lines.append(line)
    return lines


def _sources():
    for way in scenes.WAYS:
        yield f"{way}.stream", _stream, _goals(way)
        yield f"{way}.astream", _astream, [_asked_and_retried(way)]
    yield "graph.stream", _stream, _others()


def facts(model):
    for source, read, runs in _sources():
        by_kind = {}
        for name, graph, inputs in runs:
            streams = [read(graph, given) for given in inputs]
            yield f"{source}, {name}", exactly([_sequence(events) for events in streams])
            for event in (event for events in streams for event in events):
                by_kind.setdefault(event.get("event"), []).append(event)
        for kind, events in by_kind.items():
            yield f"{source}, {kind} events", shape(events)
            yield f"{source}, in every {kind} event", at_least(set.intersection(*map(set, events)))
