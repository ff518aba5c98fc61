"""Real agents do the same alone, in `goal_loop` and under the middleware. Only the models are scripted.

Each makes three attempts, with a question and a new process's graph before the last. Alone, it is sent the loop's
own messages as three turns of a thread.
"""

import operator
import re
from dataclasses import dataclass, field
from typing import Annotated

import langchain.agents.middleware as builtin
import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, AnyMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command
from pydantic import BaseModel
from typing_extensions import TypedDict

from judgment_graph import Policy, goal_loop
from judgment_graph.llm.messages import origin_of
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedJudge, ScriptedModel, tool_call
from tests.ways import call, create_deep_agent, thread

pytestmark = pytest.mark.filterwarnings("ignore:.*is in beta")
GOAL = "Pay invoice 7 for ann@example.com."
NOT_COMPARED = re.compile(r"call_\w+|\s*<standing_instructions>.*|Messages to summarize.*", re.S)


class Receipt(BaseModel):
    total: int


@dataclass
class World:
    """One run's models and tools, and all that they were asked."""

    folder: str
    models: list = field(default_factory=list)
    effects: list = field(default_factory=list)

    def model(self, *script):
        self.models.append(ScriptedModel(list(script)))
        return self.models[-1]

    def worker(self, tool="pay", **arguments):
        """Calls a tool and then reports, in each of three attempts."""
        calls = [tool_call(tool, **(arguments or {"amount": n})) for n in (1, 2, 3)]
        return self.model(*(step for n, step in enumerate(calls) for step in (step, f"Done {n}.")))

    def tools(self, failures=0):
        def pay(amount: int) -> str:
            """Pay an invoice."""
            self.effects.append(amount)
            if len(self.effects) <= failures:
                raise ConnectionError("the bank is down")
            return f"Paid {amount} to bob@example.com. " * 20

        return [pay]

    def agent(self, *middleware, model=None, failures=0, **options):
        model = model or self.worker()
        return lambda ours, **more: create_agent(
            model, self.tools(failures), middleware=[*ours, *middleware], **options, **more
        )


def classifier(**answers):
    decisions = pytest.importorskip("langchain_core.decisions")

    class Scripted(decisions.BaseDecisionModel):
        _provider = property(lambda self: "scripted")

        def _classify(self, state, questions):
            return decisions.ClassifierResponse(model="scripted", answers=answers)

    return Scripted(model="scripted")


def routed(w, kind):
    choices = {"small": builtin.ModelChoice(w.worker(), "Easy work")}
    answer = {"type": "choice", "choice": "small", "probabilities": {"small": 1.0}, "confidence": 1.0}
    router = kind(choices=choices, instructions="Choose.", classifier=classifier(model_route=answer))
    return w.agent(router, model=w.model("Never asked."))


def selected(w, kind):
    selector = w.model(tool_call("ToolSelectionResponse", tools=["pay"]))
    return w.agent(kind(model=selector))


def deep(w):
    write = [tool_call("write_file", file_path=f"/part{n}.md", content=f"Part {n}") for n in range(3)]
    helper = w.model(*(step for n in range(3) for step in (write[n], "Written.")))
    delegate = tool_call("task", description="Write a part.", subagent_type="writer")
    lead = w.model(*(step for _ in range(3) for step in (delegate, tool_call("ls", path="/"), "Done.")))
    writer = {"name": "writer", "description": "Writes.", "system_prompt": "Write.", "model": helper}
    return lambda ours, **more: create_deep_agent(lead, subagents=[writer], middleware=ours, **more)


