"""The prompts that a user can replace, and the placeholders that a replacement may and must use."""

from string import Template

from judgment_graph import LLMJudge, Step, Workspace, goal_loop, learning_graph, plan_graph, refinement_graph
from judgment_graph.middleware import JudgmentMiddleware, ToolApprovalMiddleware
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.compat.sandbox import CHECKOUT

_USERS = {
    "LLMJudge": lambda prompts: LLMJudge(ScriptedModel(["{}"]), prompts=prompts),
    "refinement_graph": lambda prompts: refinement_graph("agent", workspace=Workspace(), prompts=prompts),
    "learning_graph": lambda prompts: learning_graph(Workspace(), prompts=prompts),
    "goal_loop": lambda prompts: goal_loop(lambda state: state, judge=ScriptedJudge([True]), prompts=prompts),
    "JudgmentMiddleware": lambda prompts: JudgmentMiddleware(judge=ScriptedJudge([True]), prompts=prompts),
    "ToolApprovalMiddleware": lambda prompts: ToolApprovalMiddleware({"pay": ScriptedJudge([True])}, prompts=prompts),
    "plan_graph": lambda prompts: plan_graph(
        lambda state: state, [Step("one", "Work")], judge=ScriptedJudge([True]), prompts=prompts
    ),
}
# As the manual has it. The loop and the middleware use the rest.
_USED_BY = {
    "judge": ["LLMJudge"],
    "inspect": ["LLMJudge"],
    "repair": ["LLMJudge", "refinement_graph", "learning_graph"],
    "propose": ["refinement_graph"],
    "codify": ["learning_graph"],
    "redraft": ["learning_graph"],
    "call": ["ToolApprovalMiddleware"],
    **{name: ["refinement_graph"] for name in ("failing", "analyze", "group")},
    **{name: ["plan_graph"] for name in ("finished", "put_back", "not_put_back", "breaks")},
}


def _refusal(user, name, placeholders):
    try:
        _USERS[user]({name: " ".join(["Text.", *(f"${placeholder}" for placeholder in placeholders)])})
    except ValueError as error:
        return f"{user}: {error}"
    return None


def replaceable():
    found = {}
    for path in sorted((CHECKOUT / "judgment_graph").glob("**/prompts/*.md")):
        users = _USED_BY.get(path.stem, ["goal_loop", "JudgmentMiddleware"])
        known = sorted(Template(path.read_text("utf-8")).get_identifiers())
        needed = [name for name in known if _refusal(users[0], path.stem, set(known) - {name})]
        found[path.stem] = {"used_by": users, "may_use": known, "must_use": needed}
    return found


def refusals(prompts):
    """Why the fullest or the barest replacement that a release took is refused today."""
    tried = (
        _refusal(user, name, about[key])
        for name, about in prompts.items()
        for user in about["used_by"]
        for key in ("may_use", "must_use")
    )
    return [refusal for refusal in tried if refusal]
