"""The promises, as objections to a round's evidence. Each is a rule's name, and what broke it."""

from collections import Counter, defaultdict

from tests.crashes import support
from tests.crashes.jobs import ADDITION
from tests.crashes.journal import only
from tests.crashes.site import FILES, GOOD, MAX_ATTEMPTS, outcome_of
from tests.lessons import FIELDS
from tests.refinery import PROMPT

_ENDS = {"accept": "accepted", "skip": "skipped", "abort": "aborted", "approve": "applied", "reject": "rejected"}


def _once(times, what):
    if times != 1:
        yield "twice" if times else "lost", f"{what} {times} times"


def _answers(evidence):
    questions, threads, events = evidence["questions"], evidence["threads"], evidence["events"]
    for told in only(events, "answered"):
        if (by := questions.get(told["id"], {}).get("by")) != told["by"]:
            yield "lost", f"{told['by']} was told that question {told['id']} has their answer, and it has {by}'s"
    heard = {id: "\n".join(text for _, text in state["messages"]) for id, state in threads.items()}
    for tried in only(events, "answering"):
        if questions.get(tried["id"], {}).get("by") != tried["by"] and tried["by"] in heard[tried["thread"]]:
            yield "twice", f"{tried['thread']} acted on a second answer to question {tried['id']}"
    for id, asked in questions.items():
        if asked["action"] in ("retry", "edit"):
            yield from _once(heard[asked["thread"]].count(asked["by"]), f"the answer to {id} is in its thread")
        if asked["action"] == "retry":
            lessons = evidence["corrections"].count(f"Advice of {asked['by']}.")
            yield from _once(lessons, f"the answer to {id} is in the ledger")
        if asked["action"] in _ENDS and (status := threads[asked["thread"]]["status"]) != _ENDS[asked["action"]]:
            yield "lost", f"{asked['thread']} was answered {asked['action']}, and is {status}"


def _corrections(evidence):
    kept = Counter(evidence["corrections"])
    for text in {*kept, *(told["text"] for told in only(evidence["events"], "captured"))}:
        yield from _once(kept[text], f"{text!r} is in the ledger")
    yield from (("lost", problem) for problem in evidence["damaged"])


def _stranded(evidence):
    yield from (("stranded", f"recovery did not continue question {id}") for id in evidence["not_continued"])
    for id, asked in evidence["questions"].items():
        if asked["status"] != "done":
            yield "stranded", f"question {id} of {asked['thread']} is {asked['status']}"
    runs = Counter(run["agent"] for run in evidence["runs"].values())
    for id, state in evidence["threads"].items():
        if state["next"] or state["status"] not in ("satisfied", *_ENDS.values()):
            yield "stranded", f"{id} is {state['status']}, before {state['next']}"
        if not state["is_goal"]:
            yield from _once(runs[id], f"{id} has a run")


def _attempts_by_thread(events):
    attempts = defaultdict(list)
    for attempt in only(events, "attempt"):
        attempts[attempt["thread"]].append(attempt)
    return attempts


def _repeats(evidence):
    """An attempt may run again only if its call was cancelled, or its worker was killed before going on."""
    last = {attempt["worker"]: attempt for attempt in only(evidence["events"], "attempt")}
    killed, cancelled, runs = set(), set(), {}

    def was_cut_off(attempt):
        final, batch = last[attempt["worker"]], attempt["batch"]
        was_last = final is attempt or (batch and final["batch"] == batch)
        return batch in cancelled or (attempt["worker"] in killed and was_last)

    for event in evidence["events"]:
        if event["event"] == "killed":
            killed.add(event["worker"])
        elif event["event"] == "cancelled":
            cancelled.add(event["batch"])
        elif event["event"] == "attempt":
            earlier = runs.get(key := (event["thread"], event["turn"]))
            if earlier and not was_cut_off(earlier):
                yield "twice", f"{event['thread']} ran attempt {event['turn']} again, and nothing explains it"
            runs[key] = event


def _overlaps(evidence):
    """A thread runs one tool and one goal at a time."""
    killed, running = set(), {}
    for event in evidence["events"]:
        if event["event"] == "killed":
            killed.add(event["worker"])
        elif event["event"] == "tool ended":
            running.pop(event["thread"], None)
        elif event["event"] == "tool began":
            if event["thread"] in running and running[event["thread"]] not in killed:
                yield "overlap", f"{event['thread']} began a tool while another was running"
            running[event["thread"]] = event["worker"]
        elif event["event"] == "intruded" and not event["refused"]:
            yield "overlap", f"{event['thread']} took a new goal while it was being continued"


def _budgets(evidence):
    grants = Counter(asked["thread"] for asked in evidence["questions"].values() if asked["action"] not in _ENDS)
    for id, attempts in _attempts_by_thread(evidence["events"]).items():
        told = list({attempt["turn"]: attempt["told"] for attempt in attempts}.values())
        budgets = "".join("." if origin == "feedback" else " ." for origin in told).split()
        if max(map(len, budgets)) > MAX_ATTEMPTS or len(budgets) > 1 + grants[id]:
            yield "budget", f"{id} made {list(map(len, budgets))} attempts, with {grants[id]} fresh budgets"
        if (counted := evidence["threads"][id]["attempts"]) != len(told):
            yield "budget", f"{id} made {len(told)} attempts, and counted {counted}"


