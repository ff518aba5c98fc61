"""`judgment serve`."""

import os
import signal
from contextlib import ExitStack
from typing import Annotated

import typer

from judgment_graph._util.validation import nonblank
from judgment_graph.cli.graphs import opened_graph
from judgment_graph.cli.output import WorkspaceOption, find_workspace, login_name, say
from judgment_graph.workspace import store_of


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. 0 picks a free one.")] = 8765,
    graph: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:ATTRIBUTE", help="Continue this graph's threads once they are answered. Repeats."),
    ] = None,
    workspace: WorkspaceOption = None,
    by: Annotated[str | None, typer.Option(help="Who is answering. By default, your login name.")] = None,
) -> None:
    """Serve the review page: the inbox, the goals, the lessons and an overview.

    Open the address that it prints. Its token is new each time, unless `JUDGMENT_TOKEN` fixes it.
    """
    from judgment_graph.web.resumers import JobResumer, Resumer
    from judgment_graph.web.server import Server, checked_token

    # An agent that inherited the token could answer its own questions.
    token = checked_token(os.environ.pop("JUDGMENT_TOKEN", None))
    name, opened = login_name() if by is None else nonblank("--by", by), find_workspace(workspace)
    store_of(opened).require()
    resumers: list[Resumer] = [JobResumer(opened, str(opened.path or workspace))]
    with ExitStack() as graphs:
        for address in graph or []:
            from judgment_graph.graphs.resume.api import QuestionResumer

            loaded = graphs.enter_context(opened_graph(address))
            try:
                resumers.append(QuestionResumer(loaded, opened))
            except (TypeError, ValueError) as error:
                raise ValueError(f"{address}: {error}") from error
        server = Server(opened, resumers, port, token, name)
        for kind in ("SIGINT", "SIGTERM", "SIGHUP"):
            if (number := getattr(signal, kind, None)) and signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: server.stop())
        say(f"The review page is at {server.url}")
        say("Whoever has this address can answer questions. Ctrl-C stops the server.")
        server.run()
