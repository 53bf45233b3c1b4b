"""Errors on meshes are integrals, whatever mesh each side has."""

import numpy as np
import pytest
from scipy.spatial import Delaunay

from jaxbreak import InputError, Layout
from jaxbreak.core import mesh, metrics, ragged
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.errors import SolverFailed
from jaxbreak.core.layout import FIELDS, Nodes
from jaxbreak.core.locating import interpolated
from jaxbreak.core.mesh import checked
from jaxbreak.core.mesh_task import MeshTask
from jaxbreak.core.section import section
from tests.mesh.rings import field, ring

CUBE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]] * 2, float)
CUBE[4:, 2] = 1


def solution(own, values):
    return mesh.batch([own]) | {FIELDS: ragged.of([np.atleast_2d(values)[None]])}


def error(ours, true, metric="nrmse"):
    channels = tuple("uv"[: true[FIELDS][0].shape[1]])
    task = MeshTask(Layout(0, channels, (1,), mesh=Nodes(2, 3)), 0, error=metric)
    return metrics.overall(task.compare(ours, InMemory(true), slice(0, 1)), "avg", 0)


def linear(own):
    return 3 + own.points @ np.array([1, -2, 0.5])[: own.points.shape[1]]


def graded_cube(count, seed):
    points = np.r_[CUBE, np.random.default_rng(seed).random((count, 3)) ** 2]
    return checked(points, Delaunay(points).simplices)


def refined(own, values, chosen):
    """A node at the centre of each chosen triangle. The function stays the same."""
    cells = own.cells[chosen]
    centres = len(own.points) + np.arange(len(cells))
    thirds = [np.c_[np.delete(cells, i, axis=1), centres] for i in range(3)]
    points = np.r_[own.points, own.points[cells].mean(axis=1)]
    finer = checked(points, np.concatenate([own.cells[~chosen], *thirds]))
    return finer, np.r_[values, values[cells].mean(axis=1)]


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (checked(*ring(0.3, 9, 3, 3)), checked(*ring(0.3, 50, 20, 2))),
        lambda: (graded_cube(30, 0), graded_cube(400, 1)),
        lambda: (checked(*ring(0.3, 300, 150)), checked(*ring(0.3, 500, 199))),
    ],
    ids=["beyond a coarse boundary", "tetrahedra", "100,000 nodes"],
)
def test_a_linear_field_is_scored_exactly(pair):
    ours, true = pair()
    truth = solution(true, linear(true))
    assert error(solution(ours, linear(ours)), truth) < 1e-12
    assert error(solution(ours, 1.25 * linear(ours)), truth) == pytest.approx(0.25)


def test_a_point_takes_its_own_cell_among_cells_stretched_a_thousandfold():
    x, y = np.linspace(0, 1, 4), np.linspace(0, 1, 120) ** 3
    points = np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)
    own, random = Delaunay(points), np.random.default_rng(0)
    values, wanted = random.random(len(points)), random.random((500, 2)) ** [1, 4]
    cells = own.find_simplex(wanted)
    maps = own.transform[cells]
    shares = np.einsum("pij,pj->pi", maps[:, :2], wanted - maps[:, 2])
    shares = np.c_[shares, 1 - shares.sum(axis=1)]
    expected = (values[own.simplices[cells]] * shares).sum(axis=1)
    found = interpolated(values, checked(points, own.simplices), wanted)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_refining_a_mesh_locally_changes_no_error():
    ours, true = checked(*ring(0.3, 12, 4)), checked(*ring(0.3, 96, 32))
    values = field(0.3, ours.points) + 0.3 * (ours.points[:, 0] > 0)
    truth = field(0.3, true.points)
    before = error(solution(ours, values), solution(true, truth))

    def on_the_right(own, values):
        for _ in range(2):
            chosen = own.points[own.cells, 0].min(axis=1) > 0.1
            own, values = refined(own, values, chosen)
        return solution(own, values)

    assert error(on_the_right(ours, values), solution(true, truth)) == pytest.approx(
        before, rel=1e-9
    )
    assert error(solution(ours, values), on_the_right(true, truth)) == pytest.approx(
        before, rel=1e-3
    )


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("nrmse", (0.545 / 2) ** 0.5 / 10),
        ("worst_channel", 0.545**0.5 / 10),
        ("channel_nrmse", 0.545**0.5 / 20),
        (lambda ours, true: np.abs(ours - true).max(), 0.1),
    ],
)
def test_errors_are_integrals(metric, expected):
    """The mean of r² over a ring from 0.3 to 1 is 0.545, and less over its nodes."""
    own = checked(*ring(0.3, 200, 60, 3))
    true = np.ones((2, len(own.points)))
    ours = true + np.outer([0.1, 0], np.hypot(*own.points.T))
    found = error(solution(own, ours), solution(own, true), metric)
    assert found == pytest.approx(expected, rel=1e-3)


