"""The block of lessons that an agent is given: what goes into the budget, and how it is worded."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from judgment_graph._util.redaction import MARK
from judgment_graph._util.text import clip, fence, one_line, printable
from judgment_graph._util.validation import MAX_CRITERIA, MAX_GOAL_CHARS
from judgment_graph.ledger.catalog import ENFORCED, Catalog, Item, Layer, catalog_of, wording
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.records import Entry, strongest_first
from judgment_graph.ledger.settings import Settings
from judgment_graph.ledger.values import ENGINE_VERSION, digest, stamp
from judgment_graph.prompts import Prompts

_SHARES = {"pattern": 0.35, "ruled_out": 0.2, "what_works": 0.1}
"""Of the budget, for as long as corrections want the rest."""
_LAYERS = ("pattern", "correction", "ruled_out", "what_works")
_ORDINARY_TOKENS, _GOAL_CHARS, _MISSES = 300, 120, 20


@dataclass(frozen=True)
class LessonBlock:
    """One domain's lessons, as text for an agent's input.

    Attributes:
        text: The block. It is empty when there is nothing to say.
        omitted: How many distinct items did not fit the budget.
        injection_hash: A hash of the domain and the text, which tells whether two runs were given the same lessons.
        ids: The patterns and entries that are in it.
        approx_tokens: The estimated size of `text`.
        engine_version: The version of the ledger's rules that built it.
    """

    text: str
    omitted: int
    injection_hash: str
    ids: list[str]
    approx_tokens: int
    engine_version: str = ENGINE_VERSION


@dataclass(frozen=True)
class Chosen:
    """A goal's lessons."""

    block: LessonBlock
    told: dict[str, str]
    """What the block says for each of its ids."""
    enforced: list[Entry]
    """Those for the judge, oldest first."""
    left_out: list[str]
    """Enforced lessons that are beyond the limit, or in a damaged file."""
    revision: str
    marked: frozenset[str]


def estimate_tokens(text: str) -> int:
    """Guess a text's tokens: one for every four ASCII characters, and one for any other character."""
    plain = len(text.encode("ascii", "ignore"))
    return math.ceil(plain / 4) + len(text) - plain


def _line(item: Item, text: str, number: int) -> str:
    """An item as the block has it. The date is outside the fence, where no lesson's text can put one."""
    return f"{item.age[0][:10] or 'Undated'} #{number} {fence(item.tag, text)}"


def _cost(item: Item, text: str, number: int = 999) -> int:
    return estimate_tokens(_line(item, text, number) + "\n")


def _laid_out(text: str, keeps_lines: bool) -> str:
    if not keeps_lines or len(lines := [line.rstrip() for line in text.strip().splitlines() if line.strip()]) < 2:
        return " ".join(text.split())
    return "\n  ".join(lines)


def _worded(item: Item, said: Iterable[str] = ()) -> str:
    """An item's text, less the lines of its diagnosis that are `said` already.

    A labelled text is on one line, so that it cannot pose as another of the item's lines. A person's own words may be
    code, so they keep their lines, indented.
    """
    lines = [*item.lines, *(line for line in item.diagnosis if line[1] not in said)]
    if item.goal:
        lines.append(("In answer to the goal: ", one_line(item.goal, _GOAL_CHARS)))
    return "\n".join(label + _laid_out(printable(text), label in ("", ENFORCED)) for label, text in lines)


def _room(prompts: Prompts, budget: int) -> int:
    return budget - estimate_tokens(prompts.render("lessons", lessons=""))


def warning_about(files: LedgerFiles, entry: Entry) -> str | None:
    """What to tell the writer of a lesson that no agent will be told as it was given."""
    if entry.is_lesson and MARK in wording(entry):
        return f"Part of this lesson looked like a secret, so agents are told {MARK} there. If it is none, reword it."
    budget, item = files.settings().token_budget, Item(entry.id, "correction", (("", wording(entry)),), ("0" * 10, 0))
    if entry.enforced or not entry.is_lesson or (cost := _cost(item, _worded(item))) <= _room(Prompts(), budget):
        return None
    return (
        f"This lesson takes about {cost:,} tokens, and all of a goal's lessons share {budget:,}. Agents are told only "
        "its two ends. Shorten it, or raise default_token_budget in config.yaml."
    )


