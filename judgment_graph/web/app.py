"""The routes, and the page that each kind of failure gets."""

from __future__ import annotations

import hashlib
import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from judgment_graph._util.text import describe
from judgment_graph.deciding.advisors.remote_client import ROUTE
from judgment_graph.errors import JudgmentError, NoSuchGoal, NoSuchQuestion, StorageError
from judgment_graph.web import advisor, goals, labels, lesson_forms, lessons, overview, questions
from judgment_graph.web.rendering import problem
from judgment_graph.web.site import Form, Site, read_form
from judgment_graph.workspace import journal_of, now_in

_STATIC = {
    "review.css": "text/css",
    "goals.css": "text/css",
    "review.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
REDRAW_SECONDS = 20
"""For what changes with no write: how long ago things were, and whether a process lives."""
_SERVER = uuid.uuid4().hex
_log = logging.getLogger("judgment_graph")


def _explained(request: Request, respond: Callable[[Form], Response]) -> Response:
    """Call `respond` with a post's form, or else the query, and turn any error into a page."""
    path, typed = request.scope["path"], None
    try:
        if request.method == "POST":
            return respond(typed := read_form(request.state.body))
        return respond(Form(request.query_params))
    except (NoSuchQuestion, NoSuchGoal) as error:
        title = "No such goal" if isinstance(error, NoSuchGoal) else "No such question"
        return problem(path, 404, title, f"{error} It may have been pruned, or be another workspace's.", typed)
    except JudgmentError as error:
        return problem(path, 503, "The workspace cannot be used", str(error), typed)
    except ValueError as error:
        return problem(path, 400, "That did not work", str(error), typed)
    except Exception as error:
        _log.exception("The page %r failed.", path)
        advice = "A stored record may be damaged. `judgment inbox` and `judgment validate` can tell."
        return problem(path, 500, "This page could not be shown", f"{advice} {describe(error)}", typed)


def _live(site: Site, request: Request, respond: Callable[[Form], Response]) -> Response:
    """A page that polls. It is drawn again only when the workspace has changed, or some time has passed."""

    def if_changed(query: Form) -> Response:
        tick = now_in(site.workspace).timestamp() // REDRAW_SECONDS
        state = [_SERVER, tick, site.background.version()]
        with suppress(StorageError):  # The inbox does without the journal.
            state.append(journal_of(site.workspace).version())
        tag = f'"{hashlib.sha256(ascii(state).encode()).hexdigest()[:32]}"'
        response = Response(status_code=304) if request.headers.get("if-none-match") == tag else respond(query)
        response.headers["ETag"] = tag
        return response

    return _explained(request, if_changed)


async def _unrouted(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 405:
        response = problem(request.scope["path"], 405, "Not allowed", f"This address takes no {request.method}.")
        response.headers.update(error.headers or {})
        return response
    return problem(request.scope["path"], 404, "No such page", "Nothing is at this address.")


def make_app(site: Site) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        exception_handlers={HTTPException: _unrouted},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )

    @app.get("/")
    def inbox_page(request: Request) -> Response:
        return _live(site, request, lambda query: questions.inbox(site, query))

    @app.get("/questions/{id}")
    def question_page(request: Request, id: str) -> Response:
        return _live(site, request, lambda _: questions.question(site, id))

    @app.post("/questions/{id}")
    def answer(request: Request, id: str) -> Response:
        return _explained(request, lambda form: questions.answer(site, id, form))

    @app.get("/goals")
    def goals_page(request: Request) -> Response:
        return _live(site, request, lambda query: goals.goals(site, query))

    @app.get("/goals/{id}")
    def goal_page(request: Request, id: str) -> Response:
        return _live(site, request, lambda _: goals.goal(site, id))

    @app.post("/goals/{id}")
    def cancel(request: Request, id: str) -> Response:
        return _explained(request, lambda form: goals.cancel(site, id, form))

    @app.get("/label")
    def label_page(request: Request) -> Response:
        return _explained(request, lambda query: labels.queue(site, query))

    @app.post("/label")
    def label(request: Request) -> Response:
        return _explained(request, lambda form: labels.label(site, form))

    @app.get("/lessons")
    def lessons_page(request: Request) -> Response:
        return _explained(request, lambda query: lessons.lessons(site, query))

    @app.post("/lessons")
    def change_lessons(request: Request) -> Response:
        return _explained(request, lambda form: lesson_forms.change(site, form))

    @app.get("/overview")
    def overview_page(request: Request) -> Response:
        return _explained(request, lambda query: overview.overview(site, query))

    @app.get("/static/{name}")
    def static(name: str) -> Response:
        if name not in _STATIC:
            raise HTTPException(404)
        return Response((files("judgment_graph.web") / "static" / name).read_bytes(), media_type=_STATIC[name])

    @app.post(ROUTE)
    async def advise(request: Request) -> Response:
        return await advisor.advise(request.state.body)

    return app
