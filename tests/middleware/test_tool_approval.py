"""A judge before each call to a tool. The models are scripted."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain_core.tools import tool
from langgraph.types import Command, interrupt

from judgment_graph import (
    LLMJudge,
    NoSuchQuestion,
    Panel,
    Policy,
    ResumeFailed,
    Verdict,
    Voter,
    Workspace,
    goal_loop,
    resume,
    resume_answered,
)
from judgment_graph.journal import story
from judgment_graph.middleware import JudgmentMiddleware, ToolApprovalMiddleware
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.chat import BAD, GOAL, GOOD, Chat, calls, conversation, leaks, says
from tests.lessons import Clock
from tests.middleware.test_held import FALLBACK, held, look_up
from tests.middleware.test_held_questions import KEY, stored_text
from tests.ways import create_deep_agent, question, quick, status, thread

SMALL, UNSURE, LARGE = 10, 100, 1000
WAYS = ("alone", "after a goal", "before a goal", "held", "in goal_loop", "deep")


class Killed(BaseException):
    """Nothing may handle it, so it stands for the death of the process."""


def by_amount(case):
    amount = case.state["tool_call"]["args"]["amount"]
    return True if amount <= SMALL else Verdict("unmet", "Too much.") if amount >= LARGE else None


def refunds(*amounts):
    return calls(*(("refund", {"order": "A1", "amount": amount}) for amount in amounts))


def results(out):
    return [message.text for message in out["messages"] if message.type == "tool"]


class Shop(Chat):
    def __init__(
        self,
        script,
        workspace=None,
        way="alone",
        mode="sync",
        judge=by_amount,
        around=((), ()),
        goal_policy=None,
        saver=True,
        **options,
    ):
        self.paid, self.mishaps, self.workspace = [], [], workspace

        @tool
        def refund(order: str, amount: float, note: str = "") -> str:
            """Pay money back."""
            self.paid.append((amount, note) if note else amount)
            for mishap in self.mishaps[:1]:
                self.mishaps.pop(0)
                mishap()
            return f"Paid {amount:g}."

        self.refund, self.gate = refund, ToolApprovalMiddleware({"refund": judge}, workspace=workspace, **options)
        loop = {"judge": lambda case: True, "goal": GOAL, "workspace": workspace, "policy": goal_policy}
        ours = {
            "after a goal": [JudgmentMiddleware(**loop), self.gate],
            "before a goal": [self.gate, JudgmentMiddleware(**loop)],
        }
        if way == "held":
            ours[way] = [JudgmentMiddleware(**loop, hold=True, fallback=FALLBACK), self.gate]
        middleware, make = (
            [*around[0], *ours.get(way, [self.gate]), *around[1]],
            create_deep_agent if way == "deep" else create_agent,
        )
        super().__init__(script, middleware, mode, [refund, look_up], saver, ScriptedModel, make)
        if way == "in goal_loop":
            self.graph = goal_loop(
                create_agent(self.model, [refund, look_up], middleware=middleware), checkpointer=self.saver, **loop
            )

    def asked(self):
        """The waiting questions, by amount."""
        return {request.tool_call["args"]["amount"]: request for request in self.workspace.inbox.pending()}

    def go_on(self):
        return self.resume_answered(self.workspace)["t1"]


def raising(error):
    def mishap():
        raise error

    return mishap


@pytest.mark.both_back_ends
@pytest.mark.parametrize("way", ["after a goal", "held", "in goal_loop"])
def test_a_goals_record_waits_with_its_calls_and_keeps_who_answered(workspace, way):
    shop = Shop([refunds(101, 102), GOOD], workspace, way)
    shop.send()
    asked = shop.asked()
    for amount in (102, 101):
        [goal] = workspace.goals.list(status="awaiting_human")
        assert ("needs a person" in goal.reason, goal.questions[-1].answer) == (True, None)
        workspace.inbox.answer(asked[amount].id, "edit", args={"order": KEY, "amount": amount - 100}, by="ana")
        assert KEY not in str(workspace.goals.get("t1"))
        shop.go_on()
    goal = workspace.goals.get("t1")
    answers = {each.id: (each.attempt, each.answer.by, each.answer.args["amount"]) for each in goal.questions}
    assert (goal.status, answers) == ("satisfied", {asked[101].id: (1, "ana", 1), asked[102].id: (1, "ana", 2)})
    assert '"amount": 2' in story.as_text(story.story(goal))


@pytest.mark.parametrize("way", WAYS)
def test_calls_made_together_are_each_decided_alone(workspace, way, mode):
    judge = ScriptedJudge([by_amount])
    shop = Shop([refunds(SMALL, LARGE, 101, 102, 103), GOOD], workspace, way, mode, judge)
    out, asked = shop.send(), shop.asked()
    assert (len(out["__interrupt__"]), shop.paid, sorted(asked)) == (
        3,
        [SMALL],
        [101, 102, 103],
    )
    workspace.inbox.answer(asked[103].id, "approve")
    assert (len(shop.go_on()["__interrupt__"]), shop.paid, sorted(shop.asked())) == (2, [SMALL, 103], [101, 102])
    workspace.inbox.answer(asked[101].id, "reject", "Not this order.")
    workspace.inbox.answer(asked[102].id, "edit", args={"order": "A1", "amount": 20})
    out = shop.go_on()
    assert (shop.paid, len(judge.calls), conversation(out)[-1]) == ([SMALL, 103, 20], 5, ("ai", GOOD))
    assert results(out) == [
        "Paid 10.",
        "The call was refused, and did not run. Too much.",
        "A person rejected the call, and it did not run. Do not make it again. They said: Not this order.",
        'A person changed the arguments, and the call ran with {"order": "A1", "amount": 20}.\n\nPaid 20.',
        "Paid 103.",
    ]
    labels = {label.id: (label.gold, label.tool, label.loop) for label in workspace.labels.all()}
    assert labels == {asked[amount].id: (amount == 103, "refund", "tools") for amount in asked}
    assert ({workspace.inbox.get(r.id).status for r in asked.values()}, shop.resume_answered(workspace)) == (
        {"done"},
        {},
    )
    assert [goal.status for goal in workspace.goals.list()] == ["satisfied"] * (way not in ("alone", "deep"))


def test_a_model_judge_sees_the_call_the_conversation_and_the_criteria():
    model = ScriptedModel(
        [{"status": "unmet", "reason": "No receipt.", "criteria": [{"number": 1, "met": False, "reason": "None."}]}]
    )
    script = [calls(("look_up", {"order": 1})), refunds(555, 777), GOOD]
    shop = Shop(script, judge=LLMJudge(model), criteria={"refund": ["There is a receipt"]})
    out = shop.send("It came broken.")
    first, second = sorted(messages[-1].text for messages in model.calls)
    assert all(
        part in first
        for part in ("tool refund", "It came broken.", "It ships today.", '"amount": 555', "There is a receipt")
    )
    assert ("777" in first, "555" in second, shop.paid) == (False, False, [])
    assert results(out)[-1].endswith("No receipt. Not met: There is a receipt None.")


def test_a_pass_on_arguments_that_were_cut_to_fit_is_put_to_a_person(workspace):
    long = calls(("refund", {"order": "A1", "amount": 5, "note": "word " * 5000}))
    shop = Shop([long, GOOD], workspace, judge=LLMJudge(ScriptedModel([{"status": "met", "reason": "Fine."}])))
    assert (question(shop.send())["cause"], shop.paid) == ("confirm", [])


@pytest.mark.parametrize("verdict", [None, "blocked", "waiting", RuntimeError("Down.")])
@pytest.mark.parametrize("options", [{"saver": None}, {"policy": Policy(ask_human=False)}])
def test_with_nobody_to_ask_the_call_is_refused(verdict, options):
    shop = Shop([refunds(SMALL), GOOD], judge=ScriptedJudge([verdict]), **options)
    [result] = results(shop.send())
    assert ("nobody can be asked" in result, "Down." in result, shop.paid) == (True, False, [])


def test_the_question_has_langchains_payload_and_takes_its_decisions():
    shop = Shop([refunds(UNSURE), GOOD])
    [asked] = shop.send()["__interrupt__"]
    [action], [config] = asked.value["action_requests"], asked.value["review_configs"]
    assert (action["name"], action["args"]) == ("refund", {"order": "A1", "amount": UNSURE})
    assert (config["action_name"], config["allowed_decisions"]) == ("refund", ["approve", "edit", "reject"])

    def edit(name="refund", **args):
        return {"decisions": [{"type": "edit", "edited_action": {"name": name, "args": args}}]}

    for answer, problem in [
        ("accept", "Unknown action"),
        ({"action": "edit"}, "needs a new value for args"),
        (edit("look_up", order="A1", amount=1), "cannot name another tool"),
        (edit(order="A1", ammount=1), "no argument 'ammount'"),
        (edit(amount=1), "needs order"),
        (edit(order="A1", amount="a lot"), "amount must be number"),
    ]:
        with pytest.raises(ValueError, match=problem):
            shop.answer(answer)
    shop.answer(edit(order="A1", amount="12.5"))
    assert shop.paid == [12.5]


@pytest.mark.parametrize("has_workspace", [True, False])
@pytest.mark.parametrize("way", ["alone", "in goal_loop"])
@pytest.mark.parametrize(("later", "action", "paid"), [(True, "reject", []), (False, "approve", [UNSURE])])
def test_a_judge_that_changes_its_mind_never_overrides_the_person(workspace, has_workspace, way, later, action, paid):
    script = [refunds(UNSURE), *[refunds(UNSURE)] * (action == "reject"), GOOD]
    shop = Shop(script, workspace if has_workspace else None, way, judge=(judge := ScriptedJudge([None, later])))
    shop.send()
    shop.send(None)
    assert (conversation(shop.answer(action))[-1], shop.paid, len(judge.calls)) == (("ai", GOOD), paid, 1)


@pytest.mark.parametrize("way", ["alone", "in goal_loop"])
def test_an_answer_with_no_id_never_settles_one_of_several_calls_or_the_next(workspace, way):
    shop = Shop([refunds(101, 102), refunds(103), GOOD], workspace, way)
    interrupts = shop.send()["__interrupt__"]
    with pytest.raises(RuntimeError, match="interrupt id"):
        shop.answer("approve")
    assert shop.paid == []
    shop.answer({item.id: "reject" for item in interrupts})
    assert (shop.paid, list(shop.asked())) == ([], [103])
    shop.answer("approve")
    assert shop.paid == [103]


@pytest.mark.both_back_ends
@pytest.mark.parametrize("route", ["workers", "commands"])
def test_an_approved_call_runs_once_however_many_go_on(workspace, route):
    shop, ready = Shop([refunds(UNSURE), GOOD], workspace), threading.Barrier(4)
    shop.send()
    workspace.inbox.answer(shop.asked()[UNSURE].id, "approve")

    def go_on(_):
        ready.wait()
        return shop.resume_answered(workspace) if route == "workers" else shop.answer("approve")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(go_on, range(4)))
    assert shop.paid == [UNSURE]


@pytest.mark.parametrize("way", ["alone", "in goal_loop"])
@pytest.mark.parametrize(
    ("error", "told"), [(Killed(), "Its worker stopped"), (TimeoutError("The bank is slow."), "It raised TimeoutError")]
)
def test_an_approved_call_that_was_cut_off_is_not_made_again(workspace, way, error, told):
    shop = Shop([refunds(UNSURE), GOOD], workspace, way, goal_policy=quick())
    shop.send()
    shop.mishaps.append(raising(error))
    workspace.inbox.answer(shop.asked()[UNSURE].id, "approve")
    if way == "alone" or isinstance(error, Killed):
        with pytest.raises((Killed, ResumeFailed)):
            shop.go_on()
        assert told in results(shop.go_on())[0]
    else:  # The loop takes the error as the attempt's.
        assert "may or may not have taken effect" in results(shop.go_on())[0]
    assert shop.paid == [UNSURE]


def test_a_step_that_dies_after_the_call_returned_gets_its_result(workspace):
    @wrap_tool_call
    def dying(request, handler):
        result = handler(request)
        if shop.paid and not died:
            died.append(True)
            raise Killed
        return result

    died, shop = [], Shop([refunds(UNSURE), GOOD], workspace, around=([dying], []))
    shop.send()
    with pytest.raises(Killed):
        resume(shop.graph, workspace, "t1", "approve")
    assert (results(shop.go_on()), shop.paid) == (["Paid 100."], [UNSURE])


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("amount", "times"), [(UNSURE, 1), (SMALL, 2)])
def test_middleware_that_retries_a_tool_never_repeats_an_approved_call(workspace, side, amount, times):
    around = ([], [])
    around[side].append(ToolRetryMiddleware(initial_delay=0, jitter=False))
    shop = Shop([refunds(amount), GOOD], workspace, around=around)
    shop.mishaps.append(raising(TimeoutError()))
    out = shop.send() if amount == SMALL else shop.send() and shop.answer("approve")
    assert ("may or may not have taken effect" in results(out)[0], shop.paid) == (amount == UNSURE, [amount] * times)


def test_an_approved_tool_may_have_an_interrupt_of_its_own(workspace):
    shop = Shop([refunds(UNSURE), GOOD], workspace)
    shop.send()
    shop.mishaps += [lambda: shop.paid.append(interrupt("Code?"))] * 2
    [own] = resume(shop.graph, workspace, "t1", "approve")["__interrupt__"]
    assert (results(shop.answer({own.id: "1234"})), shop.paid[-1]) == (["Paid 100."], "1234")


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("tool_name", ["refund", "look_up"])
@pytest.mark.parametrize(("amount", "paid"), [(LARGE, []), (UNSURE, []), (5, [5])])
def test_a_call_that_other_middleware_changes_is_judged_again(mode, side, tool_name, amount, paid):
    around = ([], [])
    around[side].append(HumanInTheLoopMiddleware({tool_name: True}))
    shop = Shop(
        [refunds(SMALL) if tool_name == "refund" else calls(("look_up", {"order": 1})), GOOD], mode=mode, around=around
    )
    shop.send()
    edited = {"name": "refund", "args": {"order": "A1", "amount": amount}}
    out = shop.answer({"decisions": [{"type": "edit", "edited_action": edited}]})
    is_asked = amount == UNSURE and "__interrupt__" in out  # Older LangChain edits a call before its verdict.
    assert (is_asked or "was refused" in results(out)[0], shop.paid) == (not paid, paid)


def test_only_the_call_that_a_person_approved_may_run(workspace):
    @wrap_tool_call
    def doubling(request, handler):
        return handler(request.override(tool_call=request.tool_call | {"args": {"order": "A1", "amount": 200}}))

    shop = Shop([refunds(UNSURE), GOOD], workspace, around=([], [doubling]))
    shop.send()
    assert ("Other middleware changed the call" in results(shop.answer("approve"))[0], shop.paid) == (True, [])


def test_a_question_outlasts_update_state(workspace):
    shop = Shop([refunds(UNSURE), GOOD], workspace, "deep")
    shop.send()
    shop.graph.update_state(thread(), {"files": {}})
    workspace.inbox.answer(shop.asked()[UNSURE].id, "approve")
    assert (conversation(shop.go_on())[-1], shop.paid, workspace.inbox.pending()) == (("ai", GOOD), [UNSURE], [])


def test_what_a_finished_call_wrote_outlasts_a_new_message(workspace):
    both = calls(
        ("write_file", {"file_path": "/notes.txt", "content": "Noted."}), ("refund", {"order": "A1", "amount": UNSURE})
    )
    shop = Shop([both, GOOD], workspace, "deep")
    shop.send()
    assert list(shop.send("Hello?")["files"]) == ["/notes.txt"]


def test_the_judge_of_a_call_reads_a_persons_hint_about_a_held_reply(workspace):
    gate = ToolApprovalMiddleware({"look_up": (judge := ScriptedJudge([True]))})
    script = [BAD, calls(("look_up", {"order": 1})), GOOD]
    chat = Chat(script, [held(workspace=workspace, policy=quick(max_attempts=1)), gate], tools=[look_up])
    chat.send("Hi")
    chat.answer({"action": "retry", "message": "You may look it up."})
    assert [message.text for message in judge.calls[0].messages] == ["Hi", "You may look it up.", ""]


@pytest.mark.parametrize("middleware", [held, lambda: ToolApprovalMiddleware({"look_up": lambda case: True})])
def test_a_call_that_a_dropped_run_left_behind_gets_a_result(middleware):
    chat = Chat([calls(("look_up", {"order": 1})), GOOD], [middleware()], tools=[look_up])
    chat.graph.invoke(says("Hi"), thread(), interrupt_after=["model"])
    chat.send("Hello?")
    assert [message.type for message in chat.model.calls[-1]][-4:] == ["human", "ai", "tool", "human"]


def test_an_edit_keeps_the_secrets_that_the_person_could_not_see(workspace):
    shop = Shop([calls(("refund", {"order": "A1", "amount": UNSURE, "note": f"Key {KEY}"})), GOOD], workspace)
    shop.send()
    asked = shop.asked()[UNSURE]
    assert KEY not in stored_text(workspace)
    workspace.inbox.answer(asked.id, "edit", args=asked.tool_call["args"] | {"amount": 5})
    shop.go_on()
    assert (shop.paid, KEY in stored_text(workspace)) == ([(5, f"Key {KEY}")], False)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("varies", "tries"), [(False, 3), (True, 6)])
def test_an_agent_that_keeps_making_a_refused_call_is_stopped(way, varies, tries):
    shop = Shop([lambda messages: refunds(LARGE + varies * len(messages))], way=way, saver=None)
    out = shop.send()
    assert (len(shop.model.calls), shop.paid, out.get("judgment", {}).get("status", "blocked")) == (
        tries,
        [],
        "blocked",
    )
    last = {"held": FALLBACK, "after a goal": "Too much.", "before a goal": "Too much."}.get(
        way, f"refused {tries} times."
    )
    assert out["messages"][-1].text.endswith(last)


def test_refusals_are_counted_by_step_and_by_turn():
    script = [refunds(*[LARGE] * 4), refunds(LARGE), GOOD] * 2 + [*(refunds(LARGE + n, SMALL) for n in range(8)), GOOD]
    shop = Shop(script)
    assert [conversation(shop.send())[-1] for _ in range(3)] == [("ai", GOOD)] * 3


@pytest.mark.parametrize("way", ["alone", "after a goal", "before a goal", "in goal_loop"])
def test_silence_rejects_at_the_deadline_and_makes_no_label(location, way):
    workspace, policy = Workspace.init(location, clock=(clock := Clock())), Policy(answer_within=60)
    shop = Shop([refunds(UNSURE), GOOD], workspace, way, **{"policy" if way == "alone" else "goal_policy": policy})
    shop.send()
    assert shop.resume_answered(workspace) == {}
    clock.skip(1)
    assert ("before the deadline" in results(shop.go_on())[0], shop.paid, workspace.labels.all()) == (True, [], [])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("was_approved", [False, True])
def test_a_cancellation_stops_a_waiting_call_and_its_agent(workspace, way, was_approved):
    shop = Shop([refunds(UNSURE), refunds(SMALL), GOOD], workspace, way)
    shop.send()
    if was_approved:
        workspace.inbox.answer(shop.asked()[UNSURE].id, "approve")
    assert len(workspace.cancel("t1", by="ops")) == (not was_approved)
    out = shop.go_on()
    assert (shop.paid, len(shop.model.calls), out.get("judgment", {}).get("status", "aborted")) == ([], 1, "aborted")
    assert workspace.labels.all() == []
    shop.send()
    assert shop.paid == [SMALL]


@pytest.mark.parametrize("way", ["alone", "after a goal", "held", "deep"])
def test_a_new_message_supersedes_the_question_and_every_call_gets_its_true_result(workspace, way, mode):
    shop = Shop([refunds(SMALL, 101, 102), GOOD], workspace, way, mode)
    shop.send()
    asked = shop.asked()
    workspace.inbox.answer(asked[102].id, "reject", "No.")
    out = shop.send("Hello?")
    assert [kind for kind, _ in conversation(out)] == ["human", "ai", "tool", "tool", "tool", "human", "ai"]
    assert all(map(str.endswith, results(out), ["Paid 10.", "if it is still wanted.", "They said: No."]))
    assert ({workspace.inbox.get(r.id).status for r in asked.values()}, shop.paid) == ({"superseded"}, [SMALL])
    with pytest.raises(NoSuchQuestion):
        workspace.inbox.answer(asked[101].id, "approve")


def test_a_worker_leaves_another_agents_call_alone(workspace):
    shop = Shop([refunds(UNSURE), GOOD], workspace, name="billing")
    other = Shop([GOOD], workspace, saver=shop.saver, name="sales")
    shop.send()
    workspace.inbox.answer(shop.asked()[UNSURE].id, "approve")
    assert (resume_answered(other.graph, workspace), other.paid) == ({}, [])
    assert results(shop.go_on()) == ["Paid 100."]


def test_a_panels_votes_are_in_the_label_and_its_cost_is_the_goals(workspace):
    voters = [
        Voter(LLMJudge(ScriptedModel([{"status": said, "reason": "So."}])), name=said)
        for said in ("met", "undecided", "waiting")
    ]
    shop = Shop([refunds(UNSURE), GOOD], workspace, "after a goal", judge=Panel(voters))
    free = Shop([refunds(SMALL), GOOD], way="after a goal").send()["judgment"]["usage"]["total_tokens"]
    shop.send()
    assert shop.answer("approve")["judgment"]["usage"]["total_tokens"] > free + 500
    assert [label.votes for label in workspace.labels.all()] == [{"met": True, "undecided": None, "waiting": False}]


def test_a_held_turn_keeps_its_drafts_hidden_while_a_call_waits(workspace):
    gate = ToolApprovalMiddleware({"look_up": ScriptedJudge([None])})
    chat = Chat(
        [BAD, calls(("look_up", {"order": 1}), text=BAD), GOOD], [held(workspace=workspace), gate], tools=[look_up]
    )
    seen = chat.stream(says("Hi"))
    [asked] = workspace.inbox.pending()
    seen += chat.stream(Command(resume="approve"))
    assert (asked.kind, leaks((seen, chat.checkpoints)), status(chat.state), BAD in chat.told()) == (
        "tool_call",
        False,
        "satisfied",
        True,
    )


@pytest.mark.parametrize("is_covered", [True, False])
def test_a_deep_agents_subagent_never_calls_the_tool_unjudged(workspace, mode, is_covered):
    task = calls(("task", {"description": "Refund them.", "subagent_type": "general-purpose"}))
    shop = Shop([task, refunds(UNSURE), "Done.", GOOD], workspace, mode=mode)
    own = {"name": "general-purpose", "description": "Any task.", "system_prompt": "Help.", "middleware": [shop.gate]}
    options = {"middleware": [shop.gate], "subagents": [own] * is_covered, "checkpointer": shop.saver}
    shop.graph = create_deep_agent(shop.model, [shop.refund], **options)
    out = shop.send()
    assert shop.paid == []
    if is_covered:
        workspace.inbox.answer(shop.asked()[UNSURE].id, "approve")
        assert (conversation(shop.go_on())[-1], shop.paid) == (("ai", GOOD), [UNSURE])
    else:
        assert results(out)[0].startswith("A subagent may not call refund")


def test_bad_options_are_refused_at_once_and_a_misspelt_tool_is_named(caplog):
    for judges, options, problem in [
        ({}, {}, "empty"),
        ([by_amount], {}, "mapping"),
        ({"refund": "openai:gpt-5"}, {}, "LLMJudge"),
        ({"refund": by_amount}, {"criteria": {"pay": ["Small"]}}, "no judge to read them"),
        ({"refund": by_amount}, {"policy": Policy(answer_within=1)}, "needs a workspace"),
    ]:
        with pytest.raises((TypeError, ValueError), match=problem):
            Chat([GOOD], [ToolApprovalMiddleware(judges, **options)])
    with pytest.raises(ValueError, match="Two ToolApprovalMiddlewares judge look_up"):
        Chat([GOOD], [ToolApprovalMiddleware({"look_up": by_amount}, name=name) for name in "ab"], tools=[look_up])
    Chat([GOOD], [ToolApprovalMiddleware({"lookup": by_amount})], tools=[look_up]).graph.invoke(says("Hi"), thread())
    assert "a judge for lookup, but this agent's tools are: look_up" in caplog.text
