"""The worker on the page about deploying, against a PostgreSQL of its own. The agent is scripted."""

import re

import pytest

from judgment_graph import Check, Workspace
from tests import postgres
from tests.test_docs import ROOT
from tests.ways import question, status, thread


class Finished(BaseException):
    pass


def test_the_worker_outlasts_a_restart_and_an_outage(database, caplog):
    if not postgres.program("initdb"):
        pytest.skip("needs PostgreSQL's initdb, to start a server of its own")
    worker = re.search(r"^```py\n(.*?)^```", (ROOT / "docs/deploying.md").read_text("utf-8"), re.S | re.M)[1]

    def answer(thread_id):
        asked = question(page["loop"].invoke({"goal": "Export the orders"}, thread(thread_id), durability="sync"))
        page["workspace"].inbox.answer(asked["id"], "retry", message="Use sales_orders.", remember=False)

    def between_rounds():
        answer("restart")
        server.crash()
        server.start()
        yield
        assert status(page["loop"].get_state(thread("restart")).values) == "satisfied"
        answer("outage")
        server.crash()
        yield
        assert "The next round tries again" in caplog.text
        server.start()
        yield
        assert status(page["loop"].get_state(thread("outage")).values) == "satisfied"
        raise Finished

    with postgres.scratch_server() as server:
        page = {
            "url": server.url,
            "agent": lambda state: {"messages": [("ai", f"I was told: {state['messages'][-1].text}")]},
            "checks": [Check("right table", lambda case: "sales_orders" in case.messages[-1].text)],
            "pause": between_rounds().__next__,
        }
        assert "time.sleep(30)" in worker
        with pytest.raises(Finished):
            exec(worker.replace("time.sleep(30)", "pause()"), page)
        Workspace(server.url).close()
