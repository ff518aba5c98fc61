"""One loop serves two tenants. Each thread is resumed as its own tenant, both at once. The model is scripted."""

from dataclasses import dataclass

from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Check, Policy, Workspace, goal_loop, resume_answered
from judgment_graph.testing import ScriptedModel, tool_call


@dataclass
class Tenant:
    domain: str
    """It chooses the tenant's lessons, and ties a thread to its tenant."""
    account: str


TENANTS = {"north": Tenant("north", "acct-001"), "south": Tenant("south", "acct-002")}
refunds = []


def refund(runtime: ToolRuntime[Tenant]) -> str:
    """Refund the order from this tenant's account."""
    refunds.append((runtime.context.domain, runtime.context.account))
    return "Refunded."


def script(messages):
    if messages[-1].type == "tool":
        return "The order is refunded."
    return tool_call("refund") if "approved" in messages[-1].text else "A manager must allow this refund."


workspace = Workspace.init(".judgment", domains=list(TENANTS))
loop = goal_loop(
    create_agent(ScriptedModel([script]), [refund], context_schema=Tenant),
    checks=[Check("refunded", lambda case: any(m.type == "tool" and m.text == "Refunded." for m in case.messages))],
    policy=Policy(max_attempts=1),
    workspace=workspace,
    checkpointer=InMemorySaver(),
    name="refunds",
)
for name, tenant in TENANTS.items():
    config = {"configurable": {"thread_id": f"{name}-order-7"}}
    loop.invoke({"goal": "Refund order 7"}, config, context=tenant, durability="sync")

for request in workspace.inbox.pending():
    workspace.inbox.answer(request.id, "retry", message="This refund is approved.", remember=False)

states = resume_answered(loop, workspace, context_for=lambda request: TENANTS[request.domain], max_concurrency=2)
for thread_id, state in sorted(states.items()):
    print(f"{thread_id}: {state['judgment']['status']}")
print(sorted(refunds))
