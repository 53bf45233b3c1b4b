"""Geometry, meshes, Reynolds numbers and rungs: all that comes before PyFR."""

import itertools
import pickle

import numpy as np
import pytest

from jaxbreak import InputError, dry_run
from jaxbreak.experiments import breakflow_reynolds
from jaxbreak.solvers.breakflow import cylinder, geometry, mesh
from jaxbreak.solvers.breakflow.presets import PRESETS
from jaxbreak.solvers.registry import resolve
from tests.helpers import python

shapely = pytest.importorskip("shapely", reason='pip install ".[breakflow]"')


def test_seed_0_gives_the_authors_layout():
    upper = [(13, 8, 3, 4, 120), (19, 12, 3, 2, 105)]
    assert list(geometry.obstacles(0, False)) == upper + [
        (x, -y, w, h, -angle) for x, y, w, h, angle in upper
    ]


def test_layouts_are_symmetric_spaced_and_capped():
    layouts = [geometry.obstacles(seed, True) for seed in range(60)]
    assert len(set(layouts)) == 60
    assert any(rectangle.y == 0 for layout in layouts for rectangle in layout)
    for layout in layouts:
        polygons = [shapely.Polygon(rectangle.corners()) for rectangle in layout]
        assert 0 < sum(polygon.area for polygon in polygons) < 60 + 1e-9
        assert all(
            a.distance(b) > 2 - 1e-9 for a, b in itertools.combinations(polygons, 2)
        )
        fluid = geometry.fluid(layout, 64)
        np.testing.assert_array_equal(fluid, fluid[:, ::-1])


def test_the_mask_is_false_inside_a_turned_rectangle():
    # 4.5 along x, on a grid of whole numbers.
    fluid = geometry.fluid((geometry.Rectangle(10, 5, 2.5, 4.5, 90),), 51)
    assert np.argwhere(~fluid).tolist() == [
        [x, 25 + y] for x in range(8, 13) for y in range(4, 7)
    ]


def test_seed_0_gives_the_authors_mesh(tools, tmp_path):
    code = (
        "import pickle, pathlib; from jaxbreak.solvers.breakflow import mesh; p = "
        "pathlib.Path('triangles');p.write_bytes(pickle.dumps(mesh.write(*pickle.loads(p.read_bytes()), "
        "pathlib.Path('m.msh'))))"
    )
    (tmp_path / "triangles").write_bytes(
        pickle.dumps((geometry.obstacles(0, False), PRESETS["paper"].sizes))
    )
    python("-c", code, cwd=tmp_path)
    triangles = pickle.loads((tmp_path / "triangles").read_bytes())
    assert len(triangles) == pytest.approx(16_944, rel=0.005)  # rounding moves a few
    assert mesh.least_inradius(triangles) == pytest.approx(0.0716, rel=0.1)
    assert shapely.area(shapely.polygons(triangles)).sum() == pytest.approx(
        50**2 - 2 * (12 + 6)
    )


def test_the_inradius_of_a_right_triangle():
    assert mesh.least_inradius(
        np.array([[[0, 0], [6, 0], [0, 8]], [[0, 0], [0, 3], [4, 0]]])
    ) == pytest.approx(1)


def test_bins_bound_the_inflow_and_share_their_obstacles():
    def cases(**options):
        problem = resolve("breakflow", "small", options)
        return [problem.case(problem.ladder().reference, seed) for seed in range(40)]

    low, high, mixed = cases(reynolds="10-40"), cases(reynolds=["90-160"]), cases()
    assert all(10 < 200 * case.inflow <= 40 for case in low)
    assert all(90 < 200 * case.inflow <= 160 for case in high)
    assert set(np.digitize([200 * case.inflow for case in mixed], [40, 90])) == {
        0,
        1,
        2,
    }
    assert [case.obstacles for case in low] == [case.obstacles for case in high]


def test_the_paper_ladder_keeps_the_cfl_number_and_the_tuned_one_searches_more():
    problem = resolve("breakflow", "small", {"coarsenings": [1.4, 2, 3]})
    assert problem.ladder().reference.name == "h1_dt0.125_p2"
    assert [rung.name for rung in problem.ladder().paper] == [
        "h3_dt0.3571_p2",
        "h2_dt0.25_p2",
        "h1.4_dt0.1667_p2",
    ]
    assert problem.case(problem.ladder().rung("h2_dt0.5_p1"), 0).sizes.wall == 2
    assert PRESETS["paper"].scheme.cycle() == [
        (3, 1),
        (2, 1),
        (1, 1),
        (0, 2),
        (1, 1),
        (2, 1),
        (3, 4),
    ]


def test_mirror_scoring_forgives_the_side_of_the_wake_and_nothing_else():
    true = np.random.default_rng(0).standard_normal((2, 3, 3, 4, 4), np.float32)
    predicted = np.stack(
        [true[0, ..., ::-1] * np.float32([1, -1, 1])[:, None, None], true[1] + 0.1]
    )
    mirrored = resolve("breakflow", "small", {"mirror": True})
    aligned = mirrored.task().align(predicted, true)
    np.testing.assert_array_equal(aligned, [true[0], predicted[1]])
    assert resolve("breakflow", "small", {}).task().align is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reynolds": 100}, "reynolds.*'10-40', '40-90' or '90-160'"),
        ({"center_line": False}, "did you mean 'centre_line'"),
        ({"coarsenings": [0.5]}, "coarsenings.*greater than 1"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        resolve("breakflow", "small", options)


@pytest.mark.slow
def test_the_paper_scale_plans():
    assert "Total budget: 5,940,000 s" in dry_run(breakflow_reynolds.study("paper"))


def test_shedding_is_read_from_whole_periods():
    time = np.arange(0, 47, 0.1)
    lift = 0.3 * np.sin(2 * np.pi * time / 13.33 + 1)
    assert cylinder.shedding(time, 1.5 + lift, lift) == pytest.approx(
        (2 / 13.33, 1.5, 0.3 / 2**0.5), rel=5e-3
    )
