"""What a round left behind, as plain JSON."""

from judgment_graph.inbox.notes import ABOUT, noted
from judgment_graph.workspace import files_of, questions_of
from tests.crashes import support
from tests.crashes.journal import only
from tests.crashes.site import FILES, WAYS
from tests.ways import thread


def _thread(site, begun):
    state = site.graph(begun["graph"]).get_state(thread(begun["id"]))
    judgment = state.values.get("judgment") or state.values.get("refinement") or {}
    return {
        "is_goal": begun["graph"] in WAYS,
        "next": list(state.next),
        "status": judgment.get("status"),
        "attempts": judgment.get("attempts"),
        "messages": [[message.type, message.text] for message in state.values.get("messages", [])],
    }


def _record(goal):
    return {
        "thread": goal.thread_id,
        "status": goal.status,
        "attempts": [attempt.number for attempt in goal.attempts],
        "answers": {asked.id: asked.answer and asked.answer.by for asked in goal.questions},
        "taken_over": goal.taken_from is not None,
    }


def _question(asked):
    answer = asked.answer.to_json() if asked.answer else {}
    return {"thread": asked.thread_id, "status": asked.status, "action": answer.get("action"), "by": answer.get("by")}


def _fix(site, approved):
    ledger, files, domain = site.workspace.ledger, files_of(site.workspace), approved["domain"]
    return {
        "state": [fix.state for fix in ledger.recommendations(domain)],
        "entries": [entry.state for entry in ledger.entries(domain)],
        "text": (site.place.folder / f"{domain}.md").read_text(),
        "baseline": files.read("baselines", files.baseline_id(domain))["version"],
        "versions": sum(version["replaced_by"] == approved["id"] for version in files.each("versions")),
        "follow_up": files.has("follow_ups", approved["id"]),
    }


def _run(site, run):
    return {
        "agent": run.agent_id,
        "status": run.status,
        "by": (run.decision or {}).get("by"),
        "rolled_back": bool(run.rollback),
        "writing": bool(run.writing),
        "files": {path.name: path.read_text() for path in (site.place.folder / run.agent_id).iterdir()},
        "versions": [len(site.workspace.refinements.versions(run.agent_id, name)) for name in FILES],
    }


def not_continued(site):
    return [asked.id for asked in questions_of(site.workspace).open() if asked.answer]


def gather(site):
    events, workspace = site.journal.read(), site.workspace
    started = [begun for begun in only(events, "started") if begun["graph"] != support.NAME]
    asked = [request for begun in started for request in questions_of(workspace).on_thread(begun["id"])]
    return {
        "seed": site.place.seed,
        "events": events,
        "chats": support.gather(site, events),
        "records": list(map(_record, site.workspace.goals.list(limit=None))),
        "threads": {begun["id"]: _thread(site, begun) for begun in started},
        "questions": {request.id: _question(request) for request in asked if not noted(request, ABOUT)},
        "corrections": [entry.raw_correction for entry in workspace.ledger.entries()],
        "damaged": [str(problem) for problem in workspace.ledger.validate() if problem.severity == "error"],
        "fixes": {approved["id"]: _fix(site, approved) for approved in only(events, "approved")},
        "runs": {run.id: _run(site, run) for run in workspace.refinements.recent(None)},
    }
