"""Check an agent's claim that it is done, decide what happens next, and ask a person when you must."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from judgment_graph.deciding.advisors.local_client import LocalJudgmentClient
    from judgment_graph.deciding.advisors.protocol import JudgmentQuery, JudgmentResponse
    from judgment_graph.deciding.advisors.remote_client import JudgmentClient
    from judgment_graph.deciding.judgment import Judgment
    from judgment_graph.deciding.plans import Step
    from judgment_graph.deciding.policy import Policy
    from judgment_graph.errors import (
        AlreadyAnswered,
        JudgmentError,
        NoSuchGoal,
        NoSuchQuestion,
        NoSuchRun,
        NotInitialized,
        ResumeFailed,
        StorageError,
        VerdictParseError,
    )
    from judgment_graph.graphs.learning import learning_graph
    from judgment_graph.graphs.loop import goal_loop
    from judgment_graph.graphs.plan import plan_graph
    from judgment_graph.graphs.refinement import refinement_graph
    from judgment_graph.graphs.replay import agent_replay
    from judgment_graph.graphs.resume.api import aresume, aresume_answered, resume, resume_answered
    from judgment_graph.inbox.notifications import webhook
    from judgment_graph.inbox.services import notify
    from judgment_graph.judging.case import Case
    from judgment_graph.judging.checks import Check
    from judgment_graph.judging.evaluating.evaluate import aevaluate, evaluate
    from judgment_graph.judging.evaluators import as_judge
    from judgment_graph.judging.llm_judge import LLMJudge
    from judgment_graph.judging.parsing import parse_verdict
    from judgment_graph.judging.verdict import CriterionResult, Verdict
    from judgment_graph.judging.voting.panel import Panel, Voter
    from judgment_graph.judging.voting.tally import resolve_pass
    from judgment_graph.llm.transcripts.files import read_transcripts
    from judgment_graph.workspace import Workspace

__all__ = [
    "AlreadyAnswered",
    "Case",
    "Check",
    "CriterionResult",
    "Judgment",
    "JudgmentClient",
    "JudgmentError",
    "JudgmentQuery",
    "JudgmentResponse",
    "LLMJudge",
    "LocalJudgmentClient",
    "NoSuchGoal",
    "NoSuchQuestion",
    "NoSuchRun",
    "NotInitialized",
    "Panel",
    "Policy",
    "ResumeFailed",
    "Step",
    "StorageError",
    "Verdict",
    "VerdictParseError",
    "Voter",
    "Workspace",
    "aevaluate",
    "agent_replay",
    "aresume",
    "aresume_answered",
    "as_judge",
    "evaluate",
    "goal_loop",
    "learning_graph",
    "notify",
    "parse_verdict",
    "plan_graph",
    "read_transcripts",
    "refinement_graph",
    "resolve_pass",
    "resume",
    "resume_answered",
    "webhook",
]

# Names are imported on first use, so that `judgment inbox` does not wait for LangGraph.
_MODULES = {
    "deciding.advisors.local_client": "LocalJudgmentClient",
    "deciding.judgment": "Judgment",
    "deciding.policy": "Policy",
    "deciding.advisors.protocol": "JudgmentQuery JudgmentResponse",
    "deciding.advisors.remote_client": "JudgmentClient",
    "errors": "AlreadyAnswered JudgmentError NoSuchGoal NoSuchQuestion NoSuchRun NotInitialized ResumeFailed "
    "StorageError VerdictParseError",
    "graphs.learning": "learning_graph",
    "graphs.loop": "goal_loop",
    "deciding.plans": "Step",
    "graphs.plan": "plan_graph",
    "graphs.refinement": "refinement_graph",
    "graphs.replay": "agent_replay",
    "graphs.resume.api": "aresume aresume_answered resume resume_answered",
    "inbox.notifications": "webhook",
    "inbox.services": "notify",
    "judging.case": "Case",
    "judging.checks": "Check",
    "judging.evaluating.evaluate": "aevaluate evaluate",
    "judging.evaluators": "as_judge",
    "judging.llm_judge": "LLMJudge",
    "judging.voting.panel": "Panel Voter",
    "judging.parsing": "parse_verdict",
    "judging.voting.tally": "resolve_pass",
    "judging.verdict": "CriterionResult Verdict",
    "llm.transcripts.files": "read_transcripts",
    "workspace": "Workspace",
}


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
