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
