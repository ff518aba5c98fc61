"""The judgment protocol's route, answered from the local rules."""

from __future__ import annotations

import json
from dataclasses import asdict, fields

from fastapi.responses import JSONResponse, Response

from judgment_graph.deciding.advisors.local_client import LocalJudgmentClient
from judgment_graph.deciding.advisors.protocol import JudgmentQuery
from judgment_graph.deciding.advisors.remote_client import ROUTE
from judgment_graph.web.rendering import problem

_FIELDS = [field.name for field in fields(JudgmentQuery)]
_CLIENTS_OWN = ("fallback", "problem")


def _query(given: object) -> JudgmentQuery:
    if not isinstance(given, dict):
        raise ValueError(f"It must be an object with the keys {', '.join(_FIELDS)}.")
    if missing := [name for name in _FIELDS if name not in given]:
        raise ValueError(f"It lacks {', '.join(missing)}.")
    return JudgmentQuery(**{name: given[name] for name in _FIELDS})


async def advise(body: bytes) -> Response:
    try:
        given = json.loads(body)
    except (ValueError, RecursionError) as error:
        return problem(ROUTE, 400, "The body is not JSON", str(error))
    try:
        advice = await LocalJudgmentClient().get_judgment(_query(given))
    except (ValueError, RecursionError) as error:
        return problem(ROUTE, 422, "The query is not valid", str(error))
    return JSONResponse({key: value for key, value in asdict(advice).items() if key not in _CLIENTS_OWN})
