"""The model of work follows the device, and a plan follows the recorded model."""

import itertools

import numpy as np
import pytest

from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.spectral import probes, work

COUNTS = np.array([probe.counts() for probe in probes.PROBES])
USUAL = np.array(work.USUAL)


def test_a_device_that_is_faster_at_everything_keeps_the_usual_rates():
    noise = [1.3, 0.8, 1, 1.1, 0.9]
    assert probes.fitted(COUNTS, 1e-12 * COUNTS @ USUAL * noise) == work.USUAL


@pytest.mark.parametrize(
    "faster",
    [
        ("step_product", "transform_product", "spline_product"),
        ("butterfly", "fft_value"),
    ],
)
def test_the_fit_predicts_the_rungs_of_a_device_with_other_strengths(faster):
    true = work.USUAL._replace(**{n: getattr(work.USUAL, n) / 10 for n in faster})
    ladder = resolve("navier_stokes", "paper", {}).ladder()

    def spread(rates):
        ratios = [
            work.work(ladder.paths, rung.fidelity, rates)
            / work.work(ladder.paths, rung.fidelity, true)
            for rung in ladder.candidates()[::5]
        ]
        return max(ratios) / min(ratios)

    assert spread(work.USUAL) > 4
    assert spread(probes.fitted(COUNTS, 1e-11 * COUNTS @ true)) < 1.8


def test_each_probe_is_timed_on_the_device(monkeypatch):
    seconds = itertools.cycle([1, 1, 1, 1, 1e3])
    timed = []

    def warm_up(run):
        timed.append(run().shape[1:])
        return next(seconds)

    monkeypatch.setattr(probes.clock, "warm_up", warm_up)
    rates = probes.measured_rates.__wrapped__()
    assert timed[:5] == [(p.frames, 1, p.points, p.points) for p in probes.PROBES]
    assert (COUNTS @ rates / (COUNTS @ USUAL)).argmax() == 4
