"""What every page works with: the site, and the form or query that the browser sent."""

from __future__ import annotations

from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from judgment_graph._util.text import printable
from judgment_graph.web.background import BackgroundResumer
from judgment_graph.web.receipts import Receipts
from judgment_graph.workspace import Workspace

_MAX_FIELDS = 500


@dataclass(frozen=True)
class Site:
    workspace: Workspace
    background: BackgroundResumer
    by: str | None
    """Whose name goes on answers, merges and codified entries."""
    receipts: Receipts = field(default_factory=Receipts)


class Form(dict[str, str]):
    def text(self, name: str) -> str:
        return self.get(name, "").strip()

    def optional(self, name: str) -> str | None:
        return self.text(name) or None

    def changed(self, name: str, shown: str | None) -> str | None:
        """What was typed over a field's first text. That text was redacted, so it must not come back as an edit."""
        typed = self.get(name)
        return None if typed is None or printable(typed).strip() == printable(shown or "").strip() else typed


def read_form(body: bytes) -> Form:
    """Raises `ValueError` for too many fields. Browsers send each line's end as CR LF."""
    pairs = parse_qsl(body.decode("utf-8", "replace"), keep_blank_values=True, max_num_fields=_MAX_FIELDS)
    return Form({name: value.replace("\r\n", "\n") for name, value in pairs})
