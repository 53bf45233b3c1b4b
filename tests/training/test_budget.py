import itertools

import numpy as np
import pytest

from jaxbreak.training import budget
from tests.helpers import FakeClock


def stepping(durations):
    """Steps that take these times, and append their share of the budget to the state."""
    now = FakeClock()

    def advance(state, shares):
        now.time += sum(next(durations) for _ in shares)
        return [*state, *shares]

    return advance, now


@pytest.mark.parametrize("most", [1, 3, 32])
def test_of_ten_warm_up_steps_the_last_five_are_timed(most):
    durations = iter([9] * 5 + [1, 2, 3, 4, 5])
    advance, now = stepping(durations)
    assert budget.step_time(advance, [], most, now) == 3
    assert next(durations, None) is None


@pytest.mark.parametrize("estimate", [0.0001, 0.01, 1.0])
@pytest.mark.parametrize("drift", [0.3, 1, 3])
def test_spending_ends_on_time_and_the_schedule_completes_however_wrong_the_estimate(
    estimate, drift
):
    advance, now = stepping(
        itertools.chain([0.01] * 150, itertools.repeat(0.01 * drift))
    )
    shares, (steps, spent), _ = budget.spend(advance, [], 3.0, estimate, 32, now)
    assert spent == now.time
    assert spent == pytest.approx(3, rel=0.02)
    assert steps == len(shares)
    assert shares[0] == 0
    assert 0.97 < shares[-1] <= 1


def test_with_slow_steps_spending_ends_within_one_step():
    advance, now = stepping(itertools.repeat(4.0))
    assert budget.spend(advance, [], 11.0, 4.0, 32, now)[1] == (3, 12)


def test_schedules():
    np.testing.assert_allclose(
        budget.halving(np.array([0, 0.09, 0.11, 0.95])), [1, 1, 0.5, 2**-9]
    )
    np.testing.assert_allclose(
        budget.cosine(np.array([0, 0.2, 0.6, 1]), 0.2), [0.1, 1, 0.5, 0], atol=1e-12
    )
