from fractions import Fraction
from itertools import product

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from judgment_graph import Verdict, resolve_pass
from judgment_graph.judging.voting.tally import VoteRule

T, F = True, False
STATUSES = ("met", "unmet", "blocked", "waiting", "error")


@pytest.mark.parametrize(
    ("weights", "votes", "threshold", "result"),
    [
        ((0.5, 0.7, 0.9), (T, T, F), 0.5, T),
        ((0.5, 0.7, 0.9), (T, F, F), 0.5, F),
        ((0.5, 0.7, 0.9), (F, F, T), 0.5, F),
        ((0.5, 0.7, 0.9), (T, F, T), 0.666, T),
        ((0.5, 0.7, 0.9), (T, T, None), 0.5, T),
        ((0.5, 0.7, 0.9), (F, F, None), 0.5, F),
        ((1, 1), (T, T), 1.0, T),
        ((1, 1), (T, F), 1.0, F),
        ((1, 1), (T, F), 0.5, T),
        ((1, 1, 1), (T, None, F), 0.5, None),
        ((0.1, 0.2, 0.3), (F, F, T), 0.5, T),
        ((1,) * 6, (T,) * 5 + (F,), 5 / 6, T),
        ((1e-300, 1e300), (F, T), 1, F),
        ((1, 1), (F, F), 0.0, T),
        ((1, 1), (None, None), 0.0, None),
        ((1, 1, 1), (Verdict("met"), Verdict("error"), Verdict("blocked")), 0.5, None),
    ],
)
def test_the_tally(weights, votes, threshold, result):
    assert resolve_pass(weights, votes, threshold) is result


@pytest.mark.parametrize(
    ("weights", "votes", "threshold", "cause"),
    [
        ([], [], 0.5, "empty"),
        ([0, 0], [T, T], 0.5, "total weight is zero"),
        ([1, -1], [T, T], 0.5, "Weight 2 is negative"),
        ([float("nan")], [T], 0.5, "Weight 1"),
        ([1], [T], 1.1, "threshold"),
        ([1], [T], float("nan"), "threshold"),
        ([1, 1], [T], 0.5, "2 weights and 1 votes"),
        ([1], ["false"], 0.5, "A vote is"),
    ],
)
def test_bad_input_is_refused(weights, votes, threshold, cause):
    with pytest.raises(ValueError, match=cause):
        resolve_pass(weights, votes, threshold)


@given(
    st.lists(st.tuples(st.integers(1, 9), st.sampled_from([T, F, None])), min_size=1, max_size=6), st.integers(1, 10)
)
def test_an_outcome_stands_exactly_when_no_missing_vote_could_change_it(voters, tenths):
    weights, votes = zip(*voters, strict=True)
    filled = product(*([T, F] if vote is None else [vote] for vote in votes))
    outcomes = {
        10 * sum(w for w, vote in zip(weights, each, strict=True) if vote) >= tenths * sum(weights) for each in filled
    }
    expected = outcomes.pop() if len(outcomes) == 1 else None
    assert resolve_pass([weight / 10 for weight in weights], votes, tenths / 10) is expected


@given(
    st.lists(st.integers(-3, 5), min_size=1, max_size=4).filter(any), st.integers(-2, 8), st.integers(0, 3), st.data()
)
def test_a_ballot_is_settled_only_if_no_later_vote_could_change_its_status(weights, low, band, data):
    rule = VoteRule({str(n): Fraction(weight) for n, weight in enumerate(weights)}, Fraction(low), Fraction(low + band))
    ballot = data.draw(st.dictionaries(st.sampled_from(sorted(rule.weights)), st.sampled_from(STATUSES)))
    rest = [name for name in rule.weights if name not in ballot]
    endings = {rule.status(ballot | dict(zip(rest, more, strict=True))) for more in product(STATUSES, repeat=len(rest))}
    assert endings == {rule.status(ballot)} or not rule.is_settled(ballot)
    assert rule.is_settled(ballot) or rest


@given(
    st.lists(st.tuples(st.integers(1, 4), st.sampled_from([*STATUSES, "asking", "unasked"])), min_size=1, max_size=5)
)
@example([(3, "blocked"), (4, "asking"), (3, "blocked"), (3, "unasked"), (3, "unasked")])
def test_could_settle_agrees_with_trying_every_answer(voters):
    rule = VoteRule.share({str(n): Fraction(weight) for n, (weight, _) in enumerate(voters)}, 0.5)
    ballot = {str(n): said for n, (_, said) in enumerate(voters) if said in STATUSES}
    asking = [str(n) for n, (_, said) in enumerate(voters) if said == "asking"]
    answers = (dict(zip(asking, said, strict=True)) for said in product(STATUSES, repeat=len(asking)))
    assert rule.could_settle(ballot, asking) == any(rule.is_settled(ballot | answer) for answer in answers)
