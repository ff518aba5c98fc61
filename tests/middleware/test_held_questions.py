"""A held reply that waits for a person. The models are scripted."""

from contextlib import suppress
from datetime import timedelta

import pytest
from langchain.agents.structured_output import ToolStrategy
from langgraph.types import Command

import judgment_graph
from judgment_graph import NoSuchQuestion, ResumeFailed, Workspace, resume, resume_answered
from judgment_graph.cli.workspace_copy import copy_workspace
from judgment_graph.inbox.display import as_text
from judgment_graph.inbox.sealed import DRAFTS
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from judgment_graph.workspace import store_of
from tests.chat import BAD, GOOD, Chat, calls, conversation, leaks, quoting_judge, says
from tests.lessons import Clock
from tests.middleware.test_held import FALLBACK, Reply, bystander, held, look_up
from tests.ways import HttpError, as_subgraph, call, create_deep_agent, question, quick, status, thread

SECOND, KEY = "Zebra again.", "sk-ant-api03-" + "a1B2" * 10


def waiting(workspace, mode="sync", script=(BAD, SECOND, GOOD), others=(), policy=None, judge=quoting_judge, **more):
    chat = Chat(
        script, [held(judge, workspace=workspace, policy=policy or quick(max_attempts=2)), *others], mode, **more
    )
    out = chat.send("Hi")
    assert (status(out), out["judgment"]["status"], leaks(out)) == ("awaiting_human", "awaiting_human", False)
    return chat, workspace.inbox.get(question(out)["id"])


def stored_text(workspace):
    return b"".join(path.read_bytes() for path in workspace.path.rglob("*") if path.is_file()).decode("latin-1")


@pytest.mark.both_back_ends
@pytest.mark.parametrize("others", [[], [bystander]])
def test_a_person_sees_the_message_and_each_draft_with_why_it_failed(workspace, others):
    chat, asked = waiting(workspace, others=others)
    assert conversation(chat.state) == [("human", "Hi")]
    assert [(d["attempt"], d["text"], d["status"], d["reason"].split("\n")[0]) for d in asked.drafts] == [
        (1, BAD, "unmet", f"It says {BAD}"),
        (2, SECOND, "unmet", f"It says {SECOND}"),
    ]
    assert (asked.title, asked.last_reply, asked.actions) == (
        "Hi",
        SECOND,
        ["retry", "edit", "accept", "skip", "abort", "reply"],
    )
    assert f"Draft 1, not sent:\n  | {BAD}" in as_text(asked)


def test_accept_takes_no_message_which_could_be_taken_for_the_reply(workspace):
    chat, asked = waiting(workspace)
    with pytest.raises(ValueError, match="answer reply"):
        workspace.inbox.answer(asked.id, "accept", "We will ring you.")
    with pytest.raises(ValueError, match="answer reply"):
        chat.answer({"action": "accept", "message": "We will ring you."})
    with pytest.raises(ValueError, match=r"actions are retry, edit, accept, skip, abort, reply\."):
        workspace.inbox.answer(asked.id, "approve")
    assert workspace.inbox.pending() == [asked]


@pytest.mark.both_back_ends
@pytest.mark.parametrize("mishap", [ConnectionError, KeyboardInterrupt])
def test_a_late_reply_is_handed_over_until_that_has_worked(mode, workspace, mishap):
    (chat, asked), sent = waiting(workspace, mode), []

    def deliver(thread_id, state):
        sent.append((thread_id, state["messages"][-1].text, state["messages"][-1].id))
        if len(sent) == 1:
            raise mishap

    def poll():
        return call(mode, judgment_graph, "resume_answered", chat.graph, workspace, on_result=deliver)

    workspace.inbox.answer(asked.id, "reply", "We will ring you.")
    with pytest.raises(ResumeFailed if mishap is ConnectionError else mishap):
        poll()
    assert (list(poll()), poll(), len(sent), sent[0] == sent[1]) == (["t1"], {}, 2, True)
    assert (sent[0][:2], workspace.inbox.get(asked.id).status) == (("t1", "We will ring you."), "done")


