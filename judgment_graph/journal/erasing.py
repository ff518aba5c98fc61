"""Taking a forgotten lesson out of the goals that were told it, of the thread on which it was said, and of labels."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel

from judgment_graph.errors import StorageError
from judgment_graph.inbox.request import Request
from judgment_graph.journal import index
from judgment_graph.journal.journal import Journal
from judgment_graph.journal.records import OPEN, GoalHead
from judgment_graph.journal.tables import JOURNAL, LESSONS, Tables, id_in, turn_of, writing
from judgment_graph.judging.labels import LABELS, Label, put_label
from judgment_graph.storage.typed import read_record

MARK = "[forgotten]"
_RUN = 4
"""So many of its words in a row are a quotation. Prompts and reasons shorten a text, rewrap it and escape it."""
_WORD = re.compile(r"&lt;|\\[nt]|(\w+)")
_PROSE = {
    *("reason", "finding", "message", "text", "reply", "feedback", "decision_reason", "arguments", "result", "detail"),
    *("issue", "affirm_evidence", "deny_evidence", "caveats", "work", "patch", "content", "args", "evidence"),
    *("criterion", "criteria", "lesson"),
}
Model = TypeVar("Model", bound=BaseModel)


def _words(text: str) -> list[re.Match[str]]:
    return [word for word in _WORD.finditer(text) if word[1]]


def _flat(text: str) -> str:
    return " ".join(word[1].casefold() for word in _words(text))


def _digest(words: Sequence[str]) -> str:
    return f"{len(words)}:{zlib.crc32(' '.join(words).encode('utf-8', 'replace')):x}"


def digests_of(texts: Iterable[str]) -> set[str]:
    """What tells a quotation of these texts, and does not hold their words."""
    texts_words = ([word[1].casefold() for word in _words(text)] for text in texts)
    return {
        _digest(words[n : n + _RUN]) for words in texts_words if words for n in range(max(len(words) - _RUN + 1, 1))
    }


class Eraser:
    def __init__(self, digests: Collection[str]) -> None:
        self._digests, self._sizes = set(digests), {int(digest.partition(":")[0]) for digest in digests}

    def text(self, text: str) -> str:
        found = _words(text)
        words = [word[1].casefold() for word in found]
        runs = ((n, size) for size in self._sizes for n in range(len(words) - size + 1))
        starts = ((n, size) for n, size in runs if _digest(words[n : n + size]) in self._digests)
        quoted = {at for n, size in starts for at in range(n, n + size)}
        kept, end = [], 0
        for at in sorted(quoted):
            if at - 1 not in quoted:
                kept.append(text[end : found[at].start()])
            end = found[at].end()
        return MARK.join([*kept, text[end:]])

    def _data(self, value: Any, is_prose: bool = False) -> Any:
        if isinstance(value, Mapping):
            return {key: self._data(item, is_prose or key in _PROSE) for key, item in value.items()}
        if isinstance(value, list):
            return [self._data(item, is_prose) for item in value]
        return self.text(value) if is_prose and isinstance(value, str) else value

    def question(self, request: Request) -> Request:
        """Only what the judge wrote. The goal and the answer may still be needed as they are."""
        return request.model_copy(
            update=self._data(request.model_dump(include={"reason", "verdict", "history", "caveats"}))
        )

    def record(self, record: Model) -> Model:
        return record.model_validate(self._data(record.model_dump()))


def kept_erased(tables: Tables, head: GoalHead) -> GoalHead:
    """Take forgotten words out of this write too, since an open goal's thread still has them."""
    if not head.erasing:
        return head
    eraser = Eraser(head.erasing)
    if attempt := tables.attempt(head.id, head.last_attempt):
        tables.put_attempt(head.id, eraser.record(attempt))
    tables.put_lessons(head.id, [each for each in tables.lessons(head.id) if MARK not in eraser.text(each.id)])
    return eraser.record(head if head.status in OPEN or head.run else head.model_copy(update={"erasing": []}))


def _concerned(tables: Tables, ids: Collection[str], question_id: str | None) -> list[GoalHead]:
    told = {id_in(key) for id in ids for key in tables.rows.scan(JOURNAL, LESSONS, holding=[id])}
    asker = question_id and tables.rows.get(JOURNAL, index.question_key(question_id))
    said_on = [head.thread_id for head in tables.heads([asker] if asker else []) if head.thread_id]
    heads = [
        *tables.heads(sorted(told)),
        *(head for name in said_on for head in tables.listed(index.thread_list(name))),
    ]
    return list({head.id: head for head in heads}.values())


def _erase_from_labels(journal: Journal, eraser: Eraser, goals: Collection[str], texts: Collection[str]) -> None:
    """A label outlasts its goal's record, so one that holds a whole text is concerned too."""
    wholes = [f" {_flat(journal.redactor(text))} " for text in texts if _words(text)]
    for key in journal.store.keys(LABELS):
        with suppress(StorageError):  # Listing the labels reports a damaged one.
            if (label := read_record(journal.store, LABELS, key, Label)) is None or label.case is None:
                continue
            said = f" {_flat(json.dumps(label.case, ensure_ascii=False))} "
            has_whole = any(whole in said for whole in wholes)
            if (label.goal_id in goals or has_whole) and (erased := eraser.record(label)) != label:
                put_label(journal.store, erased)


def erase(journal: Journal, ids: Collection[str], texts: Collection[str], question_id: str | None) -> None:
    """Take forgotten lessons out of goals, their questions and labels.

    `ids` are the lessons that go, `texts` their words, and `question_id` the question whose answer said them.
    """
    with journal.reading() as tables:
        concerned = _concerned(tables, ids, question_id)
    digests = digests_of([*texts, *map(journal.redactor, texts)]) | {_digest(_flat(id).split()) for id in ids}
    eraser = Eraser(digests)
    for listed in concerned:
        with writing(journal.store, turn_of(listed)) as tables:
            if (head := tables.head(listed.id)) is None:
                continue
            tables.put_lessons(head.id, [eraser.record(each) for each in tables.lessons(head.id) if each.id not in ids])
            for attempt in tables.attempts(head.id):
                tables.put_attempt(head.id, eraser.record(attempt))
            questions = [
                asked.model_copy(update={"answer": asked.answer.model_copy(update={"message": None})})
                if asked.id == question_id and asked.answer
                else asked
                for asked in head.questions
            ]
            erasing = sorted({*head.erasing, *digests}) if head.status in OPEN else []
            tables.put(eraser.record(head.model_copy(update={"questions": questions, "erasing": erasing})))
        for asked in head.questions:
            journal.questions.rewrite(asked.id, eraser.question)
    _erase_from_labels(journal, eraser, {head.id for head in concerned}, texts)
