"""Both sides get the number of iterations that suits them."""

import math

from jaxbreak.analysis import iterations

LADDER = iterations.stops("rung", {2: 0.4, 4: 0.2, 8: 0.1, 16: 0.05}, each_s=1)


def chosen(errors, each_s):
    own = iterations.stops("model", errors, each_s)
    return [stop.iterations for stop in iterations.of_surrogate(own, LADDER, 0.5)]


def test_iterations_that_gain_nothing_or_overfit_are_not_paid_for():
    errors = {2: math.inf, 3: 0.3, 4: 0.2999, 6: 0.2, 8: 0.25, 12: 0.1999}
    assert iterations.worthwhile(errors) == [2, 3, 6]


def test_a_surrogate_may_stop_where_it_still_pays_off():
    assert chosen({2: 0.4, 4: 0.2, 8: 0.15, 32: 0.12}, each_s=0.5) == [8, 32]
    assert chosen({2: 0.4, 8: 0.15}, each_s=0.5) == [8]


def test_a_surrogate_does_not_pay_for_the_level_part_of_its_errors():
    assert chosen({4: 0.3, 8: 0.201, 32: 0.2, 64: 0.199}, each_s=0.1) == [8]


def test_one_that_never_pays_off_is_shown_where_it_comes_nearest():
    assert chosen({2: 0.6, 4: 0.1, 32: 0.05}, each_s=9) == [4, 32]
    assert chosen({2: math.inf, 4: math.inf}, each_s=9) == [2]


def test_a_rung_leaves_the_ladder_only_if_it_is_clearly_slower():
    close, slow = (iterations.stops("other", {4: 0.2}, each_s) for each_s in (1.1, 2))
    assert iterations.near_front([*LADDER, *close, *slow]) == [*LADDER, *close]