TODOS = [{"content": "Pay", "status": "pending"}]
BUILT_IN = {
    "AutoModeMiddleware": lambda w, kind: w.agent(
        kind(tools=["pay"], classifier=classifier(is_risky={"type": "noul", "noul": 0.9}))
    ),
    "ContextEditingMiddleware": lambda w, kind: w.agent(kind(edits=[builtin.ClearToolUsesEdit(trigger=50, keep=1)])),
    "FilesystemFileSearchMiddleware": lambda w, kind: w.agent(
        kind(root_path=w.folder), model=w.worker("glob_search", pattern="*.txt")
    ),
    "HumanInTheLoopMiddleware": lambda w, kind: w.agent(kind({"pay": True})),
    "LLMToolEmulator": lambda w, kind: w.agent(kind(model=w.model("Pretended."))),
    "LLMToolSelectorMiddleware": selected,
    "ModelCallLimitMiddleware": lambda w, kind: w.agent(kind(thread_limit=3)),
    "ModelFallbackMiddleware": lambda w, kind: w.agent(kind(w.worker()), model=w.model(ConnectionError("down"))),
    "ModelRefusalMiddleware": lambda w, kind: w.agent(kind()),
    "ModelRetryMiddleware": lambda w, kind: w.agent(
        kind(initial_delay=0), model=w.model("One.", ConnectionError("down"), "Two.", "Three.")
    ),
    "ModelRouterMiddleware": routed,
    "PIIMiddleware": lambda w, kind: w.agent(kind("email", apply_to_tool_results=True)),
    "ProviderToolSearchMiddleware": lambda w, kind: w.agent(kind()),
    "ShellToolMiddleware": lambda w, kind: w.agent(kind(w.folder), model=w.worker("shell", command="cat a.txt")),
    "SummarizationMiddleware": lambda w, kind: w.agent(
        kind(w.model("So far, so good."), trigger=("messages", 7), keep=("messages", 2))
    ),
    "TodoListMiddleware": lambda w, kind: w.agent(kind(), model=w.worker("write_todos", todos=TODOS)),
    "ToolCallLimitMiddleware": lambda w, kind: w.agent(kind(thread_limit=1)),
    "ToolErrorMiddleware": lambda w, kind: w.agent(kind(lambda error, request: "It failed."), failures=2),
    "ToolRetryMiddleware": lambda w, kind: w.agent(kind(initial_delay=0), failures=1),
    "ToolSearchMiddleware": lambda w, kind: w.agent(
        kind(searchable_tools=["pay"]),
        model=w.model(tool_call("tool_search", query="pay"), "Found.", tool_call("pay", amount=1), "Paid."),
    ),
}
OTHERS = {
    "system prompt": lambda w: w.agent(system_prompt="Be brief."),
    "structured response": lambda w: w.agent(
        model=w.model(*(tool_call("Receipt", total=n) for n in range(3))), response_format=ToolStrategy(Receipt)
    ),
    "deep agent": deep,
}


def maker(name, folder):
    world = World(str(folder))
    if name in OTHERS:
        return world, OTHERS[name](world)
    if not hasattr(builtin, name):
        pytest.skip(f"this LangChain has no {name}")
    return world, BUILT_IN[name](world, getattr(builtin, name))


def plain(messages):
    """What a provider would see, less ids, and less the goal that the loop restates after a summary."""
    return [
        (m.type, NOT_COMPARED.sub("", m.text), [c["args"] for c in getattr(m, "tool_calls", [])])
        for m in messages
        if not m.text.startswith("Work towards this goal")
    ]


def seen(world, out):
    files = {path: file["content"] for path, file in out.get("files", {}).items()}
    kept = {key: out.get(key) for key in ("structured_response", "todos")}
    calls = [[plain(messages) for messages in model.calls] for model in world.models]
    return {"calls": calls, "effects": world.effects, "messages": plain(out["messages"]), "files": files, **kept}


def turn(mode, graph, input):
    out = call(mode, graph, "invoke", input, thread(), durability="sync")
    while out.get("__interrupt__") and "question" not in out["__interrupt__"][0].value:
        approval = Command(resume={"decisions": [{"type": "approve"}]})
        out = call(mode, graph, "invoke", approval, thread(), durability="sync")
    return out


def in_loop(way, mode, make):
    """The loop's output, and the messages with which it began each attempt."""
    saver, judge = InMemorySaver(), ScriptedJudge([False, "blocked", True])
    options = {"judge": judge, "policy": Policy(stall_after=None)}

    def graph():
        if way == "middleware":
            return make([JudgmentMiddleware(**options)], checkpointer=saver)
        return goal_loop(make([]), checkpointer=saver, **options)

    turn(mode, graph(), {"goal": GOAL})
    out = turn(mode, graph(), Command(resume={"action": "retry"}))
    assert (out["judgment"]["status"], out["judgment"]["attempts"]) == ("satisfied", 3)
    states = reversed(list(graph().get_state_history(thread())))
    ours = {m.id: m for state in states for m in state.values.get("messages", []) if origin_of(m)}
    return out, list(ours.values())


