"""A ring with a hole of random radius, whose solver is a formula with a known error."""

import numpy as np

import jaxbreak


def ring(radius, around, across, grading=2):
    r = radius + (1 - radius) * np.linspace(0, 1, across + 1) ** grading
    angle = 2 * np.pi * np.arange(around) / around
    points = np.stack([np.outer(r, np.cos(angle)), np.outer(r, np.sin(angle))], -1)
    here = np.arange(across * around).reshape(across, around)
    beside = np.roll(here, -1, axis=1)
    quads = np.stack([here, beside, beside + around, here + around], -1).reshape(-1, 4)
    return points.reshape(-1, 2), np.r_[quads[:, :3], quads[:, [0, 2, 3]]]


def inputs(seed, n):
    return {"radius": np.random.default_rng(seed).uniform(0.2, 0.4)}


def remeshed(case, n):
    return ring(case["radius"], round(n * (2 + 5 * case["radius"])), n)


def morphed(case, n):
    return ring(case["radius"], 3 * n, n)


def field(radius, points):
    return 1 + radius * (1 + points[:, 0]) / np.hypot(*points.T)


def solver(case, mesh, n):
    return field(case["radius"], mesh[0]) * (1 + 1 / n**2)


def peak(mesh, u):
    return u.max()


def problem(**keys):
    usual = {"inputs": inputs, "mesh": remeshed, "solver": solver}
    return jaxbreak.MeshProblem(**usual | {"fidelities": [8, 4], "processes": 1} | keys)


def study(problem, models=(), **keys):
    usual = {"test_trajectories": 4, "validation_trajectories": 3, "scale": "smoke"}
    if models:
        usual |= {"budgets": 0.4, "data_shares": 0.5, "max_trajectories": 24}
    return jaxbreak.Study(problems=problem, models=models, **usual | keys)