def test_a_reply_that_can_never_be_handed_over_goes_back_to_a_person(workspace):
    (chat, asked), sent = waiting(workspace), []
    workspace.inbox.answer(asked.id, "reply", "We will ring you.")
    for _ in range(6):
        with suppress(ResumeFailed):
            resume_answered(chat.graph, workspace, on_result=lambda thread_id, state: 1 / 0)
    [again] = workspace.inbox.pending()
    workspace.inbox.answer(again.id, "retry")
    resume_answered(chat.graph, workspace, on_result=lambda _, state: sent.append(state["messages"][-1].text))
    assert ("ZeroDivisionError" in again.reason, sent) == (True, ["We will ring you."])
    with pytest.raises(TypeError, match="on_result"):
        resume_answered(chat.graph, workspace, on_result="send")


ANSWERS = {
    "accept": ({"action": "accept"}, "accepted", SECOND),
    "retry": ({"action": "retry", "message": "Say nothing of the zebra."}, "satisfied", GOOD),
    "edit": ({"action": "edit", "goal": "Be brief."}, "satisfied", GOOD),
    "reply": (
        {"action": "reply", "message": "It ships on Monday.\n\nRegards"},
        "accepted",
        "It ships on Monday.\n\nRegards",
    ),
    "skip": ({"action": "skip"}, "skipped", FALLBACK),
    "abort": ({"action": "abort", "message": "Not a zebra."}, "aborted", FALLBACK),
}


@pytest.mark.parametrize("route", ["inbox", "resume", "command"])
@pytest.mark.parametrize("name", ANSWERS)
def test_every_answer_by_every_route(mode, workspace, route, name):
    (chat, asked), (answer, ending, reply) = waiting(workspace, mode), ANSWERS[name]
    if route == "inbox":
        workspace.inbox.answer(asked.id, **answer)
        out = chat.resume_answered(workspace)["t1"]
    elif route == "resume":
        out = resume(chat.graph, workspace, "t1", answer)
    else:
        seen, out = chat.stream(Command(resume=answer)), chat.state
        streamed = [(item[0].text, item[1]["langgraph_node"]) for kind, item in seen if kind == "messages"]
        assert (streamed, leaks(seen)) == ([(reply, "model")], name == "accept")
    assert (status(out), conversation(out), leaks(out["judgment"])) == (ending, [("human", "Hi"), ("ai", reply)], False)
    assert (workspace.goals.get("t1").status, workspace.inbox.get(asked.id).status) == (ending, "done")
    assert ("Say nothing" in chat.told(), workspace.ledger.entries()) == (name == "retry", [])


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        ({"decisions": [{"type": "approve"}]}, SECOND),
        ({"decisions": [{"type": "respond", "message": "Be brief."}]}, GOOD),
        (
            {
                "decisions": [
                    {"type": "edit", "edited_action": {"name": "review_reply", "args": {"hint": "", "reply": "Ours."}}}
                ]
            },
            "Ours.",
        ),
        ([{"type": "ignore", "args": None}], FALLBACK),
    ],
)
def test_the_answers_of_chat_uis(workspace, answer, reply):
    assert conversation(waiting(workspace)[0].answer(answer))[-1] == ("ai", reply)


def test_a_bad_answer_leaves_the_question_open(workspace):
    chat, asked = waiting(workspace, script=[HttpError(503)])
    assert (asked.drafts, "accept" in asked.actions) == ([], False)
    for answer, problem in [
        ({"action": "accept"}, "no action 'accept'"),
        ({"action": "reply", "message": " "}, "needs a message"),
    ]:
        with pytest.raises(ValueError, match=problem):
            chat.answer(answer)
        with pytest.raises(ValueError, match=problem):
            workspace.inbox.answer(asked.id, **answer)
    assert conversation(chat.answer({"action": "reply", "message": "Ours."}))[-1] == ("ai", "Ours.")


def test_a_draft_from_before_the_last_tool_call_cannot_be_accepted(workspace):
    _, asked = waiting(workspace, script=[BAD, calls(("look_up", {"order": 1})), HttpError(503)], tools=[look_up])
    assert (len(asked.drafts), "accept" in asked.actions) == (1, False)


@pytest.mark.parametrize("action", ["accept", "reply"])
def test_what_goes_out_is_word_for_word_and_no_secret_stays_in_the_workspace(workspace, action):
    text = f"Zebra, your key is {KEY}. " + "More. " * 2000 + "End."
    chat, asked = waiting(workspace, script=[text], model=ScriptedModel)
    assert (KEY in stored_text(workspace), asked.drafts[-1]["text"].count("More.")) == (False, 2000)
    workspace.inbox.answer(asked.id, action, text if action == "reply" else None)
    assert chat.resume_answered(workspace)["t1"]["messages"][-1].text == text
    assert KEY not in stored_text(workspace)


