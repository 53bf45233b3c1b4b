"""A user adds a kind of problem without editing jaxbreak."""

import shutil

import numpy as np
import pytest

import jaxbreak
from tests.study import own_kinds, tiny


def test_a_subclass_of_problem_is_raced_from_a_users_module(tmp_path):
    shutil.copy(own_kinds.__file__, tmp_path / "euler.py")
    entry = '[{name = "euler:Decay", options = {rate = 0.3}}]'
    study = tiny.write(tmp_path, tiny.STUDY.replace('"decay:problem"', entry))
    report = jaxbreak.run_study(study, tmp_path / "out", progress=False)
    assert not report.failures and "pays off" in str(report)

    true, coarse = ((1 - 0.3 / n) ** (n * np.arange(1, 4)) for n in (64, 1))
    error = np.linalg.norm(coarse - true) / np.linalg.norm(true)
    searched = report.ladder.query("rung == '1_step'")
    assert searched.nrmse_avg.item() == pytest.approx(error, rel=1e-4)


class Recording(jaxbreak.Dataset):
    """Exact decay at the problem's rate, from a constant state."""

    names = ("start", "fields")
    price_s = 2.0

    def __len__(self):
        return 4

    def request(self, indices):
        start = np.arange(1.0, 5)[:, None, None] * np.ones(8)
        fields = start[:, None] * np.exp(-0.1 * np.arange(4))[:, None, None]
        arrays = {"start": np.float32(start), "fields": np.float32(fields)}
        return lambda: {name: arrays[name][at] for name, at in indices.items()}


class Halved(jaxbreak.TrajectoryTask):
    def compare(self, outputs, data, rows):
        return super().compare({"fields": outputs["fields"] / 2}, data, rows)


class JaxEuler(jaxbreak.Compiled):
    values, adaptive = 8, False

    def __init__(self, rate, steps):
        factors = (1 - rate / steps) ** (steps * np.arange(4.0))[:, None, None]
        self.function = lambda u: u[:, None] * factors

    def arguments(self, inputs):
        return inputs["start"]

    def __call__(self, inputs):
        return {"fields": np.asarray(self.apply(self.arguments(inputs)))}


class Recorded(own_kinds.Decay):
    def existing(self, split):
        return Recording()

    def task(self, given_frames=1):
        return Halved(self.layout, given_frames)

    def method(self, rung):
        return JaxEuler(self.rate, rung.fidelity)


def test_a_users_task_scores_a_users_jax_method_on_a_users_dataset(tmp_path):
    report = jaxbreak.measure_ladder(
        Recorded(), tmp_path, test_trajectories=4, progress=False
    )
    assert not report.failures
    true, coarse = np.exp(-0.1 * np.arange(1, 4)), 0.95 ** (2 * np.arange(1, 4))
    error = np.linalg.norm(coarse / 2 - true) / np.linalg.norm(true)
    listed = report.ladder.query("ladder == 'paper' and rung == '2_steps'")
    assert listed.nrmse_avg.item() == pytest.approx(error, rel=1e-5)
