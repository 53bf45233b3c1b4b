"""Which rungs are inverted through, given each one's error."""

import math
from collections import defaultdict
from types import SimpleNamespace

import pytest

from jaxbreak.analysis import iterations
from jaxbreak.analysis.performance import Performance
from jaxbreak.study.plan.inversions import InverseSearch
from jaxbreak.study.plan.ledger import Inverted

LEVEL = {2**i: 0.3 for i in range(11)}


class Plan(InverseSearch):
    """Its jobs end at once. A rung is named by its cost, and the dearest is the reference.

    Args:
        errors: Of each rung's inversion, by its cost.
        surrogate: The error and the cost of its inversion.
    """

    _prior_error = 1.0

    def __init__(self, errors, surrogate):
        self.known = {str(cost): (error, cost) for cost, error in errors.items()}
        self.known["net"] = surrogate
        self._front = [Performance(str(c), 1 / c, c) for c in sorted(errors)]
        tuned = SimpleNamespace(performances=lambda _: self._front)
        self._forward = SimpleNamespace(ladders={"tuned": tuned})
        ladder = SimpleNamespace(rung=lambda name: SimpleNamespace(name=name))
        self._setup = SimpleNamespace(problem=None, ladder=ladder)
        self._reference, self._seeds = self._front[-1].name, [["net"]]
        self._origins, self._climbed, self._paper = {}, [], []
        self._own = Inverted(None, self._origins, defaultdict(set))
        self._ledger = SimpleNamespace(measure=lambda _: ())
        self._add_rungs([self._reference])
        list(self.rounds())

    def race(self, rungs):
        return iterations.race(self._stops(["net"])[0], self._ladder(rungs), 1.0)

    def _stops(self, seeds):
        return [iterations.Stop(seeds[0], 10, *self.known[seeds[0]])]

    def _add_rungs(self, names):
        self._origins |= {name: name for name in names}


@pytest.mark.parametrize(
    ("errors", "surrogate", "tried", "speed_up"),
    [
        # A rung is as good as the reference before one is as good as the surrogate.
        ({1: 0.4, 2: 0.305}, (0.303, 20), [1, 2, 4], 0.1),
        ({1: 0.4, 2: 0.305}, (0.296, 20), [1, 2, 4, 8], 0.2),
        # The reference inverts poorly, or not at all.
        (
            {1: 0.6, 2: 0.44, 4: 0.4, 8: 0.38, 1024: 0.45},
            (0.35, 1),
            [1, 2, 4, 8, 16],
            16,
        ),
        ({1: 0.6, 2: 0.44, 1024: math.inf}, (0.35, 8), [1, 2, 4], 0.5),
        # No rung is as accurate, and errors level off.
        ({1: 0.4}, (0.2, 20), [1, 2, 4, 8], 0.1),
        # Errors that are level above another rung's, or at the prior's, may yet fall.
        ({1: 0.5, 2: 0.5, 4: 0.5}, (0.3, 80), [1, 2, 4, 8], 0.1),
        ({1: 1, 2: 1, 4: 1, 1024: 1}, (0.3, 80), [1, 2, 4, 8], 0.1),
    ],
)
def test_few_steps_find_the_match_of_the_whole_front(
    errors, surrogate, tried, speed_up
):
    plan = Plan(LEVEL | errors, surrogate)
    assert sorted(map(int, plan._origins)) == [*tried, 1024]
    assert plan.race(plan._origins).speed_up == pytest.approx(speed_up)


def test_filling_in_follows_the_match_down_until_it_adds_nothing():
    errors = {10: 0.5, 12: 0.5, 14: 0.3, 16: 0.3, 19: 0.3, 100: 0.3, 1000: 0.3}
    plan = Plan(errors, (0.3, 1))
    assert plan.race(plan._origins).speed_up == 14
    assert set(plan._further_rungs()) <= plan._origins.keys()


def test_nothing_is_filled_in_for_a_surrogate_that_is_far_from_paying_off():
    plan = Plan({10: 0.5, 14: 0.3, 20: 0.3, 1000: 0.3}, (0.3, 100))
    assert plan._origins.keys() == {"10", "20", "1000"}