def test_an_accepted_structured_response_is_the_object(workspace):
    script, shape = [calls(("Reply", {"text": BAD}))], ToolStrategy(Reply)
    chat, asked = waiting(workspace, script=script, judge=ScriptedJudge([False]), response_format=shape)
    assert (BAD in asked.drafts[-1]["text"], chat.answer("accept")["structured_response"]) == (True, Reply(text=BAD))


def test_a_verified_reply_waits_for_its_confirmation(workspace):
    chat, asked = waiting(workspace, judge=ScriptedJudge([True]), policy=quick(confirm_done=True))
    out = chat.answer("accept")
    assert (asked.cause, status(out), conversation(out)[-1]) == ("confirm", "satisfied", ("ai", BAD))


def test_a_deadline_or_a_cancellation_sends_the_fallback(location):
    workspace = Workspace.init(location, clock=(clock := Clock()))
    chat, _ = waiting(workspace, script=[BAD], policy=quick(max_attempts=1, answer_within=60))
    chat.send("Hi", "t2")
    workspace.cancel("t2")
    clock.skip(1)
    outs = chat.resume_answered(workspace).values()
    assert [(status(out), conversation(out)[-1]) for out in outs] == [("aborted", ("ai", FALLBACK))] * 2


@pytest.mark.parametrize("more", [{}, {"make": create_deep_agent}])
def test_a_customer_who_writes_again_loses_nothing(mode, workspace, more):
    chat, asked = waiting(workspace, mode, judge=(judge := ScriptedJudge([quoting_judge])), **more)
    out = chat.send("Hello?")
    assert conversation(out) == [("human", "Hi"), ("human", "Hello?"), ("ai", GOOD)]
    assert (judge.calls[-1].background, leaks(chat.model.calls[-1])) == (0, False)
    assert workspace.inbox.get(asked.id).status == "superseded"
    assert [goal.status for goal in workspace.goals.list()] == ["satisfied", "superseded"]
    with pytest.raises(NoSuchQuestion, match="superseded"):
        workspace.inbox.answer(asked.id, "accept")


@pytest.mark.parametrize("where", ["alone", "in a deep agent", "in a parent"])
@pytest.mark.parametrize("name", ["accept", "reply", "retry", "skip"])
def test_nor_is_an_answer_lost_that_had_not_been_continued(workspace, name, where):
    answer, ending, reply = ANSWERS[name]
    more = {"make": create_deep_agent} if where == "in a deep agent" else {}
    chat = Chat([BAD, SECOND, GOOD], [held(workspace=workspace, policy=quick(max_attempts=2))], **more)
    if where == "in a parent":
        chat.graph = as_subgraph(chat.graph.copy({"checkpointer": None}), chat.saver)
    workspace.inbox.answer(question(chat.send("Hi"))["id"], **answer)
    out, late = chat.send("Hello?"), [("ai", reply)] * (ending == "accepted")
    # A parent's own reducer puts every new message last.
    since = [("human", "Hello?"), *late] if where == "in a parent" else [*late, ("human", "Hello?")]
    assert (conversation(out), leaks(out["judgment"])) == ([("human", "Hi"), *since, ("ai", GOOD)], False)
    assert ("Say nothing" in chat.told()) == (name == "retry")
    assert (workspace.goals.list()[1].status, chat.resume_answered(workspace)) == (
        "superseded" if name == "retry" else ending,
        {},
    )


def test_a_reply_that_was_cut_off_on_its_way_out_comes_with_the_next_turn(workspace):
    chat, _ = waiting(workspace)
    chat.graph.invoke(Command(resume="accept"), thread(), interrupt_before=["model"])
    assert conversation(chat.send(says("Hello?")))[:3] == [("human", "Hi"), ("ai", SECOND), ("human", "Hello?")]


@pytest.mark.both_back_ends
def test_drafts_are_exported_and_pruned_with_their_questions(workspace, tmp_path):
    chat, _ = waiting(workspace)
    copy_workspace(workspace, copy := Workspace(tmp_path / "copy"))
    workspace.prune(timedelta(microseconds=1))
    assert store_of(copy).keys(DRAFTS) == store_of(workspace).keys(DRAFTS) != []
    assert conversation(chat.answer("accept"))[-1] == ("ai", SECOND)
    workspace.prune(timedelta(microseconds=1))
    assert store_of(workspace).keys(DRAFTS) == []
