"""A plain or async function of `(state)` or `(state, config)` as the agent."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

from langchain_core.runnables import ensure_config
from typing_extensions import is_typeddict

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph.agents.base import Attempt, Output, StateAgent


class FunctionAgent(StateAgent):
    """Calls the function, with the run's config if its second parameter is named `config`.

    The state is a dict, unless the first parameter is annotated with the loop's pydantic model or dataclass.
    """

    def __init__(self, function: Callable[..., Any], schema: type | None = None) -> None:
        self._function, self._schema = function, schema
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # A built-in may have no signature.
            parameters = []
        self._takes_config = [parameter.name for parameter in parameters[1:2]] == ["config"]
        names_schema = schema and parameters and parameters[0].annotation in (schema, schema.__name__)
        self._takes_schema = bool(names_schema) and not is_typeddict(schema)

    def _typed(self, state: dict[str, Any]) -> Any:
        if self._schema is None or not self._takes_schema:
            return state
        return self._schema(**{key: state[key] for key in state.keys() & get_type_hints(self._schema)})

    def call(self, state: dict[str, Any], attempt: Attempt, output: Output) -> Steps[None]:
        given = self._typed(state)
        arguments = [given, ensure_config()] if self._takes_config else [given]
        output.state = yield from effects.user_call(self._function, *arguments)
        output.is_whole = self._takes_schema and output.state is given
