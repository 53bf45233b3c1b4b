import functools

import numpy as np
import pytest

from jaxbreak import nrmse
from jaxbreak.solvers import ladder
from jaxbreak.solvers.problem import Rung, seeds
from jaxbreak.solvers.registry import resolve
from jaxbreak.storage.records import Screened

TRUE = np.ones((1, 2, 1, 1))


def tried(*families):
    """Families of (work, signed error). Returns the names that the search solves."""
    rungs = [
        [Rung(f"{i}:{work}", error, work) for work, error in family]
        for i, family in enumerate(families)
    ]
    return [
        screened.rung
        for screened in ladder.screen(rungs, lambda rung: TRUE + rung.fidelity, TRUE)
    ]


def test_a_family_that_has_converged_above_the_front_is_closed():
    assert tried([(1, 0.3), (2, 0.299), (4, 0.299)], [(1.5, 0.1)]) == [
        "0:1",
        "1:1.5",
        "0:2",
    ]


def test_a_family_is_not_closed_by_divergence_or_by_a_passing_rise_in_error():
    assert "0:16" in tried(
        [(1, np.nan), (2, 0.2), (4, -0.3), (8, 0.21), (16, 0.001)], [(1.5, 0.1)]
    )


def test_only_rungs_near_the_front_are_kept():
    rows = {
        "worse than frame 0": (1, 0.95, 0.99),
        "front": (10, 0.1, 0.2),
        "may be cheaper in fact": (11, 0.12, 0.22),
        "dominated": (20, 0.1, 0.2),
        "better worst case": (21, 0.11, 0.12),
        "diverged": (30, np.inf, np.inf),
    }
    screened = [
        Screened(rung=name, work=w, nrmse_avg=a, nrmse_worst=x)
        for name, (w, a, x) in rows.items()
    ]
    assert ladder.near_front(screened, np.array([0.9])) == [
        "front",
        "may be cheaper in fact",
        "better worst case",
    ]


@pytest.mark.slow
def test_the_search_finds_the_front_of_an_exhaustive_one_with_fewer_runs():
    problem = resolve("ks_1d", "small", {"grid": 20, "dt": 0.0625, "extent": 22})
    starts = problem.draw(seeds(0, "test", range(4)))
    solve = functools.cache(lambda rung: problem.solve(rung, starts))
    true = solve(problem.reference)

    searched = ladder.screen(problem.families(), solve, true)
    kept = ladder.near_front(
        searched, nrmse(np.broadcast_to(true[:, :1], true.shape), true)
    )
    everything = {
        rung: nrmse(solve(rung), true)
        for family in problem.families()
        for rung in family
    }
    assert len(searched) < 0.7 * len(everything)

    # Whatever any candidate achieves, a kept rung comes within the search's tolerance
    # of it for no more work.
    for summarise in (np.mean, np.max):
        ours = [
            (rung.work, summarise(errors))
            for rung, errors in everything.items()
            if rung.name in kept
        ]
        for rung, errors in everything.items():
            if summarise(errors) < 0.3:
                best = min(error for work, error in ours if work <= rung.work)
                assert best <= max(summarise(errors) / 0.9, 1e-4), rung.name
