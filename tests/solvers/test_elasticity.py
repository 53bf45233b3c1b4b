"""The elastic plate against closed forms, scikit-fem, and finer meshes of its own."""

import math
from functools import cache

import equinox as eqx
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from jaxbreak import InputError
from jaxbreak.core import mesh, metrics
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, POINTS, START
from jaxbreak.solvers import search
from jaxbreak.solvers.elasticity import plates, solver
from jaxbreak.solvers.elasticity.mesh import Elements, Morph
from jaxbreak.solvers.elasticity.rungs import Fidelity
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.registry import resolve

PLATES = plates.Plates((0.15, 0.25), (0.1, 0.3), modes=4, roughness=0.6)
NUMBERS = np.random.default_rng(0).uniform(*PLATES.ranges, (3, 8)).astype(np.float32)
INPUTS = plates.named(NUMBERS)
COMMON = Elements(48, 6, 1, 4)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """Beside other tests, the threads of small factorisations only wait for cores."""
    with threadpool_limits(1):
        yield


def distance(one, other):
    return np.linalg.norm(one - other) / np.linalg.norm(other)


def field(fidelity, on=COMMON):
    return plates.field(PLATES.solve(fidelity)(INPUTS), fidelity.elements, on)


def around_a_small_hole(strain, radius=0.004):
    """The stress, and each node's distance in radii and angle from the pull."""
    elements = Elements(16, 5, 4, 150)
    void = np.array([[radius]])
    stress = solver.prepared(elements, 1, radius, strain)(void, np.r_[strain], 1, 1e-6)
    x, y = Morph(elements.turns(), elements.depths(), 1)(void)[..., 0].swapaxes(0, 1)
    return stress[..., 0], np.hypot(x, y) / radius, np.arctan2(x, y)


def test_a_small_hole_under_a_small_strain_has_kirschs_stresses():
    stress, r, angle = around_a_small_hole(1e-5)
    xx, yy, xy = stress / (3 * 1e-5)
    cos, sin = np.cos(2 * angle), np.sin(2 * angle)
    radial = (1 - r**-2 + (1 - 4 * r**-2 + 3 * r**-4) * cos) / 2
    hoop = (1 + r**-2 - (1 + 3 * r**-4) * cos) / 2
    shear = -(1 + 2 * r**-2 - 3 * r**-4) * sin / 2
    assert yy.max() == pytest.approx(3, rel=2e-3)
    assert xx + yy == pytest.approx(radial + hoop, abs=0.01)
    assert (yy - xx) * cos + 2 * xy * sin == pytest.approx(radial - hoop, abs=0.01)
    assert xy * cos - (yy - xx) / 2 * sin == pytest.approx(shear, abs=0.01)


def test_far_from_a_small_hole_a_large_stretch_has_rubbers_uniaxial_stress():
    xx, yy, _ = around_a_small_hole(0.5)[0][:, -1]
    assert yy == pytest.approx(1.5**2 - 1 / 1.5, rel=2e-3)
    assert xx == pytest.approx(0, abs=3e-3)


@cache
def energy(elements):
    prepared, void = solver.prepared(elements, 4, 0.2, 0.2), plates.void(INPUTS)
    rest = prepared.nodes(void[:, :1].astype(float))
    moved = prepared.displacement(rest, np.r_[0.3], 1, 1e-7)
    before, after = map(prepared.quadrature.gradient, (rest, rest + moved))
    a, b = (np.reshape(g, (2, 2, -1)).T for g in (before, after))
    f = b @ np.linalg.inv(a)
    density = (f**2).sum((1, 2)) + np.linalg.det(f) ** -2 - 3
    return (prepared.quadrature.weights * before.area).ravel() @ density / 2


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_energy_converges_at_twice_the_elements_order(order):
    true = energy(Elements(24, 2, 7, 4))
    coarse, fine = (energy(Elements(8 * n, n, order, 4)) - true for n in (4, 6))
    assert math.log(coarse / fine, 6 / 4) == pytest.approx(2 * order, rel=0.12)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_stress_converges_at_least_at_the_elements_order(order):
    true = field(Fidelity(24, 2, 6))
    coarse, fine = (distance(field(Fidelity(8 * n, n, order)), true) for n in (2, 4))
    assert math.log2(coarse / fine) > 0.9 * order


def test_newtons_method_in_scikit_fem_finds_the_same_stress():
    pytest.importorskip("skfem")
    from benchmarks.plate_challengers import ScikitFem

    elements = Elements(32, 6, 2, 4)
    theirs = ScikitFem(elements, 4, 1e-3)(
        plates.void(INPUTS)[:, 0], INPUTS["strain"][0]
    )
    assert distance(field(Fidelity(24, 3, 4), elements)[0], theirs) < 0.01


