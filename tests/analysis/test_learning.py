"""What a learning curve is evidence of, and how far an error can be relied on."""

from dataclasses import replace

import numpy as np
import pytest

from jaxbreak.analysis import assurance, learning
from jaxbreak.analysis.learning import Curve, Point, Stakes

STAKES = Stakes(error=0.02, solves=1e4, total_s=1e4, most_samples=2048)


def fits(price_s, **errors):
    counts = [int(name[1:]) for name in errors]
    points = [
        Point(n, n * price_s, 0.01, 0, error, error)
        for n, error in zip(counts, errors.values(), strict=True)
    ]
    return Curve(1e-6, 1, points=points)


def network(seconds, errors, steps_a_second=100):
    points = [
        Point(1000, 1, t, t * steps_a_second, error, error, error)
        for t, error in zip(seconds, errors, strict=True)
    ]
    return Curve(1e-4, 0.6, points=points)


@pytest.mark.parametrize(
    ("curve", "standing"),
    [
        (fits(1, n8=0.1, n16=0.05), "open"),
        (fits(1, n8=0.05, n16=0.019), "accurate"),
        (fits(1, n8=0.9, n21=0.9), "open"),  # too few samples to give up on
        (fits(0.01, n128=0.9, n512=0.9), "stalled"),
        (fits(30, n8=0.9, n21=0.9), "stalled"),  # it has cost 6% of the stakes
        (fits(1, n128=0.8, n512=0.6), "too_dear"),
        (fits(0.01, n512=0.1, n2048=0.05), "out_of_data"),
        (network([2, 6], [0.7, 0.7]), "open"),
        (network([2, 6, 18], [0.7, 0.7, 0.7]), "stalled"),
        (network([2, 6, 18], [0.7, 0.7, 0.7], steps_a_second=5), "open"),
        (network([2, 6, 18], [0.4, 0.2, 0.1]), "open"),
        (network([2, 6], [np.inf, np.inf]), "diverged"),
        (Curve(2, 0.6), "too_slow"),
        (Curve(1e-3, 0.6, first_s=2e4), "too_dear"),
    ],
)
def test_the_solver_wins_only_on_evidence(curve, standing):
    assert curve.standing(STAKES) == standing


def test_a_limit_on_the_budget_is_not_taken_for_a_lack_of_savings():
    capped = replace(STAKES, most_s=1)
    assert Curve(1e-6, 0.6, first_s=3).standing(capped) == "open"
    assert network([0.5], [0.3]).standing(capped) == "capped"


def test_a_curve_is_extended_by_its_own_slope():
    assert fits(1, n10=0.16, n20=0.08).growth_to(0.02) == pytest.approx(4)
    assert network([2, 6], [0.2, 0.199]).foreseen(9) == pytest.approx(0.199, rel=0.02)


def test_a_larger_budget_goes_where_the_error_is_and_follows_the_price():
    overfitted = Point(100, 2, 2, 500, error=0.1, assured=0.1, seen_error=0.02)
    underfitted = replace(overfitted, seen_error=0.1)
    (many, short), (few, long) = (
        learning.allocation(point, 3) for point in (overfitted, underfitted)
    )
    assert many > 4 * few
    assert short < long
    assert learning.allocation(replace(overfitted, data_s=200), 3)[0] < many


def test_the_luckiest_of_many_is_seldom_worse_than_its_bound():
    errors = np.random.default_rng(0).gamma(8, 1 / 8, (400, 10, 32))
    luckiest = errors[np.arange(400), errors.mean(axis=2).argmin(axis=1)]
    alone, among = (
        np.mean([assurance.upper_bound(one, rivals) < 1 for one in luckiest])
        for rivals in (1, 10)
    )
    assert among < 0.12 < 0.3 < alone