def test_the_variance_of_vrmse_is_an_integral():
    own = checked(*ring(0.3, 200, 60, 3))
    x = own.points[:, 0]
    found = error(solution(own, x + 0.1), solution(own, x), "vrmse")
    assert found == pytest.approx(0.1 / (0.545 / 2) ** 0.5, rel=1e-3)


def test_nan_at_one_node_is_an_infinite_error():
    ours, true = checked(*ring(0.3, 80, 30)), checked(*ring(0.3, 12, 2))
    values = linear(ours)
    values[len(values) // 2 + 3] = np.nan
    assert error(solution(ours, values), solution(true, linear(true))) == np.inf


@pytest.mark.parametrize(
    ("radius", "scale", "whose"),
    [(0.15, 1, "it"), (0.6, 1, "the reference"), (0.3, 1000, "the reference")],
)
def test_a_mesh_of_another_domain_is_refused(radius, scale, whose):
    points, cells = ring(radius, 16, 4)
    ours, true = checked(scale * points, cells), checked(*ring(0.3, 50, 20))
    with pytest.raises(
        SolverFailed, match=f"sample 0 .*another domain.*only {whose} c"
    ):
        error(solution(ours, linear(ours)), solution(true, linear(true)))


def quadratic(corners, edges):
    return np.r_[corners, [corners[[*map(int, e)]].mean(axis=0) for e in edges.split()]]


@pytest.mark.parametrize(
    ("ndim", "points", "volume"),
    [
        (2, CUBE[:4], 1),
        (2, quadratic(CUBE[[0, 1, 3]], "01 12 20"), 1 / 2),
        (3, CUBE, 1),
        (3, CUBE[:5], 1 / 3),
        (3, CUBE[[0, 1, 3, 4, 5, 7]], 1 / 2),
        (3, quadratic(CUBE[[0, 1, 3, 4]], "01 12 20 03 13 23"), 1 / 6),
    ],
)
def test_other_cells_are_split_into_simplices_that_fill_them(ndim, points, volume):
    own = mesh.of_blocks(points, [(ndim, np.arange(len(points))[None])])
    assert own.weights().sum() == pytest.approx(volume)
    assert own.weights().min() > 0


def moved(points, cells):
    points[12] = 1.2 * points[24]
    return points, cells


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (moved, r"cells \d+ and \d+ overlap, so one is inverted"),
        (lambda p, c: (p, np.r_[c, c[5:6, ::-1]]), "cells 5 and 72 overlap"),
        (lambda p, c: (p, np.r_[c, [[0, 12, 24]]]), "cell 72 is degenerate"),
        (lambda p, c: (p.T, c), "points have shape .*transpose"),
        (lambda p, c: (p, c.T), "cells have shape .*transpose"),
        (lambda p, c: (p, c + 1), "nodes 1 to 48, but .* from 0 to 47"),
        (lambda p, c: (p * np.nan, c), "point 0 is NaN"),
    ],
)
def test_a_bad_mesh_is_refused(spoil, message):
    with pytest.raises(InputError, match=message):
        checked(*spoil(*ring(0.3, 12, 3)))


def test_cells_may_have_either_orientation():
    points, cells = ring(0.3, 12, 3)
    np.testing.assert_allclose(
        checked(points, np.sort(cells)).weights(), checked(points, cells).weights()
    )


def test_a_solid_is_pictured_by_its_middle_slice():
    cube = graded_cube(100, 0)
    plane, onto = section(cube)
    assert plane.weights().sum() == pytest.approx(1)
    np.testing.assert_allclose(onto(linear(cube)), linear(plane) + 0.25)
