"""Today's code has all that each release had."""

import json

import pytest

from tests.compat.compare import breaks
from tests.compat.probes import observe
from tests.compat.prompts import refusals
from tests.compat.releases import RELEASES, frozen, label
from tests.compat.sandbox import sandbox

# `None` means the loop's setting, which for every loop that could be built before is `True`.
ALLOWED = {
    "workspace.inbox.answer: remember had the default True, and has None",
    "judgment answer: --remember: default was True, and is None",
    "judgment answer: --no-remember: default was True, and is None",
}


@pytest.mark.parametrize("path", frozen("surface/*.json"), ids=label)
def test_nothing_that_was_released_is_broken(path):
    found = breaks(json.loads(path.read_text("utf-8")), observe(path.stem))
    found = [change for change in found if change not in ALLOWED]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("path", frozen("prompts.json"), ids=label)
def test_a_released_prompt_can_still_be_replaced(path):
    with sandbox():
        assert refusals(json.loads(path.read_text("utf-8"))) == []


def test_every_release_has_all_its_parts():
    parts = {release.name: {part.name for part in release.iterdir()} for release in RELEASES}
    assert "v0_1_0" in parts
    assert [name for name, has in parts.items() if not has >= {"surface", "prompts.json", "pages", "examples"}] == []
