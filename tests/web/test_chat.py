"""Held replies and tool calls on the page and the command line. The models are scripted."""

import pytest

from tests.chat import BAD, GOOD, calls, conversation
from tests.commands import judgment
from tests.middleware.test_held_questions import SECOND, waiting
from tests.middleware.test_tool_approval import UNSURE, Shop, refunds
from tests.review import HOSTILE, serving


def test_a_held_reply_on_the_page(workspace):
    chat, asked = waiting(workspace, script=[BAD + HOSTILE, SECOND])
    with serving(workspace, chat.graph) as client:
        page = client.get(f"/questions/{asked.id}").text
        assert ("<script>alert" in page, 'name="remember" checked' in page) == (False, False)
        said = client.read(f"/questions/{asked.id}")
        shown = [
            "User Hi",
            f"Draft 2 not met {SECOND} It says {SECOND}",
            f"Draft 1 not met {BAD}",
            "Send the last draft",
        ]
        assert [text for text in shown if text not in said] == []
        assert "Write the reply first" in client.answer(asked, "reply", 400, message="A note for the agent.")
        assert "You wrote a reply" in client.answer(asked, "accept", 400, reply="Ours.")
        client.answer(asked, "reply", reply="Ours.\r\nRegards", message="A note for the agent.")
        client.wait_for("accepted", asked)
        assert ("Hi" in client.read("/goals"), BAD in client.read(f"/goals/{workspace.goals.get('t1').id}")) == (
            True,
            True,
        )
    assert conversation(chat.state) == [("human", "Hi"), ("ai", "Ours.\nRegards")]


def test_a_superseded_question_says_so(workspace):
    chat, asked = waiting(workspace)
    chat.send("Hello?")
    with serving(workspace) as client:
        assert "This question was superseded" in client.read(f"/questions/{asked.id}")


@pytest.mark.parametrize(
    ("action", "form", "paid", "ending"),
    [
        ("approve", {}, [(UNSURE, HOSTILE)], "The call returned: Paid 100."),
        ("edit", {"argument_1": "12.5", "argument_2": ""}, [12.5], "The call returned: A person changed"),
        ("reject", {"message": "No."}, [], "The call did not run"),
    ],
)
def test_a_tool_call_on_the_page(workspace, action, form, paid, ending):
    shop = Shop([calls(("refund", {"order": "A1", "amount": UNSURE, "note": HOSTILE})), GOOD], workspace)
    shop.send("It came broken.")
    asked = shop.asked()[UNSURE]
    with serving(workspace, shop.graph) as client:
        assert ("Approve a call" in client.read(), "<script>alert" in client.get(f"/questions/{asked.id}").text) == (
            True,
            False,
        )
        assert "It came broken." in client.read(f"/questions/{asked.id}")
        assert "amount must be number" in client.answer(asked, "edit", 400, argument_1="lots")
        assert "You changed the args" in client.answer(asked, "approve", 400, argument_1="5")
        client.answer(asked, action, argument_0="A1", **form)
        client.wait_for(ending, asked)
    assert shop.paid == paid


def test_a_held_reply_on_the_command_line(workspace):
    (chat, asked), where = waiting(workspace), ["--workspace", workspace.path]
    assert ("Said: Hi" in judgment("inbox", *where), BAD in judgment("inbox", asked.id, *where)) == (True, True)
    assert "needs a message" in judgment("answer", asked.id, "reply", *where, code=2)
    judgment("answer", asked.id, "reply", "-m", "Ours.", *where)
    assert conversation(chat.resume_answered(workspace)["t1"])[-1] == ("ai", "Ours.")


@pytest.mark.parametrize(("flags", "lessons"), [([], 0), (["--remember"], 1)])
def test_the_command_line_keeps_a_lesson_about_one_customer_only_if_asked(workspace, flags, lessons):
    judgment("answer", waiting(workspace)[1].id, "retry", "-m", "Be brief.", *flags, "--workspace", workspace.path)
    assert len(workspace.ledger.entries()) == lessons


def test_a_tool_call_on_the_command_line(workspace):
    shop, where = Shop([refunds(UNSURE), GOOD], workspace), ["--workspace", workspace.path]
    shop.send()
    id = shop.asked()[UNSURE].id
    assert (
        'Call: refund(order="A1", amount=100)' in judgment("inbox", *where),
        '"amount": 100' in judgment("inbox", id, *where),
    ) == (True, True)
    assert "--args must be JSON" in judgment("answer", id, "edit", "--args", "amount=5", *where, code=2)
    judgment("answer", id, "edit", "--args", '{"order": "A1", "amount": 5}', *where)
    shop.go_on()
    assert shop.paid == [5]
