"""Who may reach the review server, and the judgment protocol's route."""

import asyncio
from dataclasses import asdict

import httpx
import pytest

from judgment_graph import JudgmentClient, JudgmentQuery, LocalJudgmentClient, Workspace
from judgment_graph.deciding.advisors.remote_client import ROUTE
from judgment_graph.web.guard import MAX_BODY_BYTES
from tests.review import BEARER, PLAIN, TOKEN, serving, words

QUERY = JudgmentQuery("job", 1, [{"passed": False}], [], [], 0, 0.1)
CAPTURE = {"step": "capture", "text": "My correction"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(Workspace.init(tmp_path_factory.mktemp("guarded") / ".judgment")) as running:
        yield running


@pytest.fixture
def stranger(client):
    with httpx.Client(base_url=client.address, **PLAIN) as session:
        yield session


def test_the_printed_address_sets_a_cookie_and_drops_the_token(client, stranger, caplog):
    caplog.set_level("INFO", "uvicorn.access")
    response = stranger.get(f"/lessons?domain=x&token={TOKEN}")
    cookie = response.headers["set-cookie"]
    assert (response.status_code, response.headers["location"]) == (303, "/lessons?domain=x")
    assert all(part in cookie for part in (f"judgment_{client.base_url.port}=", "HttpOnly", "SameSite=strict"))
    assert (TOKEN in cookie, stranger.get("/").status_code) == (False, 200)
    assert not any(TOKEN in record.getMessage() for record in caplog.records if record.name.startswith("uvicorn"))
    assert stranger.get(f"{client.address}//elsewhere?token={TOKEN}").headers["location"] == "/elsewhere"


def test_nothing_but_the_static_files_is_open_without_the_token(client, stranger):
    cookie = f"judgment_{client.base_url.port}={TOKEN}"
    for headers in ({}, {"Authorization": "Bearer no"}, {"Authorization": b"Bearer \xe9"}, {"Cookie": cookie}):
        for path in ("/", "/lessons", "/overview", "/questions/a", "/?token=no", "/?token=%FF"):
            response = stranger.get(path, headers=headers)
            assert (response.status_code, "set-cookie" in response.headers) == (401, False)
    assert "Bearer" in stranger.post(ROUTE, json=asdict(QUERY)).json()["error"]
    assert stranger.get("/static/review.css").headers["content-type"].startswith("text/css")
    response = stranger.post("/lessons", data=CAPTURE, headers={"Origin": client.address})
    assert (response.status_code, "My correction" in words(response)) == (401, True)


def test_only_our_own_host_is_answered(client):
    port = client.base_url.port
    for host in ("example.test", f"example.test:{port}", f"127.0.0.1.example.test:{port}", "127.0.0.1:1", ""):
        assert client.get("/", headers={"Host": host}).status_code == 421
    assert client.get("/", headers={"Host": f"localhost:{port}"}).status_code == 200


def test_posts_from_other_sites_and_ports_are_refused(client, stranger):
    stranger.get(client.url)
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": "http://example.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Origin": client.address},
    ):
        response = stranger.post("/lessons", data=CAPTURE, headers=headers)
        assert (response.status_code, "<form" in response.text) == (403, False)
    assert "My correction" not in client.read("/lessons")
    assert stranger.post("/lessons", data={"step": "detect"}, headers={"Origin": client.address}).status_code != 403


@pytest.mark.parametrize("path", ["/lessons", ROUTE])
def test_oversized_bodies_are_refused(client, path):
    body = b"x" * (MAX_BODY_BYTES + 1)
    assert client.post(path, content=body).status_code == 413
    assert client.post(path, content=iter([body[:1000], body[1000:]])).status_code == 413


def test_every_response_forbids_frames_and_other_hosts(client, stranger):
    for response in (client.get("/"), client.get("/nothing"), stranger.get("/"), client.post(ROUTE)):
        policy = response.headers["content-security-policy"]
        assert ("default-src 'none'" in policy, "frame-ancestors 'none'" in policy, "unsafe" in policy) == (1, 1, 0)


def test_the_client_gets_the_local_rules_advice(client):
    def advice(advisor):
        return asyncio.run(advisor.get_judgment(QUERY))

    assert advice(JudgmentClient(client.address, headers=BEARER)) == advice(LocalJudgmentClient())
    assert "HTTP 401" in advice(JudgmentClient(client.address)).problem
    assert len(client.post(ROUTE, json=asdict(QUERY) | {"extra": 1}).json()) == 7


@pytest.mark.parametrize(
    ("sent", "status", "reason"),
    [
        ({"content": b"{"}, 400, "not JSON"),
        ({"content": b"\xff"}, 400, "not JSON"),
        ({"content": b"[" * 100_000}, 400, "not JSON"),
        ({"json": []}, 422, "must be an object"),
        ({"json": {"job_id": "a"}}, 422, "lacks sheet_num"),
        ({"json": asdict(QUERY) | {"confidence": 2}}, 422, "confidence"),
        ({"json": asdict(QUERY) | {"validation_results": [1]}}, 422, "validation_results"),
    ],
)
def test_a_bad_query_gets_a_reason(client, sent, status, reason):
    response = client.post(ROUTE, **sent)
    assert (response.status_code, reason in response.json()["error"]) == (status, True)
