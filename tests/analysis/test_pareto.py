import math

from jaxbreak.core import pareto


def test_only_a_clearly_cheaper_candidate_that_is_as_accurate_beats_another():
    costs, errors = [0, 0, 1, 2, 2.1], [0.9, 1.0, 0.1, 0.1, 0.1]
    assert pareto.beaten(costs, errors, 2).tolist() == [False] * 4 + [True]
    several = [[1, 1], [2, 0], [1, 2]]
    assert pareto.beaten([1, 2, 3], several).tolist() == [False, False, True]
    assert not pareto.beaten([], []).size


def test_small_gains_add_up_until_one_is_on_the_front():
    assert pareto.front([math.inf, 1, 1, 0.95, 0.89]) == [1, 3, 4]
    assert pareto.front([math.inf, 1, 1, 0.95, 0.89], gain=0.9) == [1, 4]
    assert pareto.front([[1, 3], [2, 2], [1, 2], [0, 9]], least=[1, 3]) == [1, 3]
