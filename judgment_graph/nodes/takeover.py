"""What becomes of a thread's open questions when new input starts another turn."""

from __future__ import annotations

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.workspace import Workspace, questions_if_active


def _leave_old_questions(options: LoopOptions, workspace: Workspace, position: current_run.ThreadPosition) -> None:
    if questions := questions_if_active(workspace):
        if options.policy.ask_human:
            questions.require_writable()  # Better now than when the question comes, hours from now.
        questions.close_passed(position.thread_id, options.name, position.checkpoint_id, position.claim)


def take_over(options: LoopOptions, earlier: Judgment | None) -> Steps[None]:
    """Close the questions that this turn has overtaken."""
    if options.workspace and (position := current_run.position()):
        yield from effects.offload(_leave_old_questions, options, options.workspace, position)
