"""The built-in Darcy flow against a manufactured solution and a direct solve."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from jaxbreak import InputError
from jaxbreak.core.layout import FIELDS, START
from jaxbreak.solvers.darcy import multigrid
from jaxbreak.solvers.darcy.problem import Darcy
from jaxbreak.solvers.darcy.rungs import DarcyLadder
from jaxbreak.solvers.problem import seeds

solve = jax.jit(multigrid.solve, static_argnums=3)
DARCY = Darcy(scale="small", grid=32)


def distance(one, other):
    return np.linalg.norm(one - other) / np.linalg.norm(other)


@pytest.fixture(scope="module")
def media():
    return DARCY.sampler()(seeds(0, "test", range(32)))


def test_the_error_against_a_manufactured_solution_is_of_second_order():
    def error(cells):
        x, y = np.meshgrid(*[(np.arange(cells) + 0.5) / cells] * 2, indexing="ij")
        a, u = 1 + x, np.sin(np.pi * x) * np.sin(2 * np.pi * y)
        source = 5 * np.pi**2 * a * u - np.pi * np.cos(np.pi * x) * np.sin(
            2 * np.pi * y
        )
        return distance(solve(a, source, 1e-6, True), u)

    assert error(16) / error(32) == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("is_multigrid", [True, False])
def test_both_preconditioners_reach_scipys_direct_solve(media, is_multigrid):
    a, n = media[0].astype(float), 32
    jump, same = sparse.eye(n + 1, n) - sparse.eye(n + 1, n, k=-1), sparse.eye(n)
    gradient = sparse.vstack([sparse.kron(jump, same), sparse.kron(same, jump)])
    operator = (
        gradient.T @ sparse.diags(1 / (abs(gradient) @ (0.5 / a.ravel()))) @ gradient
    )
    direct = spsolve(operator.tocsc(), np.full(n * n, n**-2.0)).reshape(n, n)
    assert distance(solve(a, 1.0, 1e-5, is_multigrid), direct) < 2e-5
    assert 2e-5 < distance(solve(a, 1.0, 0.1, is_multigrid), direct) < 0.1


def test_the_medium_has_two_phases_in_equal_shares(media):
    assert set(np.unique(media)) == {3, 12}
    assert (media == 12).mean() == pytest.approx(0.5, abs=0.05)


def test_coarser_grids_approach_the_reference(media):
    def pressure(name):
        return DARCY.method(DARCY.ladder().rung(name))({START: media})[FIELDS]

    true = pressure(DARCY.ladder().reference.name)
    errors = [
        distance(pressure(f"n{n}_tol0.001_geometric_sine"), true) for n in (7, 16)
    ]
    assert errors[1] < 0.02 < errors[0] < 0.1
    assert distance(pressure("n16_tol0.001_arithmetic_sine"), true) > errors[1]


def test_every_candidate_is_found_again_by_its_name():
    ladder = DARCY.ladder()
    for rung in (*ladder.candidates(), *ladder.paper, ladder.finer):
        assert ladder.rung(rung.name) == rung
    for mistyped in ("n8", "n16_tol1e-_geometric_sine"):
        with pytest.raises(InputError, match="named as n32_tol1e-05"):
            ladder.rung(mistyped)


@pytest.mark.parametrize(("enough", "tightest"), [(0.01, 1e-3), (1e-4, 3e-5)])
def test_the_search_tightens_the_tolerance_until_it_is_enough(enough, tightest):
    def note(rung):
        trials.least = np.minimum(trials.least, rung.fidelity.tolerance)

    trials = SimpleNamespace(enough=enough, least=np.ones(2), solve=note)
    DarcyLadder(16).search(trials)
    assert trials.least[0] == pytest.approx(tightest)