class _Budget:
    """The items that have been taken so far, each with its text."""

    def __init__(self, room: int) -> None:
        self.room = self.left = room
        self.taken: list[tuple[Item, str]] = []
        self._said: set[str] = set()
        self._spent = dict.fromkeys(_LAYERS, 0)
        self._highest = max(room // 8, 1)
        """No item's number can be above this."""

    def add(self, item: Item, text: str) -> None:
        self.taken.append((item, text))
        self._said.update(text for _, text in (*item.lines, *item.diagnosis))
        self._spent[item.tag] += (cost := _cost(item, text, self._highest))
        self.left -= cost

    def _fitted(self, item: Item) -> tuple[str, int]:
        """An item's text and its cost.

        What could never fit loses its diagnosis, and then its middle, which is marked.
        """
        text = _worded(item, self._said)
        if (cost := _cost(item, text, self._highest)) > self.room and item.diagnosis:
            return self._fitted(item._replace(diagnosis=()))
        if cost > self.room and self.room >= _ORDINARY_TOKENS:
            cost = _cost(item, text := clip(text, len(text) * self.room // cost // 2), self._highest)
        return text, cost

    def fill(self, queue: _Queue, cap: float, most: float = math.inf) -> None:
        """Take items in order, while their layer stays within `cap`. Those that do not fit stay in the queue."""
        missed: list[Item] = []
        while most and len(missed) < min(_MISSES, most) and (item := queue.pop()):
            text, cost = self._fitted(item)
            if cost <= min(self.left, cap - self._spent[item.tag]):
                self.add(item, text)
                most -= 1
            else:
                missed.append(item)
        queue.put_back(missed)


class _Queue:
    """A layer's items in order. Only as many are ranked as are looked at."""

    def __init__(self, items: Iterator[Item], size: int) -> None:
        self._items, self._returned, self.size = items, list[Item](), size

    def pop(self) -> Item | None:
        return self._returned.pop(0) if self._returned else next(self._items, None)

    def put_back(self, items: list[Item]) -> None:
        self._returned[:0] = items


def _patterns(catalog: Catalog, layer: Layer, settings: Settings, now: datetime, query: Sequence[str]) -> _Queue:
    """Queue the patterns that are fresh enough to tell.

    Strength and freshness depend on the config and the day, so the catalog cannot keep them.
    """
    wanted = {item.id: item for item in layer.items}
    current = [settings.as_of(pattern, now) for pattern in catalog.patterns if pattern.id in wanted]
    current = strongest_first(pattern for pattern in current if pattern.freshness in ("fresh", "aging"))
    return _Queue(layer.ranked(query, [pattern.id for pattern in current]), len(current))


def _within_limit(enforced: Sequence[tuple[Item, Entry]]) -> list[tuple[Item, Entry]]:
    """The newest, up to what a judge can be given as criteria."""
    kept, left = list[tuple[Item, Entry]](), MAX_GOAL_CHARS
    for item, entry in enforced:
        if len(kept) < MAX_CRITERIA and (size := len(wording(entry))) <= left:
            kept.append((item, entry))
            left -= size
    return kept


def told_since(settings: Settings, now: datetime) -> str:
    """An entry that was resolved before this time is no longer told, unless it is enforced."""
    return stamp(now - timedelta(days=min(settings.archive_after_days, 100_000)))


def choose(
    files: LedgerFiles, prompts: Prompts, domain: str, agent: str | None, query: Sequence[str], token_budget: int | None
) -> Chosen:
    """Fill the token budget. Enforced lessons come first, and alone may go over it.

    Then each layer gets its best item, each gets its share, and what is left goes to them in order.
    """

    def reads() -> object:
        with files.view() as view:
            return files.settings(domain), view.version(domain)

    with files.file_store.reading_ahead(reads):
        settings, now, catalog = files.settings(domain), files.clock(), catalog_of(files, domain)
    scope = catalog.scope(agent, told_since(settings, now))
    works = scope.what_works if settings.include_what_works else Layer(())
    queues = {
        "pattern": _patterns(catalog, scope.patterns, settings, now, query),
        "correction": _Queue(scope.corrections.varied(query), len(scope.corrections.items)),
        "ruled_out": _Queue(scope.ruled_out.ranked(query), len(scope.ruled_out.items)),
        "what_works": _Queue(works.ranked(query), len(works.items)),
    }
    budget, enforced = _Budget(_room(prompts, token_budget or settings.token_budget)), _within_limit(scope.enforced)
    for item, _ in enforced:
        budget.add(item, _worded(item))
    for tag in _LAYERS[:3]:
        budget.fill(queues[tag], budget.room if tag == "correction" else max(budget.room / 2, _ORDINARY_TOKENS), 1)
    for tag, share in _SHARES.items():
        budget.fill(queues[tag], share * budget.room)
    for tag in ("correction", *_SHARES):
        budget.fill(queues[tag], math.inf)

    rest = sorted(budget.taken[len(enforced) :], key=lambda taken: _LAYERS.index(taken[0].tag))
    taken, told = [*budget.taken[: len(enforced)], *rest], dict[str, str]()
    numbers = {age: number for number, age in enumerate(sorted({item.age for item, _ in taken}), 1)}
    for item, said in taken:
        label = "Ruled out: " if item.tag == "ruled_out" else ""
        told[item.id] = f"{told.get(item.id, '')}\n{label}{said}".strip()
    lines = "\n".join(_line(item, said, numbers[item.age]) for item, said in taken)
    text = prompts.render("lessons", lessons=lines) if lines else ""
    omitted = len(scope.enforced) + sum(queue.size for queue in queues.values()) - len(taken)
    hashed = digest({"domain_filter": domain, "context": text, "engine_version": ENGINE_VERSION})
    left_out = [wording(entry) for _, entry in scope.enforced if entry.id not in told]
    return Chosen(
        LessonBlock(text, omitted, hashed, list(told), estimate_tokens(text)),
        told,
        [entry for _, entry in reversed(enforced)],
        [*left_out, *(f"{id}, whose files `judgment validate` can check" for id in catalog.unreadable)],
        catalog.revision,
        catalog.marked,
    )
