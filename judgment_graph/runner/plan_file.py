"""Reading the YAML file of `judgment run --plan`. Every fault is refused with its line, before anything runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from judgment_graph._util.validation import criteria_list, goal_text, nonblank
from judgment_graph.deciding.plans import BadStep, check_order
from judgment_graph.deciding.policy import Policy
from judgment_graph.runner.job import PlannedStep
from judgment_graph.storage.yaml_files import MAX_BYTES, Damaged, parse_yaml, to_text

_LIMITS: dict[str, Callable[[str], float]] = {
    **dict.fromkeys(("max_attempts", "stall_after", "max_tokens"), int),
    **dict.fromkeys(("max_seconds", "max_cost", "max_wait", "max_wait_seconds"), float),
}
_LISTS = ("check", "tests", "criteria", "needs")
_DEFAULTS = (*_LISTS, *_LIMITS)


class _Fault(Exception):
    def __init__(self, node: yaml.Node, problem: object) -> None:
        self.line, self.problem = node.start_mark.line + 1, str(problem)


def _text(key: str, node: yaml.Node) -> str:
    """A value as it was typed: the id 1.10 and the command `true` are text."""
    if not isinstance(node, yaml.ScalarNode):
        raise _Fault(node, f"{key} must be text. Put it in quotes if it has a colon or starts with a bracket.")
    return str(node.value)


def _is_empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag.endswith(":null")


def _value(key: str, node: yaml.Node) -> Any:
    try:
        if key in _LIMITS:
            number = None if _is_empty(node) else _LIMITS[key](_text(key, node))
            if key == "stall_after" and not number:  # As on the command line, 0 turns it off.
                number = None
            limit: dict[str, Any] = {"max_wait_seconds" if key == "max_wait" else key: number}
            Policy(**limit)  # It refuses a bad limit.
            return limit
        if key not in _LISTS:
            return goal_text(_text(key, node)) if key == "goal" else nonblank("The id", _text(key, node))
        items = node.value if isinstance(node, yaml.SequenceNode) else [] if _is_empty(node) else [node]
        texts = [nonblank(key, _text(key, item), 20_000) for item in items]
        if key in ("check", "tests") and any("\xa0" in text for text in texts):
            raise ValueError("it has a no-break space, which a shell does not take for a space. Type it again.")
        return criteria_list(texts) if key == "criteria" else texts
    except ValueError as error:
        raise _Fault(node, f"{key}: {error}") from None


def _nodes(node: yaml.Node, what: str, known: tuple[str, ...]) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        raise _Fault(node, f"{what} must be a mapping, with the keys {', '.join(known[:2])} and so on.")
    yaml.constructor.SafeConstructor().flatten_mapping(node)
    for key, _ in node.value:
        if key.value not in known:
            raise _Fault(key, f"The key {_text('A key', key)!r} is unknown. {what} takes {', '.join(known)}.")
    return {key.value: value for key, value in node.value}


def _step(node: yaml.Node, defaults: Mapping[str, Any]) -> PlannedStep:
    own = {key: _value(key, value) for key, value in _nodes(node, "A step", ("id", "goal", *_DEFAULTS)).items()}
    if missing := [key for key in ("id", "goal") if key not in own]:
        raise _Fault(node, f"This step has no {missing[0]}.")
    fields = {**defaults, "needs": [id for id in defaults.get("needs", ()) if id != own["id"]], **own}
    policy = {name: limit for key in _LIMITS for name, limit in fields.pop(key, {}).items()}
    return PlannedStep(**fields, policy=policy)


def _steps(root: yaml.Node, *, has_checks: bool, has_judge: bool) -> list[PlannedStep]:
    top = _nodes(root, "A plan", ("steps", *_DEFAULTS))
    if not isinstance(listed := top.pop("steps", root), yaml.SequenceNode):
        raise _Fault(listed, "A plan needs `steps`, a list in which each has an id and a goal.")
    defaults = {key: _value(key, value) for key, value in top.items()}
    steps = [_step(node, defaults) for node in listed.value]
    try:
        check_order([(step.id, step.needs) for step in steps])
    except BadStep as error:
        node = listed.value[error.at] if steps else listed
        needs = [value for key, value in node.value if key.value == "needs" and "need" in str(error)]
        raise _Fault(needs[-1] if needs else node, error) from None
    for step, node in zip(steps, listed.value, strict=True):
        if not (step.check or step.tests or has_checks or has_judge):
            raise _Fault(node, f"Nothing could verify step {step.id!r}. Give it `check` or `tests`, or give --judge.")
        if step.criteria and not has_judge:
            raise _Fault(node, f"Only a judge can verify the criteria of step {step.id!r}. Give --judge too.")
    return steps


def read_plan_file(path: Path, *, has_checks: bool, has_judge: bool) -> list[PlannedStep]:
    """Read a plan's steps, or raise `ValueError` with the line of the first fault.

    `has_checks` and `has_judge` say what the command line adds to every step.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise Damaged(path, 1, f"it is over the limit of {MAX_BYTES:,} bytes")
        is_empty = parse_yaml(text := to_text(content, path), path) is None  # It also holds the file to its limits.
        if is_empty or (root := yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))) is None:
            raise Damaged(path, 1, "it is empty")
        return _steps(root, has_checks=has_checks, has_judge=has_judge)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Damaged as error:
        raise ValueError(f"{error}. A plan is a YAML file, indented with spaces.") from None
    except _Fault as fault:
        raise ValueError(f"{path}, line {fault.line}: {fault.problem}") from None
