"""Filling templates. Every value is escaped, and loses the characters that could reorder a line."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlencode

from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from jinja2 import ChainableUndefined, Environment, PackageLoader

from judgment_graph._util.text import count, one_line, printable
from judgment_graph.inbox.display import as_dollars, kind_of, kinds_as_text, side_as_text
from judgment_graph.inbox.edit_notes import edit_note, visible
from judgment_graph.journal import wording as goals
from judgment_graph.ledger.values import moment_of
from judgment_graph.web import wording
from judgment_graph.web.site import Form, Site
from judgment_graph.workspace import now_in, store_of


def _shown(value: object) -> object:
    """A subclass of `str` is the markup of one of our macros."""
    return "" if value is None else printable(value) if type(value) is str else value


def _share(part: int, whole: int) -> str:
    """A percentage. Only all is 100%, and only none is 0%."""
    percent = 100 * part / whole
    if 0 < part < whole and not 1 <= percent <= 99:
        return f"{min(max(percent, 0.1), 99.9):.1f}%"
    return f"{percent:.0f}%"


_TEMPLATES = Environment(
    loader=PackageLoader("judgment_graph.web"),
    autoescape=True,
    finalize=_shown,
    undefined=ChainableUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "line": lambda text, limit: one_line(str(text or ""), limit),
    "counted": count,
    "moment": moment_of,
    "side": side_as_text,
    "cause": lambda name: wording.CAUSES.get(name, name),
    **{f.__name__: f for f in (wording.state, wording.tone, wording.span, wording.ago, wording.exact)},
    **{f.__name__: f for f in (wording.short, wording.diff_lines, edit_note, visible, kind_of, kinds_as_text)},
    **{f.__name__: f for f in (goals.outcome, goals.duration, goals.spending, goals.goal_cost, goals.total_cost)},
    **{f.__name__: f for f in (goals.is_answered, goals.next_step)},
    "outcome_tone": goals.tone,
    "goal_name": goals.name,
    "goal_cause": goals.cause,
    "dollars": as_dollars,
    "number": "{:,}".format,
    "share": _share,
}


def _html(template: str, status: int, **values: Any) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(values).encode("utf-8", "replace"), status)


def page(site: Site, template: str, status: int = 200, **values: Any) -> Response:
    shared = {"by": site.by, "now": now_in(site.workspace), "location": store_of(site.workspace).location}
    return _html(template, status, **shared, **values)


def redirect(address: str, /, **query: str) -> Response:
    return RedirectResponse(f"{address}?{urlencode(query)}" if query else address, 303)


def problem(path: str, status: int, title: str, detail: str, typed: Form | None = None, **values: Any) -> Response:
    """An error page, or JSON for the API.

    It reads nothing from the workspace, which may be what failed. `typed` is offered for sending again.
    """
    if path.startswith("/api/"):
        return JSONResponse({"error": one_line(f"{title}. {detail}", 1000)}, status)
    return _html("problem", status, title=title, detail=detail, typed=typed, code=status, **values)
