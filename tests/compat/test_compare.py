"""Each kind of check fails on a break, and lets an addition through."""

from dataclasses import dataclass, field
from inspect import Parameter, Signature
from types import SimpleNamespace

import pytest
import typer
from typer import Argument, Option

from tests.compat.compare import breaks
from tests.compat.facts import at_least, attributes, bases, command, exactly, shape, signature
from tests.compat.prompts import refusals
from tests.compat.record import record
from tests.compat.sandbox import sandbox


def changes(then, now):
    return [line.removeprefix("it: ") for line in breaks({"it": then}, {"it": now, "new": exactly(1)})]


def test_a_missing_name_is_a_break():
    assert breaks({"goal_loop": signature(lambda: 0)}, {}) == ["goal_loop is gone"]


async def _later(a, b=1, *, c=2, **more): ...


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (lambda a, b=1, new=0, *, newer=0, c=2, **options: 0, []),
        (lambda a=0, b=1, c=2, **more: 0, []),
        (lambda a, *, c=2, **more: 0, ["b is gone"]),
        (lambda z, b=1, *, c=2, **more: 0, ["a is gone", "z is new and required"]),
        (lambda a, new=0, b=1, *, c=2, **more: 0, ["b is no longer argument 2"]),
        (lambda a, *, b=1, c=2, **more: 0, ["b is no longer argument 2"]),
        (lambda a, /, b=1, *, c=2, **more: 0, ["a can no longer be passed by name"]),
        (lambda a, b, *, c=2, **more: 0, ["b is now required"]),
        (lambda a, b=1, *, c=None, **more: 0, ["c had the default 2, and has None"]),
        (lambda a, b=1, *, c=2, new, **more: 0, ["new is new and required"]),
        (lambda a, b=1, *, c=2: 0, ["more is gone"]),
        (_later, ["is now async"]),
    ],
)
def test_a_signature_may_only_gain_optional_arguments(now, expected):
    assert changes(signature(lambda a, b=1, *, c=2, **more: 0), signature(now)) == expected


def test_a_new_argument_may_not_take_the_first_of_many():
    found = changes(signature(lambda *globs: 0), signature(lambda cwd=None, *globs: 0))
    assert found == ["cwd is new and takes a positional argument"]


def test_a_default_from_a_factory_counts_by_its_value():
    @dataclass
    class Then:
        items: list = field(default_factory=list)

    @dataclass
    class Now:
        items: list = field(default_factory=lambda: [1])

    assert changes(signature(Then), signature(Now)) == ["items had the default [], and has [1]"]


@pytest.mark.parametrize(("now", "broken"), [({"a": 0, "b": None}, False), ({"a": False}, True), ({"b": 0}, True)])
def test_a_default_that_is_a_dict_may_only_gain_keys(now, broken):
    assert bool(changes(signature(lambda usage={"a": 0}: 0), signature(lambda usage=now: 0))) is broken


def parsed(**parameters):
    def function(**given): ...

    function.__annotations__ = {name: bool if about.default is True else str for name, about in parameters.items()}
    function.__signature__ = Signature(
        [Parameter(name, Parameter.KEYWORD_ONLY, default=about) for name, about in parameters.items()]
    )
    app = typer.Typer(add_completion=False)
    app.command()(function)
    return command(typer.main.get_command(app))


RELEASED = {"id": Argument(None), "by": Option("me", "--by", "-b", envvar="BY"), "ask": Option(True)}


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({"more": Argument(None), "new": Option(None), "by": Option("me", "--by", "-b", "--who", envvar="BY")}, None),
        ({"id": Option(None)}, "argument 1 is gone"),
        ({"id": Argument(...)}, "argument 1 is now required"),
        ({"new": Option(...)}, "--new is new and required"),
        ({"by": Option("me", "--by", envvar="BY")}, "-b is gone"),
        ({"by": Option("me", "--by", envvar="BY"), "brief": Option("me", "-b", envvar="BY")}, "--by: -b is gone"),
        ({"by": Option("me", "--by", "-b")}, "--by: BY is gone"),
        ({"by": Option("you", "--by", "-b", envvar="BY")}, "--by: default was 'me', and is 'you'"),
        ({"ask": Option(True, "--ask")}, "--no-ask is gone"),
        ({"ask": Option("yes", "--ask")}, "--ask: takes_value was False, and is True"),
        ({"ask": Option(True, "--no-ask/--ask")}, "--ask: negates was False, and is True"),
    ],
)
def test_a_command_may_only_gain_optional_arguments_and_flags(changed, expected):
    found = changes(parsed(**RELEASED), parsed(**RELEASED | changed))
    assert expected in found if expected else found == []


def test_a_flag_that_repeated_must_still_repeat():
    then = parsed(**RELEASED)
    then["command"]["arguments"][0]["repeats"] = True
    assert changes(then, parsed(**RELEASED)) == ["argument 1 no longer repeats"]


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ({"rows": [{"n": 2.5, "new": 1}, {"n": 3}], "by": None, "new": 1}, []),
        ({"rows": [{"n": 1}]}, ["$.by is gone"]),
        ({"rows": [{"m": 1}], "by": None}, ["$.rows[].n is gone"]),
        ({"rows": [{"n": True}], "by": None}, ["$.rows[].n was number, and is bool"]),
        ({"rows": [{"n": 1}, {"n": None}], "by": None}, ["$.rows[].n was number, and is null|number"]),
        ({"rows": [{"n": 1}], "by": ""}, ["$.by was null, and is text"]),
    ],
)
def test_a_key_may_not_go_or_change_its_type(now, expected):
    assert changes(shape({"rows": [{"n": 1}], "by": None}), shape(now)) == expected


def test_the_loops_bookkeeping_is_free_to_change():
    assert changes(shape({"judgment": {"format": 1, "run": {"a": 1}}}), shape({"judgment": {}})) == []


def test_a_missing_attribute_is_a_break():
    then, now = SimpleNamespace(id="a", own=1), SimpleNamespace(key="a")
    assert changes(attributes(then, "id"), attributes(now, "id")) == ["$.id is gone"]


def test_an_exception_may_not_lose_a_base():
    assert changes(bases(LookupError), bases(KeyError)) == []
    assert changes(bases(LookupError), bases(ValueError)) == ["LookupError is gone"]


def test_a_set_of_names_may_only_grow():
    assert changes(at_least(["retry", "skip"]), at_least(["retry", "new"])) == ["skip is gone"]


@pytest.mark.parametrize(("then", "now"), [(3, 1), (1, True), (["verdict"], ["started", "verdict"]), ([1, 2], [2, 1])])
def test_an_exit_code_or_a_sequence_may_not_change_at_all(then, now):
    assert changes(exactly(then), exactly(now)) == [f"was {then}, and is {now}"]


@pytest.mark.parametrize(
    ("name", "may_use", "must_use"),
    [("no_such_prompt", [], []), ("goal", ["goal", "criteria", "gone"], ["goal", "criteria"]), ("goal", ["goal"], [])],
)
def test_a_prompt_may_not_go_or_lose_or_demand_a_placeholder(name, may_use, must_use):
    with sandbox():
        assert refusals({name: {"used_by": ["goal_loop"], "may_use": may_use, "must_use": must_use}})


def test_the_recorder_adds_files_and_overwrites_none(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.compat.record._files", lambda: [("old.json", "2"), ("surface/new.json", "3")])
    (tmp_path / "old.json").write_text("1")
    record(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.rglob("*.json")} == {"old.json": "1", "new.json": "3"}
