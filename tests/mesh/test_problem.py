"""A solver on meshes: its variants, its storage and its mistakes."""

import os
from collections import Counter

import numpy as np
import pytest
import xarray

import jaxbreak
from jaxbreak import InputError
from jaxbreak.core.layout import CELLS, FIELDS, POINTS, REDRAWN
from jaxbreak.solvers.problem import seeds, small_seed
from jaxbreak.solvers.source import Source
from jaxbreak.storage import formats, store
from jaxbreak.storage.folder import RunFolder
from tests.mesh import rings


def radius_of(split, index):
    seed = small_seed(int(seeds(0, split, range(index, index + 1))[0]))
    return rings.inputs(seed, 8)["radius"]


def filled(problem, group, split, count):
    return Source(problem, problem.ladder().reference, 0, "").fill(group, split, count)


def failing_at(radius):
    def mesh(case, n):
        if case["radius"] == radius:
            raise RuntimeError("no mesh")
        return rings.remeshed(case, n)

    return rings.problem(mesh=mesh)


def test_quantities_are_variants_from_one_set_of_solves(tmp_path):
    solves = Counter()

    def solver(case, mesh, n):
        solves[case["radius"], n] += 1
        return rings.solver(case, mesh, n)

    def nodes(mesh, u):
        return len(mesh.points)

    problem = rings.problem(
        mesh=rings.morphed, solver=solver, quantities={"peak": rings.peak, "n": nodes}
    )
    jaxbreak.run_study(rings.study({"name": problem, "label": "ring"}), tmp_path)
    found = {one.variant: one for one in formats.comparisons(RunFolder(tmp_path))}
    assert [*found] == ["main", "peak", "n"]
    errors = {
        name: np.sqrt(one.rungs[0].test.squared_error / one.rungs[0].test.squared_norm)
        for name, one in found.items()
    }
    np.testing.assert_allclose(errors["peak"], (17 / 16) / (65 / 64) - 1, rtol=1e-4)
    np.testing.assert_allclose(errors["n"], 1 - (12 * 5) / (24 * 9), rtol=1e-6)
    assert solves[radius_of("test", 3), 8] == solves[radius_of("test", 3), 4] == 1
    assert len({one.rungs[0].solve_s for one in found.values()}) == 1


def test_storage_is_ragged_and_grows(tmp_path):
    filled(rings.problem(), tmp_path, "train", 2)
    data = filled(rings.problem(), tmp_path, "train", 5)
    meshes = [rings.remeshed({"radius": radius_of("train", i)}, 8) for i in range(5)]
    for i in (4, 0, 2):
        np.testing.assert_array_equal(data.read(POINTS, i).T, meshes[i][0])
        np.testing.assert_array_equal(data.read(CELLS)[i].T, meshes[i][1])
        true = rings.solver({"radius": radius_of("train", i)}, meshes[i], 8)
        np.testing.assert_allclose(data.read(FIELDS, [i])[0][0, 0], true, rtol=1e-6)
    counts = [len(points) for points, _ in meshes]
    assert len(set(counts)) > 1
    assert xarray.open_zarr(tmp_path, consolidated=False).sizes["node"] == sum(counts)
    assert store.lacking(tmp_path, 7) == 2


def test_another_sample_stands_in_for_a_training_sample_whose_mesh_fails(tmp_path):
    with pytest.warns(
        UserWarning, match="train sample 3 .*mesh: RuntimeError: no mesh"
    ):
        data = filled(failing_at(radius_of("train", 3)), tmp_path, "train", 6)
    is_kept = np.isclose(data.read("radius"), [radius_of("train", i) for i in range(6)])
    assert [*np.flatnonzero(~is_kept)] == [*np.flatnonzero(data.read(REDRAWN))] == [3]
    assert np.hypot(*data.read(POINTS, 3)).min() == pytest.approx(
        data.read("radius", 3)
    )


@pytest.mark.slow
def test_a_mesher_that_crashes_its_process_loses_no_other_work(tmp_path):
    radius = radius_of("train", 3)

    def mesh(case, n):
        if case["radius"] == radius:
            os._exit(1)
        return rings.remeshed(case, n)

    with pytest.warns(UserWarning, match="train sample . .*its process died"):
        data = filled(rings.problem(mesh=mesh, processes=2), tmp_path, "train", 8)
    assert data.read(REDRAWN)[3] and data.read(REDRAWN).sum() <= 2


@pytest.mark.slow
def test_the_report_counts_the_samples_that_were_drawn_again(tmp_path):
    study = rings.study(failing_at(radius_of("train", 3)), "gp")
    problem = study.problems[0].name.replace(quantities={"p": rings.peak}, quantity="p")
    with pytest.warns(UserWarning, match="train sample 3"):
        report = jaxbreak.run_study(study.replace(problems=problem), tmp_path)
    assert "For 1, the mesh or solve failed" in report.page.read_text()


def test_a_test_sample_is_never_replaced(tmp_path):
    with pytest.raises(
        InputError, match=r"test sample 2 \(seed \d+, fidelity 8\): mesh"
    ):
        filled(failing_at(radius_of("test", 2)), tmp_path, "test", 4)


def test_a_rung_of_another_domain_fails_alone(tmp_path):
    def mesh(case, n):
        return rings.remeshed({"radius": 0.05} if n == 5 else case, n)

    problem = rings.problem(mesh=mesh, fidelities=[8, 5, 4])
    jaxbreak.run_study(rings.study(problem), tmp_path, progress=False)
    (found,) = formats.comparisons(RunFolder(tmp_path))
    assert [rung.name for rung in found.rungs] == ["4"]
    assert "sample 0 is of another domain" in found.failed_rungs["5"]


def jittered(case, n):
    points, cells = rings.remeshed(case, n)
    return points * np.random.default_rng().uniform(1, 1.001), cells


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"solver": lambda case, mesh, n: np.ones(len(mesh[1]))},
            r"seed 0 at fidelity 8: solver: returns shape .* values on its cells",
        ),
        ({"solver": lambda case, mesh, n: mesh[0]}, "nodes.*transpose it"),
        (
            {"mesh": lambda case, n: 3},
            r"seed 0 .*mesh: should return \(points, cells\)",
        ),
        ({"mesh": jittered}, "two different meshes"),
        ({"inputs": lambda seed, n: {"radius": 0.3, "cells": 1}}, "the name 'cells'"),
        ({"quantities": {"u": lambda mesh, u: 1 / 0}}, "quantities: u raised Zero"),
        ({"quantity": "peek", "quantities": {"peak": rings.peak}}, "mean 'peak'"),
        ({"deliver": np.max}, "name the function in `quantities`"),
        ({"jit": True}, "jit: that is for a solver on a grid"),
    ],
)
def test_the_dry_run_names_a_mistake(keys, message):
    with pytest.raises(InputError, match=message):
        jaxbreak.dry_run(rings.study(rings.problem(**keys)))


def test_nodal_values_from_a_steady_problem_are_refused_by_the_dry_run():
    problem = jaxbreak.SteadyProblem(
        inputs=rings.inputs,
        solver=lambda case, n: np.ones(int(n * case["radius"])),
        jit=False,
        fidelities=[1000, 500],
    )
    with pytest.raises(InputError, match="use a MeshProblem"):
        jaxbreak.dry_run(rings.study(problem))