def test_every_built_in_middleware_is_compared():
    kinds = {name: getattr(builtin, name) for name in builtin.__all__}
    names = {
        name for name, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, builtin.AgentMiddleware)
    }
    assert names - {"AgentMiddleware"} <= BUILT_IN.keys()


@pytest.mark.parametrize("way", ["goal_loop", "middleware"])
@pytest.mark.parametrize("name", [*BUILT_IN, *OTHERS])
def test_an_agent_does_what_it_does_alone(name, way, mode, tmp_path):
    (tmp_path / "a.txt").write_text("A line.\n")
    world, make = maker(name, tmp_path)
    out, openings = in_loop(way, mode, make)

    alone, make = maker(name, tmp_path)
    agent = make([], checkpointer=InMemorySaver())
    *_, expected = [
        turn(mode, agent, {"messages": [("user", text)]}) for text in (GOAL, *(m.text for m in openings[1:]))
    ]
    assert seen(world, out) == seen(alone, expected)


class Pipeline(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_messages]
    source: str
    rows: Annotated[list[int], operator.add]
    runs: Annotated[int, operator.add]
    batches: Annotated[list[list[int]], lambda old, batch: [*old, batch]]
    seen: dict[str, int]


class Scratch(Pipeline):
    cursor: int


def pipeline(**options):
    def load(state: Scratch):
        cursor, counts = state.get("cursor", 0) + 1, state.get("seen", {})
        counts[state["source"]] = cursor  # In place.
        return {"rows": [cursor], "runs": 1, "batches": [cursor], "seen": counts, "cursor": cursor}

    graph = StateGraph(Scratch, input_schema=Pipeline, output_schema=Pipeline).add_node(load).add_edge(START, "load")
    return (
        graph.add_node("say", lambda state: {"messages": [AIMessage("Loaded.")]})
        .add_edge("load", "say")
        .compile(**options)
    )


def test_a_graph_with_typed_state_does_what_it_does_alone(mode):
    saver, judge, start = InMemorySaver(), ScriptedJudge([False, "blocked", True]), {"source": "shop", "rows": [0]}
    for input in ({"goal": "Load", **start}, Command(resume={"action": "retry"})):
        out = turn(mode, goal_loop(pipeline(), judge=judge, checkpointer=saver, state_schema=Pipeline), input)

    alone = pipeline(checkpointer=InMemorySaver())
    *_, expected = [turn(mode, alone, input) for input in (start, {"source": "shop"}, {"source": "shop"})]
    del expected["messages"]
    assert expected == {
        "source": "shop",
        "rows": [0, 1, 2, 3],
        "runs": 3,
        "batches": [[1], [2], [3]],
        "seen": {"shop": 3},
    }
    assert {key: out[key] for key in expected} == expected
    assert "cursor" not in out
    assert [case.state["rows"] for case in judge.calls] == [[0, 1], [0, 1, 2], [0, 1, 2, 3]]


def stored_bytes(saver):
    blobs = sum(len(value) for _, value in saver.blobs.values())
    writes = sum(len(write[2][1]) for task in saver.writes.values() for write in task.values())
    return blobs + writes


def many_files(attempts):
    steps = [tool_call("write_file", file_path=f"/{n}.md", content="x" * 2000) for n in range(attempts)]
    return create_deep_agent(ScriptedModel([reply for step in steps for reply in (step, "Done.")]))


def many_fingerprints(attempts):
    return create_agent(
        ScriptedModel(["Done."]), middleware=[builtin.PIIMiddleware(kind) for kind in ("email", "ip", "url")]
    )


@pytest.mark.parametrize("agent", [many_files, many_fingerprints])
def test_checkpoints_grow_linearly_as_the_agents_state_grows(agent):
    def size(attempts):
        saver, policy = InMemorySaver(), Policy(max_attempts=attempts, stall_after=None, ask_human=False)
        turn(
            "sync",
            goal_loop(agent(attempts), judge=lambda case: False, policy=policy, checkpointer=saver),
            {"goal": "Go"},
        )
        return stored_bytes(saver)

    small, medium, large = size(10), size(20), size(30)
    assert large - medium < 1.1 * (medium - small)