def test_load_steps_change_the_work_and_not_the_answer():
    once, thrice = (field(Fidelity(8, 1, 4, steps=steps)) for steps in (1, 3))
    assert 0 < distance(once, thrice) < 1e-4


def test_the_error_follows_the_tolerance():
    converged = field(Fidelity(8, 1, 4))
    for tolerance in (0.1, 0.01, 0.001):
        error = distance(field(Fidelity(8, 1, 4, tolerance=tolerance)), converged)
        assert tolerance / 30 < error < tolerance


def test_a_sample_is_solved_alike_compiled_or_not_and_in_any_batch():
    solve = PLATES.solve(Fidelity(8, 1, 4, tolerance=0.01))
    compiled = eqx.filter_jit(solve)(INPUTS)
    for i, together in enumerate(compiled):
        alone = solve({name: x[i : i + 1] for name, x in INPUTS.items()})
        assert distance(alone[0], together) < 1e-4


def test_a_plate_that_turns_inside_out_is_nan_and_spoils_no_other():
    inputs = INPUTS | {"radius": np.array([0.2, 0.7, 0.2], "f")}
    stress = PLATES.solve(Fidelity(8, 1, 4))(inputs)
    assert np.isnan(stress[1]).all()
    assert np.isfinite(stress[[0, 2]]).all()


def solved(problem, count=2):
    start = {START: problem.sampler()(seeds(0, "test", range(count)))}
    return InMemory(start | problem.method(problem.ladder().reference).on_host(start))


@pytest.mark.parametrize(
    ("scale", "error"),
    [
        ("smoke", 3e-3),
        ("small", 3e-4),
        pytest.param("paper", 3e-4, marks=pytest.mark.slow),
    ],
)
def test_the_reference_is_converged_in_field_and_peak(scale, error):
    problem = resolve("elasticity", scale, {})
    test, finer = solved(problem), problem.method(problem.ladder().finer)
    for variant in (problem, problem.variants()["peak"]):
        errors = variant.task().score(finer.on_host, test)
        assert 0 < metrics.overall(errors, "worst", 0) < error


@pytest.mark.parametrize(
    "options",
    [
        {"strain": [0.01, 0.01]},
        {"strain": [0.01, 1], "radius": [0.02, 0.25], "roughness": 1.8},
    ],
)
def test_the_most_extreme_plates_that_are_accepted_are_solved(options):
    fields = solved(resolve("elasticity", "smoke", options), 32).read(FIELDS)
    assert np.isfinite(np.stack(fields)).all()


def test_a_rung_makes_data_on_the_mesh_that_a_surrogate_pays_for():
    problem = resolve("elasticity", "smoke", {})
    start = {START: problem.sampler()(seeds(0, "train", range(3)))}
    rung = problem.ladder().rung("n12x1_p3_g2_s1_tol0.01")
    data, mesher = problem.method(rung).on_host(start), problem.mesher(rung)
    assert problem.layout_at(rung).grid == data[FIELDS][0].shape[2:] == (36 * 4,)
    timed = mesher.apply(mesher.arguments(start))
    assert timed == pytest.approx(np.stack(data[POINTS]), abs=1e-6)
    for own, (radius, *shape, _) in zip(mesh.meshes(data), start[START], strict=True):
        void = np.pi * radius**2 * (1 + np.square(shape).sum() / 2)
        assert 1 - mesh.checked(*own).weights().sum() == pytest.approx(void, rel=0.01)


def test_the_search_varies_every_setting_and_beats_the_papers_ladder():
    problem = resolve("elasticity", "smoke", {})
    ladder, task, test = problem.ladder(), problem.task(), solved(problem)
    trials = search.Screening(task, test, problem.method, enough=0.02)
    ladder.search(trials)
    tried = [ladder.rung(one.rung).fidelity for one in trials.screened]
    assert all(len(set(values)) > 1 for values in zip(*tried, strict=True))
    least = min(one.work for one in trials.screened if one.nrmse_avg < 0.02)
    assert least < min(rung.work for rung in ladder.paper)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radius": [0.3, 0.2]}, r"radius: should be \[low, high\]"),
        ({"radius": [0.3, 0.45]}, "lower radius or roughness"),
        ({"radius": [0.02, 0.03], "roughness": 3}, "lower radius or roughness"),
        ({"strain": [0.001, 0.1]}, "strain"),
    ],
)
def test_a_plate_that_cannot_be_meshed_or_stretched_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        resolve("elasticity", "small", options)


@pytest.mark.parametrize(
    "name",
    ["n6x1_p2_g4_s1_tol0.1", "n8x1_p2_g4_s0_tol0.1", "n400x90_p2_g4_s1_tol1", "8"],
)
def test_a_rung_that_cannot_be_solved_is_refused(name):
    with pytest.raises(InputError, match="unknown rung"):
        resolve("elasticity", "smoke", {}).ladder().rung(name)
