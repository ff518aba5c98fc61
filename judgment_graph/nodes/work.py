"""The work that a judge sees with no set-up."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from judgment_graph.deciding.judgment import Judgment

RESPONSE = "structured_response"


def work_in(state: Mapping[str, Any], judgment: Judgment) -> dict[str, str]:
    """This goal's structured response, as JSON under the name `RESPONSE`, and the files written for it."""
    response = state.get(RESPONSE)
    if response is None:
        return {}
    return {RESPONSE: json.dumps(to_jsonable_python(response, fallback=str), ensure_ascii=False)}
