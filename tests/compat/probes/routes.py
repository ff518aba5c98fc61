"""The routes of `judgment serve`, by requests to a server on loopback. Markup is free to change."""

import asyncio
import os
import re
import subprocess

import httpx

from judgment_graph import JudgmentClient, JudgmentQuery
from tests.compat import scenes
from tests.compat.facts import exactly, shape
from tests.compat.sandbox import JUDGMENT

TOKEN, PROTOCOL = "a-token-for-this-test", "/api/marianne/judgment"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
QUERY = {
    "job_id": "t1",
    "sheet_num": 1,
    "validation_results": [{"passed": False, "rule_type": "check", "description": "builds", "failure_reason": "No."}],
    "execution_history": [],
    "error_patterns": [],
    "retry_count": 0,
    "confidence": 0.1,
}


def _kind(response):
    return exactly([response.status_code, response.headers["Content-Type"].split(";")[0]])


def _requests(client, address, question):
    yield "GET / with no token", exactly(client.get("/").status_code)
    yield "POST with no token", exactly(client.post(PROTOCOL, json=QUERY).status_code)
    for route in ("/", "/questions/ID", "/lessons", "/overview"):
        yield f"GET {route}", _kind(client.get(route.replace("ID", question), headers=BEARER))
    yield "GET an unknown question", exactly(client.get("/questions/unknown", headers=BEARER).status_code)
    bodies = {
        "a query to escalate": {"json": QUERY},
        "a query to retry": {"json": QUERY | {"confidence": 0.5}},
        "a query to proceed": {"json": QUERY | {"confidence": 1}},
        "a bad query": {"json": {}},
        "no JSON": {"content": "{"},
    }
    for name, body in bodies.items():
        response = client.post(PROTOCOL, headers=BEARER, **body)
        yield f"POST {PROTOCOL}, {name}", _kind(response)
        yield f"POST {PROTOCOL}, {name}: body", shape(response.json())
        if response.is_success:
            yield f"POST {PROTOCOL}, {name}: action", exactly(response.json()["recommended_action"])
    advice = asyncio.run(JudgmentClient(str(client.base_url), headers=BEARER).get_judgment(JudgmentQuery(**QUERY)))
    yield "JudgmentClient's action and fallback", exactly([advice.recommended_action, advice.fallback])
    yield "GET the printed address", _kind(client.get(address, follow_redirects=True))
    yield "GET /overview with its cookie", _kind(client.get("/overview"))


def _journal_requests(client, goal):
    for route in ("/goals", "/goals/ID", "/label"):
        yield f"GET {route}", _kind(client.get(route.replace("ID", goal), headers=BEARER))
    yield "GET an unknown goal", exactly(client.get("/goals/unknown", headers=BEARER).status_code)


def facts(model):
    workspace = scenes.new_workspace()
    scenes.start(scenes.loop("goal_loop", ["blocked"], workspace=workspace), scenes.GOAL)
    environment = os.environ | {"JUDGMENT_TOKEN": TOKEN, "JUDGMENT_WORKSPACE": str(workspace.path)}
    with subprocess.Popen(
        [*JUDGMENT, "serve", "--port=0"], env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            address = re.search(r"(http://127\.0\.0\.1:\d+)\S*", server.stdout.readline())
            with httpx.Client(base_url=address[1], timeout=60, trust_env=False) as client:
                found = list(_requests(client, address[0], workspace.inbox.pending()[0].id))
                found += _journal_requests(client, workspace.goals.get("t1").id)
        finally:
            server.terminate()
    return found
