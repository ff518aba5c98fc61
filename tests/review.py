"""A real review server on loopback, in a thread, and a client that has its token."""

import html
import re
import threading
import time
from contextlib import contextmanager

import httpx

from judgment_graph.graphs.resume.api import QuestionResumer
from judgment_graph.web.server import Server

TOKEN = "a-token-for-the-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
PLAIN = {"timeout": 120, "trust_env": False, "verify": False}  # There is no TLS, and loading certificates is slow.
HOSTILE = '</textarea></pre></title>"><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}'


def words(response):
    """What a person reads, including what is in the fields."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


class Client(httpx.Client):
    def __init__(self, url):
        self.url, self.address = url, url.partition("/?")[0]
        super().__init__(base_url=self.address, headers=BEARER, follow_redirects=True, **PLAIN)

    def read(self, path="/", status=200, **query):
        response = self.get(path, params=query)
        assert response.status_code == status, words(response)
        return words(response)

    def submit(self, path, status=200, **form):
        response = self.post(path, data=form)
        assert response.status_code == status, words(response)
        return words(response)

    def answer(self, request, action, status=200, **form):
        return self.submit(f"/questions/{request.id}", status, action=action, **form)

    def wait_for(self, text, request):
        deadline = time.monotonic() + 120
        while text not in (said := self.read(f"/questions/{request.id}")):
            assert time.monotonic() < deadline, said
            time.sleep(0.05)


@contextmanager
def serving(workspace, *graphs):
    server = Server(workspace, [QuestionResumer(graph, workspace) for graph in graphs], 0, TOKEN, "ops")
    (thread := threading.Thread(target=server.run)).start()
    try:
        with Client(server.url) as client:
            yield client
    finally:
        server.stop()
        thread.join()
