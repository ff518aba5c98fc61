"""A model reads each failed conversation once, and then groups what it found by cause."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from judgment_graph._util import effects, tasks
from judgment_graph._util.effects import Steps
from judgment_graph._util.redaction import Redactor
from judgment_graph._util.text import fence
from judgment_graph._util.validation import nonblank
from judgment_graph.errors import refuse_newer
from judgment_graph.judging.kept_case import whole
from judgment_graph.ledger.injection import estimate_tokens
from judgment_graph.ledger.values import cause_key, digest
from judgment_graph.llm.json_call import NoUsableReply, ask_for_json
from judgment_graph.llm.models import Endpoints, endpoints, name_of, object_schema
from judgment_graph.llm.usage import metering
from judgment_graph.prompts import Prompts
from judgment_graph.refining import readings
from judgment_graph.refining.findings import KEY_CHARS, MAX_SESSIONS, SEVERITIES, Finding, excerpt
from judgment_graph.refining.memory import Memory, Tally
from judgment_graph.refining.replays import cost_of
from judgment_graph.refining.run import Json
from judgment_graph.refining.sessions import Session
from judgment_graph.refining.settings import Settings
from judgment_graph.storage.store import Store

FORMAT, READINGS = 1, "readings"
_GROUPED_AT_ONCE, _TITLE_CHARS, _REPLY_TOKENS, _PROBLEMS = 60, 200, 300, 5
_GROUPS = object_schema(title={"type": "string"}, mistakes={"type": "array", "items": {"type": "integer"}})
_SCHEMA = {"title": "Causes", "description": "The mistakes by cause."} | object_schema(
    groups={"type": "array", "items": _GROUPS}
)


@dataclass(frozen=True)
class Analysis:
    causes: list[Finding]
    readings: dict[str, Json]
    """By the session's id."""
    summary: Json
    cost: Json


def _titles(reply: Json, size: int) -> dict[int, str]:
    """The title for each mistake that the reply places, by its number. Raises `ValueError` if it will not do."""
    groups, titles = reply.get("groups"), dict[int, str]()
    if not isinstance(groups, list) or not all(
        isinstance(g, dict) and isinstance(g.get("mistakes"), list) for g in groups
    ):
        raise ValueError('"groups" must be a list of objects, each with a "title" and a list of "mistakes"')
    for group in groups:
        for number in group["mistakes"]:
            if type(number) is not int or not 1 <= number <= size:
                raise ValueError(f"there is no mistake {number!r}; they are numbered 1 to {size}")
            titles.setdefault(number, nonblank('"title"', group.get("title"), 4000))
    return titles


def _findings(read: Iterable[tuple[Session, Json]], redactor: Redactor) -> list[Finding]:
    """One finding for each cause. The counts are ours, and not the model's."""
    groups: defaultdict[str, list[Json]] = defaultdict(list)
    for session, reading in read:
        about = {"session": excerpt(session.id, KEY_CHARS, redactor), "title": reading.get("title") or reading["cause"]}
        groups[cause_key(about["title"])].append(reading | about)
    findings = []
    for members in groups.values():
        [(title, _)] = Counter(member["title"] for member in members).most_common(1)
        best = sorted(members, key=lambda member: not member["quotes"])[:MAX_SESSIONS]
        examples = [{key: member[key] for key in ("session", "turn", "why", "quotes", "excerpt")} for member in best]
        counts = {"count": len(members), "severity": SEVERITIES["cause"], "sessions": [e["session"] for e in examples]}
        findings.append(
            {"kind": "cause", "key": f"cause:{title}", "title": title, **counts, "detail": None, "examples": examples}
        )
    return findings


class _Calls:
    """One analysis's model calls, within its budget. Once the model cannot be reached, there are no more."""

    def __init__(self, prompts: Prompts, memory: Memory | Tally, budget: int | None) -> None:
        self._prompts, self._memory, self._budget = prompts, memory, budget
        self._overrun: int | None = None
        """The most that a call has cost beyond its prompt's estimate."""
        self.spent, self.problems, self.has_stopped = 0, list[str](), False

    def affordable(self, prompts: Iterable[str]) -> int:
        """How many of these can be asked at once. Until one is priced, it goes alone."""
        left, number = None if self._budget is None else self._budget - self.spent, 0
        for prompt in () if self.has_stopped else prompts:
            if left is not None:
                left -= estimate_tokens(prompt) + (_REPLY_TOKENS if self._overrun is None else self._overrun)
                if left < 0 or (number and self._overrun is None):
                    break
            number += 1
        return number

    def ask(
        self, model: Endpoints, prompt: str | Callable[[int], str], read: Callable[[Json], Any], what: str
    ) -> Steps[Any]:
        """What `read` makes of the reply, or `None` if there is no usable one."""
        with metering() as meter:
            try:
                result = yield from ask_for_json(model, self._prompts, prompt, read, "analyze")
            except NoUsableReply as error:
                result, self.has_stopped = None, self.has_stopped or (error.unreachable and not error.too_long)
                self.problems.append(f"{what}: {error}")
        yield from effects.offload(self._memory.charge, cost := cost_of(meter))
        self._overrun = max(
            self._overrun or 0, cost["spent"] - estimate_tokens(prompt(0) if callable(prompt) else prompt)
        )
        self.spent += cost["spent"]
        return result


