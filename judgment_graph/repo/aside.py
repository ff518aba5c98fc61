"""Taking a goal's changes out of the tree while other goals work there, and putting them back on what those left."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from judgment_graph._util.text import encodable, some
from judgment_graph.repo.snapshots import Snapshots

FORMAT = 1
_NOTE, _SHARED = "aside", "shared"


def _named(files: Iterable[str]) -> str:
    return some(map(encodable, files), 10, 100)


class Aside:
    """Sets one goal's changes aside, and puts them back. Each call can be killed and made again.

    `key` tells one time aside from the next.
    """

    def __init__(self, address: str, key: str) -> None:
        self._snapshots, self._key = Snapshots(address), key

    def _note(self, *, is_for_taking_out: bool = False) -> dict[str, Any]:
        """What is known of this time aside. Those `before` are kept, since a replay or a copy may come back to one."""
        latest: dict[str, Any] = self._snapshots.notes.read(_NOTE) or {}
        if latest.get("key") == self._key and not (is_for_taking_out and "onto" in latest):
            return latest
        before = latest.pop("before", {}) | ({latest["key"]: latest} if latest else {})
        if (note := before.pop(self._key, None)) is None or is_for_taking_out:
            start, tree = self._snapshots.read().start, self._snapshots.take()
            note = {"format": FORMAT, "key": self._key, "start": start, "tree": tree}
        self._snapshots.notes.write(_NOTE, note := {**note, "before": before})
        return note

    def take_out(self) -> str:
        """Put the files back as they were at the goal's start, and return what a person must know of that.

        Files that they edited meanwhile look like the goal's, and go too.
        """
        note, snapshots = self._note(is_for_taking_out=True), self._snapshots
        left = snapshots.restore(note["start"]).left
        names = snapshots.agents_changes(note["start"], note["tree"]).keys() - left
        stay = f"These stay as they are, being too large to keep: {_named(left)}." if left else ""
        if not names or note["tree"] not in (saved := snapshots.read().saved):
            return stay
        back = f"judgment restore {snapshots.id} --attempt saved-{saved.index(note['tree']) + 1}"
        return f"What changed during it is out of the tree: {_named(names)}. `{back}` brings that back. {stay}".strip()

    @staticmethod
    def files_of(snapshots: Snapshots) -> set[str] | None:
        """The only files that a restore may touch, if the goal shares the tree with others."""
        if snapshots.notes.read(_SHARED) is None:
            return None
        record, note = snapshots.read(), snapshots.notes.read(_NOTE)
        spans = [(record.starts.get(number, record.start), tree) for number, tree in record.attempts.items()]
        spans += [(note["start"], note["tree"])] if note else []
        return {name for span in spans for name in snapshots.objects.changes(*span)}

    @staticmethod
    def share(address: str) -> None:
        """Note that the goal shares the tree with others."""
        Snapshots(address).notes.write(_SHARED, {"format": FORMAT})

    def _has_moved(self, note: Mapping[str, str]) -> bool:
        return not note["onto"] == note["start"] == self._snapshots.read().start

    def clear_the_way(self) -> bool:
        """Make the tree one without the changes, as the goal's new start. Say whether that differs from its old one.

        If they were put back before, only their files go out again, and none if one has been edited since. Others may
        have worked in the tree, after a crash, a replay or an answer on a copy of the thread.
        """
        note, snapshots = self._note(), self._snapshots
        if merged := note.pop("merged", None):
            changes, now = snapshots.objects.changes, snapshots.take()
            own = changes(note["onto"], merged).keys()
            if not own & changes(merged, now).keys() & changes(note["onto"], now).keys():
                snapshots.restore(note["onto"], only=own)
        note["onto"] = snapshots.take()
        snapshots.notes.write(_NOTE, note)
        return self._has_moved(note)

    def put_back(self) -> bool:
        """Apply the changes again, after `clear_the_way`. If they collide, the tree stays and this returns `False`."""
        note, snapshots = self._note(), self._snapshots
        merged: str | None = note["tree"]
        if self._has_moved(note):
            theirs = snapshots.agents_changes(note["start"], note["tree"])
            merged = snapshots.objects.merge(note["start"], note["tree"], note["onto"], theirs)
            snapshots.start_again(note["onto"])
        if merged:
            snapshots.notes.write(_NOTE, note | {"merged": merged})
            snapshots.restore(merged)
        return merged is not None
