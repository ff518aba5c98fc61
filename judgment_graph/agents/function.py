"""A plain or async function of `(state)` or `(state, config)` as the agent."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import ensure_config

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph.agents.base import Attempt, Output, StateAgent


class FunctionAgent(StateAgent):
    """Calls the function, with the run's config if its second parameter is named `config`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            self._takes_config = list(inspect.signature(function).parameters)[1:2] == ["config"]
        except ValueError:  # A built-in may have no signature.
            self._takes_config = False

    def call(self, state: dict[str, Any], attempt: Attempt, output: Output) -> Steps[None]:
        output.state = yield from effects.user_call(self._function, state, *[ensure_config()] * self._takes_config)
