import numpy as np
import pytest

from jaxbreak.core.dataset import COST, CROWDED, InMemory
from jaxbreak.core.layout import FIELDS


def test_samples_at_one_price_cost_its_multiples():
    data = InMemory({FIELDS: np.zeros(3)})
    data.price_s = 0.5
    assert data.costs().tolist() == [0.5, 1, 1.5]


def test_samples_that_timed_themselves_cost_their_running_total():
    data = InMemory({FIELDS: np.zeros(3), COST: np.array([4.0, 1, 2])})
    data.price_s = 0.5
    assert data.costs().tolist() == [4, 5, 7]


@pytest.mark.parametrize(("count", "crowded"), [(0, False), (2, False), (3, True)])
def test_costs_are_in_doubt_once_over_a_quarter_of_the_runs_were_crowded(
    count, crowded
):
    assert InMemory({CROWDED: np.arange(8) < count}).crowded() == crowded