class Analyst:
    """Has a model say why conversations failed, and keeps each reading so that it is paid for once."""

    def __init__(self, model: object, settings: Settings, prompts: Prompts, redactor: Redactor) -> None:
        self._reader, self._grouper = (
            endpoints(model, settings.model_options, schema, None, ()) for schema in (readings.SCHEMA, _SCHEMA)
        )
        self._settings, self._prompts, self._redactor = settings, prompts, redactor
        self._identity = [name_of(model), prompts.render("analyze")]

    def _key(self, session: Session) -> str:
        """The key of a session's reading. It depends on the conversation, the model and the prompt alone."""
        return digest([self._identity, whole(readings.case_of(session)), readings.notes_on(session)])

    def _known(self, store: Store | None, failed: Sequence[Session]) -> tuple[dict[str, str], dict[str, Json]]:
        """Each session's key by its id, and the stored readings by their keys."""
        keys = {session.id: self._key(session) for session in failed}
        if store is None:
            return keys, {}
        with store.rows() as rows:
            known = rows.get_many(READINGS, list(keys.values()))
        for reading in known.values():
            refuse_newer("An analyst's reading", reading["format"], FORMAT)
        return keys, known

    @staticmethod
    def _save(store: Store | None, new: Mapping[str, Json]) -> None:
        if store and new:
            with store.rows(READINGS) as rows:
                rows.put_many(READINGS, new)

    def _read(self, calls: _Calls, session: Session, prompt: Callable[[int], str]) -> Steps[Json | None]:
        reading = yield from calls.ask(
            self._reader, prompt, lambda reply: readings.reading_of(reply, session, self._redactor), session.id
        )
        return None if reading is None else reading | {"format": FORMAT}

    def _group(self, calls: _Calls, store: Store | None, known: dict[str, Json]) -> Steps[None]:
        """Give a title to each reading that has none. Earlier titles are offered, so that a cause keeps its key."""
        untitled = list(dict.fromkeys(reading["cause"] for reading in known.values() if "title" not in reading))
        for at in range(0, len(untitled), _GROUPED_AT_ONCE):
            causes = untitled[at : at + _GROUPED_AT_ONCE]
            titles = Counter(r["title"] for r in known.values() if "title" in r)
            prompt = self._prompts.render(
                "group",
                known="\n".join(fence("known", title) for title, _ in titles.most_common(_GROUPED_AT_ONCE)),
                mistakes="\n".join(fence("mistake", cause, number=n) for n, cause in enumerate(causes, 1)),
            )
            placed: dict[int, str] | None = {}
            if len({*causes, *titles}) > 1:
                if not calls.affordable([prompt]):
                    calls.problems.append("The causes were not grouped, and are told apart by their wording.")
                    return
                placed = yield from calls.ask(self._grouper, prompt, partial(_titles, size=len(causes)), "Grouping")
            if placed is None:
                return
            named = {
                cause: excerpt(placed.get(n, cause), _TITLE_CHARS, self._redactor) for n, cause in enumerate(causes, 1)
            }
            new = {
                key: r | {"title": named[r["cause"]]}
                for key, r in known.items()
                if "title" not in r and r["cause"] in named
            }
            known |= new
            yield from effects.offload(self._save, store, new)

    def analyse(
        self,
        sessions: Sequence[Session],
        store: Store | None,
        memory: Memory | Tally,
        budget: int | None,
        on_progress: Callable[[int, int], None],
    ) -> Steps[Analysis]:
        """Read the failed sessions that `store` has no reading of, in order, until `budget` tokens are spent."""
        failed, went_well = yield from effects.offload(readings.sorted_out, sessions, self._settings.safe_replies)
        keys, known = yield from effects.offload(self._known, store, failed)
        calls, counterparts = _Calls(self._prompts, memory, budget), readings.Counterparts(went_well)
        calls.spent = (yield from effects.offload(memory.cost))["spent"]
        unread = list({keys[session.id]: session for session in failed if keys[session.id] not in known}.values())
        before, total = sum(key in known for key in keys.values()), len(unread)
        while unread:
            on_progress(total - len(unread), total)
            turn = unread[: self._settings.max_concurrency]
            prompts = [cache(partial(readings.prompt_on, self._prompts, each, counterparts.of(each))) for each in turn]
            if not (size := (yield from effects.offload(calls.affordable, (prompt(0) for prompt in prompts)))):
                break
            read = yield from tasks.together(
                [self._read(calls, *pair) for pair in zip(turn[:size], prompts, strict=False)]
            )
            new = {keys[session.id]: reading for session, reading in zip(turn, read, strict=False) if reading}
            known, unread = known | new, unread[size:]
            yield from effects.offload(self._save, store, new)
        if total:
            on_progress(total - len(unread), total)
        if unread and not calls.has_stopped:
            calls.problems.insert(0, f"The budget of max_tokens was spent before {len(unread)} could be read.")
        yield from self._group(calls, store, known)
        done = {session.id: known[keys[session.id]] for session in failed if keys[session.id] in known}
        problems = [excerpt(problem, 500, self._redactor) for problem in calls.problems[:_PROBLEMS]]
        return Analysis(
            _findings(((session, done[session.id]) for session in failed if session.id in done), self._redactor),
            done,
            {"read": len(done) - before, "known": before, "unread": len(failed) - len(done), "problems": problems},
            (yield from effects.offload(memory.cost)),
        )
