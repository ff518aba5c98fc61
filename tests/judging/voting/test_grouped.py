"""The bound on a rate, when examples come in groups. The examples are simulated."""

import numpy as np
import pytest

from judgment_graph.judging.voting import grouped
from judgment_graph.judging.voting.fitting import interval

LINE = np.array([1.0])


@pytest.mark.parametrize("hits", [0, 3, 20])
@pytest.mark.parametrize("copies", [1, 7])
def test_copies_in_a_group_count_as_one_example(hits, copies):
    scores, groups = (np.repeat(values, copies) for values in (np.arange(60) < hits, np.arange(60)))
    bound = grouped.rates(scores[None] * 1.0, groups, LINE).bound(0.85)
    assert bound == pytest.approx(interval(hits, 60, 0.85)[1], rel=0.1 if hits and copies > 1 else 1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_the_running_sums_are_the_variance_between_groups(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 12, 50)
    scores, lines = rng.integers(0, 3, (3, 50)) + groups % 4, np.arange(-1, 8)
    found, sizes = grouped.rates(scores, groups, lines), np.bincount(groups)
    for line, rate, unrelated in zip(lines, found.rate, found.unrelated, strict=True):
        hit = (scores >= line).mean(0)
        off = hit - hit.mean()
        effect = ((np.bincount(groups, off) ** 2).sum() + (sizes @ sizes) / 100) / (off @ off + 0.5)
        assert (rate, unrelated) == pytest.approx((hit.mean(), 50 / max(effect, 1)))


def test_the_bound_covers_a_rate_that_groups_share_and_one_that_ignores_them_does_not():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(100), 8)
    samples = [(rng.random(800) < rng.beta(0.05, 0.95, 100)[groups])[None] * 1.0 for _ in range(400)]
    grouping, ignoring = (
        np.mean([grouped.rates(sample, keys, LINE).bound(0.85) < 0.05 for sample in samples])
        for keys in (groups, np.arange(800))
    )
    assert 0.05 < grouping < 0.19 < 0.25 < ignoring


def test_how_many_more_are_needed():
    assert [grouped.more_needed_at_best(np.arange(count), 0.05, 0.85) for count in (0, 30, 37)] == [37, 7, 0]
    assert grouped.more_needed_at_best(np.repeat(np.arange(30), 4), 0.05, 0.85) == 28
    assert grouped.more_needed(0.05, 100, 100, 0.05, 0.85) is None
