"""The search within an own solver's ranges of settings."""

import math

import pytest

from jaxbreak import InputError
from jaxbreak.solvers.ranges import OwnLadder, SettingAxis

REFERENCE = {"cells": 256, "rtol": 1e-6, "scheme": "rk4"}
RANGES = {
    "cells": range(8, 257, 2),
    "rtol": {"from": 1e-6, "to": 0.1},
    "scheme": ["rk4", "heun"],
}


def ladder(reference=REFERENCE, ranges=RANGES):
    return OwnLadder([reference], [], None, ranges)


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ({"from": 2, "to": 8, "step": 3}, [2, 5, 8]),
        ({"from": 4, "to": 2}, [2, 3, 4]),
        ({"from": 0.0, "to": 0.3, "step": 0.1}, [0, 0.1, 0.2, 0.3]),
        ([8, 2, 8], [2, 8]),
        (["b", "a"], ["b", "a"]),
    ],
)
def test_a_range_holds_both_its_ends(given, values):
    assert list(SettingAxis.of(given).values) == values


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"cell": [1]}, "unknown setting 'cell'; did you mean 'cells'"),
        ({"cells": 8}, "ranges.cells: give a list"),
        ({"cells": []}, "give a list"),
        ({"rtol": {"from": 0.0, "to": 0.1}}, "needs a `step`"),
        ({"rtol": {"from": "1e-3", "to": 0.1}}, "should be numbers"),
        ({"rtol": {"from": 1, "too": 2}}, "did you mean 'to'"),
        ({"cells": {"from": 1, "to": 10**9}}, "over the limit"),
    ],
)
def test_a_range_that_makes_no_sense_is_refused(ranges, message):
    with pytest.raises(InputError, match=message):
        ladder(ranges=ranges)


def test_the_lattice_spans_every_range_and_each_name_resolves():
    candidates = ladder().candidates()
    assert 20 < len(candidates) < 40
    assert {rung.fidelity["cells"] for rung in candidates} >= {8, 256}
    assert {rung.fidelity["rtol"] for rung in candidates} >= {1e-6, 0.1}
    assert all(ladder().rung(rung.name) == rung for rung in candidates)
    off_lattice = ladder().rung("cells10_rtol0.001_schemeheun").fidelity
    assert off_lattice == {"cells": 10, "rtol": 0.001, "scheme": "heun"}
    with pytest.raises(InputError, match="unknown rung"):
        ladder().rung("cells11_rtol0.001_schemeheun")


def test_what_is_proposed_beside_a_listed_rung_resolves_in_any_order_of_keys():
    own = OwnLadder(
        [{"n": 64, "dt": 0.1}], [{"dt": 0.2, "n": 32}], None, {"n": range(8, 65)}
    )
    (listed,) = own.listed
    (proposed,) = own.between(None, listed, {listed.name: 1.0})
    assert own.rung(proposed.name).fidelity == {"n": 16, "dt": 0.2}


@pytest.mark.parametrize("error", [0.3, 0.03, 0.01, 0.003])
def test_bisection_ends_within_a_fine_step_of_the_cheapest_setting(error):
    """The error is 1 / steps, the cost is the steps, and 3 steps or fewer fail."""
    own = ladder(1000, {"fidelity": range(1, 1001)})
    costs, new = {}, [own.reference, *own.candidates()]
    while new:
        costs |= {r.name: r.fidelity if r.fidelity > 3 else math.nan for r in new}
        match = min(cost for cost in costs.values() if 1 / cost <= error)
        proposed = own.between(None, own.rung(str(match)), costs)
        new = [rung for rung in proposed if rung.name not in costs]
    assert match <= 1.2 * math.ceil(1 / error)
    assert len(costs) < 16