def _successes(evidence):
    attempts = _attempts_by_thread(evidence["events"])
    for id, state in evidence["threads"].items():
        last = outcome_of(evidence["seed"], id, attempts[id][-1]["turn"]) if attempts[id] else None
        if state["status"] == "satisfied" and (last != GOOD or state["messages"][-1] != ["ai", GOOD]):
            yield "false success", f"{id} is satisfied, and its last attempt was: {last}"
        if state["status"] != "satisfied" and last == GOOD:
            yield "lost", f"{id} passed, and is {state['status']}"


def _fixes(evidence):
    for approved in only(evidence["events"], "approved"):
        kind, found = approved["kind"], evidence["fixes"][approved["id"]]
        expected = {
            "state": ["applied"],
            "entries": ["resolved"] * 3,
            "text": PROMPT + f"\n{FIELDS['proposed_fix']}\n" * (kind == "prompt_patch"),
            "baseline": "0.2" if kind == "domain_reassessment" else "0.1",
            "versions": int(kind != "capability_addition"),
            "follow_up": kind == "capability_addition",
        }
        if wrong := [key for key in expected if found[key] != expected[key]]:
            yield "applied once", f"the {kind} {approved['id']} has the wrong {', '.join(wrong)}"


def _refinements(evidence):
    runs, events = evidence["runs"], evidence["events"]
    for told in only(events, "decided"):
        if (runs[told["run"]]["status"], runs[told["run"]]["by"]) != (told["decision"], told["by"]):
            yield "lost", f"run {told['run']} does not have the decision of {told['by']}"
    rolled_back = {told["id"] for told in only(events, "rolled back")}
    for id, run in runs.items():
        applied, undone = run["status"] == "applied", id in rolled_back
        if run["writing"] or run["status"] not in ("applied", "rejected"):
            yield "stranded", f"run {id} is {run['status']}{', and half written' * run['writing']}"
        expected = {
            "files": dict.fromkeys(FILES, PROMPT + f"\n{ADDITION}\n" * (applied and not undone)),
            "versions": [applied + undone] * len(FILES),
            "rolled_back": undone,
        }
        if wrong := [key for key in expected if run[key] != expected[key]]:
            yield "applied once", f"run {id} has the wrong {', '.join(wrong)}"


def _records(evidence):
    """The journal has each goal once, as its thread has it."""
    for id, state in evidence["threads"].items():
        records = [record for record in evidence["records"] if record["thread"] == id]
        answers = {
            key: asked["by"] for key, asked in evidence["questions"].items() if asked["thread"] == id and asked["by"]
        }
        expected = {
            "status": state["status"],
            "attempts": list(range(1, (state["attempts"] or 0) + 1)),
            "answers": answers,
        }
        if [{key: record[key] for key in expected} for record in records] != [expected] * state["is_goal"]:
            yield "journal", f"{id} is {expected}, and recorded as {records}"


def _errors(evidence):
    return (("error", event["text"]) for event in only(evidence["events"], "error"))


def objections(evidence):
    rules = (
        _errors,
        _answers,
        _corrections,
        _stranded,
        _repeats,
        _overlaps,
        _budgets,
        _successes,
        _records,
        _fixes,
        _refinements,
        support.objections,
    )
    return [objection for rule in rules for objection in rule(evidence)]


def totals(evidence):
    events = evidence["events"]
    attempts = [(attempt["thread"], attempt["turn"]) for attempt in only(events, "attempt")]
    approved = [
        q for chat in evidence["chats"].values() for q in chat["questions"] if q["action"] in ("approve", "edit")
    ]
    return Counter(
        {
            "goals": sum(state["is_goal"] for state in evidence["threads"].values()),
            "satisfied": sum(state["status"] == "satisfied" for state in evidence["threads"].values()),
            "attempts": len(set(attempts)),
            "attempts repeated": len(attempts) - len(set(attempts)),
            "goals taken over": sum(record["taken_over"] for record in evidence["records"]),
            "async attempts": sum(bool(attempt["batch"]) for attempt in only(events, "attempt")),
            "cancellations": len(only(events, "cancelled")),
            "new goals refused": sum(sent["refused"] for sent in only(events, "intruded")),
            "questions": len(evidence["questions"]),
            "answers acknowledged": len(only(events, "answered")) + len(only(events, "decided")),
            "held turns": len(evidence["chats"]),
            "their answers": len(only(events, "chat answered")),
            "approved calls": len(approved),
            "approved calls cut off": sum(asked["was_cut_off"] for asked in approved),
            "corrections acknowledged": len(only(events, "captured")),
            "ledger fixes": len(evidence["fixes"]),
            "refinements": len(evidence["runs"]),
            "rollbacks": sum(run["rolled_back"] for run in evidence["runs"].values()),
        }
    )
