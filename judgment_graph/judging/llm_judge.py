"""A chat model as a judge."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.validation import duration, flag, nonblank, whole_number
from judgment_graph.judging import shown
from judgment_graph.judging.case import Case
from judgment_graph.judging.conversation import Conversation
from judgment_graph.judging.evidence import (
    MIN_EVIDENCE_CHARS,
    RECENT_MESSAGES,
    budgeted_evidence,
    cut_to_fit,
    judge_request,
    shows_no_work,
    window_evidence,
)
from judgment_graph.judging.judge import Judge
from judgment_graph.judging.parsing import MODEL_STATUSES
from judgment_graph.judging.quotes import check_quotes
from judgment_graph.judging.tool_loop import ToolLoop, checked_tools
from judgment_graph.judging.verdict import Verdict
from judgment_graph.llm.models import DEFAULT_TIMEOUT, Endpoints, ModelLike, endpoints, object_schema
from judgment_graph.prompts import Prompts, PromptSource

DEFAULT_ROLE = "goal_judge"
_NO_WORK = (
    "The judge was not asked, since it would see no work: this goal has no reply, tool call or file. "
    "If the work is in the state or on disk, show it with evidence=."
)


def reply_schema() -> dict[str, Any]:
    """Return the JSON schema of a verdict. Its order makes a model write against, then for, and then decide."""
    text = {"type": "string"}
    points = {"type": "array", "items": text, "maxItems": 5}
    met = {"anyOf": [{"type": "boolean"}, {"type": "null"}]}
    return {"title": "Verdict", "description": "Your verdict."} | object_schema(
        issue=text,
        deny_evidence=points,
        affirm_evidence=points,
        criteria={"type": "array", "items": object_schema(number={"type": "integer"}, reason=text, met=met)},
        reason=text,
        status={"type": "string", "enum": list(MODEL_STATUSES)},
    )


class LLMJudge(Judge):
    """A judge that asks a chat model whether the goal is met, in at most three calls and any tool steps.

    Call it with `invoke`, `ainvoke`, `batch` or `abatch`. A call that fails gives an `error` verdict.

    Args:
        model: A chat model, a `provider:model` string, or a function from a role to either.
        role: What that function is called with, at every verdict.
        model_options: Settings for the model, such as `temperature`.
        max_evidence_chars: The budget for the evidence, at least 1,000. The goal and criteria come on top.
        window: Show the last this-many messages instead of choosing evidence. 6 if only `max_message_chars` is set.
        max_message_chars: The length of each message in that window. 2,000 if only `window` is set.
        timeout: Seconds for one model call. By default the client's own limit holds, and a remote
            client that has none gets 120.
        backoff_seconds: The first wait after an outage. It doubles; `Retry-After` overrides it.
        max_backoff_seconds: The longest wait. A longer `Retry-After` is an `error` at once.
        structured: `False` asks for JSON in text, even from a model with native structured output.
        require_evidence: A pass that quotes nothing in its favour from the transcript is `undecided`.
        tools: Read-only tools with which the model may look at the world before it answers.
        max_tool_steps: How many rounds of tool calls it may make.
        prompts: Replacements for the prompts `judge`, `repair` and `inspect`.
        name: The name of its calls in traces.

    Raises:
        ValueError: An option is not valid, the model cannot be loaded, or there are tools and it cannot call any.
        TypeError: `model` or one of `tools` is of the wrong type.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        role: str = DEFAULT_ROLE,
        model_options: Mapping[str, Any] | None = None,
        max_evidence_chars: int = 12_000,
        window: int | None = None,
        max_message_chars: int | None = None,
        timeout: float | None = None,
        backoff_seconds: float = 1.0,
        max_backoff_seconds: float = 120.0,
        structured: bool = True,
        require_evidence: bool = False,
        tools: Sequence[BaseTool | Callable[..., Any]] = (),
        max_tool_steps: int = 4,
        prompts: PromptSource = None,
        name: str = DEFAULT_ROLE,
    ) -> None:
        self.name = nonblank("name", name)
        self._role = (role or "").strip() or DEFAULT_ROLE
        self._options = dict(model_options or {})
        self.evidence_chars = whole_number("max_evidence_chars", max_evidence_chars, MIN_EVIDENCE_CHARS)
        self._window = None
        if window is not None or max_message_chars is not None:
            self._window = (
                RECENT_MESSAGES if window is None else whole_number("window", window),
                2000 if max_message_chars is None else whole_number("max_message_chars", max_message_chars),
            )
        self._timeout = None if timeout is None else duration("timeout", timeout)
        self._backoff = duration("backoff_seconds", backoff_seconds, zero=True)
        self._max_backoff = duration("max_backoff_seconds", max_backoff_seconds, zero=True)
        self._structured = flag("structured", structured)
        self._require_evidence = flag("require_evidence", require_evidence)
        self._tools, self._tool_steps = checked_tools(tools), whole_number("max_tool_steps", max_tool_steps)
        self._prompts = Prompts(prompts)
        self._system = SystemMessage(self._prompts.render("judge"))
        is_router = callable(model) and not isinstance(model, Runnable)
        self._model: Any = model if is_router else self._endpoints(model)

    def _endpoints(self, model: object) -> Endpoints:
        schema = reply_schema() if self._structured else None
        return endpoints(model, self._options, schema, self._timeout, list(self._tools.values()))

    def _request(self, case: Case, halvings: int) -> str:
        if self._window:
            evidence = window_evidence(case, self._window[0], self._window[1] >> halvings)
        else:
            evidence = budgeted_evidence(case, max(self.evidence_chars >> halvings, MIN_EVIDENCE_CHARS))
        return judge_request(case, evidence)

    def _call_config(self, config: RunnableConfig | None) -> RunnableConfig:
        """The config for the model's calls. LangChain takes the rest, the run's callbacks too, from the context."""
        given = (config or {}).copy()
        given.pop("run_id", None)
        return {**given, "run_name": self.get_name(), "tags": [*given.get("tags", []), TAG_NOSTREAM]}

    def verdict_on(self, case: Case, config: RunnableConfig | None) -> Steps[Verdict]:
        if not self._tools and shows_no_work(case):
            return Verdict("error", _NO_WORK)
        model = self._model
        if not isinstance(model, Endpoints):
            model = yield from effects.offload(self._endpoints, (yield from effects.user_call(model, self._role)))
        tool_loop = ToolLoop(self._tools, self._tool_steps, self._timeout or DEFAULT_TIMEOUT, case)
        conversation = Conversation(
            case=case,
            model=model,
            tool_loop=tool_loop,
            prompts=self._prompts,
            system=self._system,
            config=self._call_config(config),
            request_for=partial(self._request, case),
            backoff_seconds=self._backoff,
            max_backoff_seconds=self._max_backoff,
        )
        verdict = yield from conversation.verdict()
        shown.note(self.get_name(), conversation.request + tool_loop.findings)
        if verdict:
            verdict = replace(verdict, caveats=[*cut_to_fit(case, conversation.request), *tool_loop.caveats])
        return check_quotes(verdict, case, tool_loop.outputs, require_support=self._require_evidence)
