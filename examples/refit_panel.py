"""A panel splits, asks a person, and is refitted from the answers. Needs the extra `calibrate`.

Everything that would be a model or a person is simulated: three judges that are right with a set
chance, and a person who knows the truth.
"""

import random
from collections import Counter

from langgraph.checkpoint.memory import InMemorySaver

from judgment_graph import Panel, Policy, Voter, Workspace, goal_loop, resume_answered

world = random.Random(0)


def agent(state):
    return {"messages": [("ai", f"Draft {world.getrandbits(32)}: {world.choice(['good', 'flawed'])}")]}


def simulated_judge(name, accuracy):
    def judge(case):
        draft = case.messages[-1].text
        luck = random.Random(name + draft)
        return None if luck.random() < 0.1 else draft.endswith("good") == (luck.random() < accuracy)

    return judge


judges = {name: simulated_judge(name, chance) for name, chance in (("careful", 0.97), ("hasty", 0.6), ("sleepy", 0.5))}
workspace = Workspace.init(".judgment")


def run_goals(panel, policy, count, name):
    loop = goal_loop(agent, judge=panel, policy=policy, workspace=workspace, checkpointer=InMemorySaver(), name=name)
    seen = Counter()
    for number in range(count):
        thread_id = f"{name}-{number}"
        out = loop.invoke({"goal": "Write a good draft"}, {"configurable": {"thread_id": thread_id}}, durability="sync")
        while out["judgment"]["status"] == "awaiting_human":
            request = workspace.inbox.get(out["judgment"]["question"]["id"])
            seen["audits" if request.cause == "audit" else "questions"] += 1
            workspace.inbox.answer(request.id, "accept" if request.last_reply.endswith("good") else "retry")
            out = resume_answered(loop, workspace)[thread_id]
        seen["false successes"] += out["messages"][-1].text.endswith("flawed")
    print(f"{name}: {count} goals, {dict(seen)}")
    return seen


# While collecting labels, hear every judge, and audit some confident verdicts too.
equal = Panel([Voter(judge, name=name) for name, judge in judges.items()], strategy="all")
before = run_goals(equal, Policy(audit_rate=0.2, stall_after=None), 100, "equal")

labels = workspace.labels.all(loop="equal")
fitted = Panel.fit(judges, [(label.votes, label.gold) for label in labels], groups=[label.group for label in labels])
fitted.save("panel.json")
print(f"Fitted on {len(labels)} answers: {fitted.weights}")

after = run_goals(Panel.load("panel.json", judges), Policy(stall_after=None), 100, "fitted")
