import sys
import time
from pathlib import Path

import exponax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak import (
    CommandProblem,
    DataProblem,
    FunctionProblem,
    InputError,
    SteadyProblem,
)
from jaxbreak.core import metrics
from jaxbreak.core.errors import SolverFailed
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.source import Source
from jaxbreak.storage.store import Stored

SEEDS = seeds(0, "test", range(3))


def solve(problem, name=None, count=3):
    ladder = problem.ladder()
    method = problem.method(ladder.rung(name) if name else ladder.reference)
    return method({"start": problem.sampler()(SEEDS[:count])})["fields"]


def initial(key, fidelity):
    return jax.random.uniform(key) * jnp.ones(fidelity["n"])


def euler(u, fidelity):
    """u' = −u to t = 1, on a grid of n points."""
    return jnp.stack([u, u * (1 - 1 / fidelity["steps"]) ** fidelity["steps"]])[:, None]


FIDELITIES = [{"n": 4, "steps": 100}, {"n": 2, "steps": 2}]


def test_a_coarse_rung_starts_from_the_same_key_and_is_upsampled_by_the_users_function():
    def upsample(fields, grid):
        return fields.repeat(2, axis=-1)

    problem = FunctionProblem(
        initial=initial, solver=euler, fidelities=FIDELITIES, upsample=upsample
    )
    true, coarse = solve(problem), solve(problem, "n2_steps2")
    assert true.shape == coarse.shape == (3, 2, 1, 4)
    assert len(np.unique(true[:, 0])) == 3
    np.testing.assert_allclose(coarse[:, 1], true[:, 0] / 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, r"shape \(2, 1, 2\) at fidelity n2_steps2.*give `upsample`"),
        ({"solver": lambda u, fidelity: u}, r"solver: returns shape \(4,\)"),
        (
            {"solver": lambda u, fidelity: fidelity["dt"]},
            "solver at fidelity n4_steps100 raised KeyError",
        ),
        ({"initial": lambda key, fidelity: (key, key)}, "should return one array"),
        ({"fidelities": FIDELITIES[:1] * 2}, "each should appear once"),
        ({"fidelity": 1}, "did you mean 'fidelities'"),
    ],
)
def test_a_function_that_does_not_fit_is_refused_at_once(changes, message):
    with pytest.raises(InputError, match=message):
        FunctionProblem(
            **{"initial": initial, "solver": euler, "fidelities": FIDELITIES} | changes
        )


def program(tmp_path, body, *extra, **settings):
    script = tmp_path / "my solver; é.py"
    script.write_text(
        f"import sys, time, numpy as np\nn, seed, out = sys.argv[1:4]\n{body}\n",
        encoding="utf-8",
    )
    command = [sys.executable, script, "{fidelity}", "{seed}", "{out}", *extra]
    return CommandProblem(
        command=command, fidelities=[8, 2], frames=1, grid=[3], **settings
    )


def test_a_programs_timing_samples_are_its_scored_runs(tmp_path):
    body = f"""
np.save(out, np.full((2, 1, 3), int(seed) + 1 / int(n)))
open(sys.argv[4], "w").write(str(int(seed) ** 2 / 1e4))
open({str(tmp_path / "log")!r}, "a").write(sys.argv[5] + "\\n")
"""
    problem = program(tmp_path, body, "{seconds}", "$HOME {braces}", processes=2)
    np.testing.assert_array_equal(solve(problem, "2")[:, 0, 0, 0], SEEDS + 0.5)
    timing = problem.method(problem.ladder().rung("2")).time({"start": SEEDS})
    assert timing.seconds == pytest.approx(np.mean(SEEDS**2) / 1e4 / 2)
    # A repeat fills the last round.
    assert (tmp_path / "log").read_text().splitlines() == ["$HOME {braces}"] * 4


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("sys.exit('mesh not found')", "exited with status 1:\nmesh not found"),
        ("pass", "left no readable"),
        ("np.savez(open(out, 'wb'), np.ones((2, 1, 3)))", "as `numpy.save` writes it"),
        ("np.save(out, np.full((2, 1, 3), 1j))", "complex field.*two channels"),
        ("np.save(out, np.ones((1, 1, 3)))", r"gives shape \(1, 1, 3\)"),
        ("time.sleep(60)", "ran past timeout_s"),
    ],
)
def test_a_failing_program_is_named_with_its_cause(tmp_path, body, message):
    problem = program(tmp_path, body, timeout_s=1 if "sleep" in body else None)
    with pytest.raises(InputError, match=message):
        solve(problem, count=1)


def test_one_failing_copy_stops_the_others_and_their_children(tmp_path):
    body = f"""
import os, subprocess
pid = {str(tmp_path / "pid")!r}
if int(seed) == {SEEDS[0]}:
    child = subprocess.Popen(["sleep", "600"])
    open(pid + "~", "w").write(str(child.pid))
    os.rename(pid + "~", pid)
    child.wait()
while not os.path.exists(pid):
    time.sleep(0.05)
sys.exit(3)
"""
    problem = program(tmp_path, body, processes=2)
    with pytest.raises(InputError, match="exited with status 3"):
        solve(problem, count=2)
    status = Path("/proc", (tmp_path / "pid").read_text(), "status")
    time.sleep(1)
    assert not status.exists() or "zombie" in status.read_text()


def test_stored_runs_are_charged_their_own_times_within_the_budget(tmp_path):
    body = "np.save(out, np.ones((2, 1, 3))); open(sys.argv[4], 'w').write(str((2 + int(seed)) / 1e3))"
    problem = program(tmp_path, body, "{seconds}", processes=2)
    source = Source(problem, problem.ladder().reference, 0, "key")
    # Seeds 0, 3 and 6, two at a time.
    data = source.fill(tmp_path / "train", "train", 3)
    assert source.method.recorded_timing(data).samples == (1e-3, 2.5e-3, 4e-3)
    np.testing.assert_allclose(data.costs(), [1e-3, 3.5e-3, 7.5e-3])


def test_a_reported_time_must_fit_inside_the_run(tmp_path):
    body = "np.save(out, np.ones((2, 1, 3))); open(sys.argv[4], 'w').write('640')"
    with pytest.raises(InputError, match=r"reported 640 seconds.*not milliseconds"):
        solve(program(tmp_path, body, "{seconds}"), count=1)


def test_a_script_that_cannot_start_is_explained(tmp_path):
    (script := tmp_path / "solver").write_text("print()")
    script.chmod(0o755)
    command = [script, "{seed}", "{out}", "{fidelity}"]
    with pytest.raises(InputError, match="needs a #! line"):
        solve(CommandProblem(command=command, fidelities=[1], frames=1, grid=[3]))


def test_a_programs_seeds_fit_32_bits_and_a_stored_set_keeps_its_own(tmp_path):
    problem = program(tmp_path, "np.save(out, np.full((2, 1, 3), int(seed) / 2**32))")
    first, second = (problem.sampler()(seeds(d, "test", range(3))) for d in (0, 1))
    np.testing.assert_array_equal(first, SEEDS)
    assert second.max() < 2**31 and not set(first) & set(second)
    method = problem.method(problem.ladder().reference)
    assert method({"start": seeds(5, "test", range(1))})["fields"].max() == 5


def test_a_jax_upsample_runs_beside_no_program(tmp_path):
    body = "time.sleep(int(seed) / 10); np.save(out, np.ones((2, 1, 2)))"
    resize = jax.jit(lambda u, grid: jnp.resize(u, (2, 1, *grid)), static_argnums=1)
    problem = program(tmp_path, body, processes=2, upsample=resize)
    np.testing.assert_array_equal(solve(problem), np.ones((3, 2, 1, 3)))


def error_of(problem, folder, rung):
    data = Source(problem, problem.ladder().reference, 0, "key").fill(
        folder, "test", 2, keep_starts=True
    )
    method = problem.method(problem.ladder().rung(rung))
    return metrics.per_trajectory(
        problem.task().score(method, data), problem.task().given_frames
    )


def waves(xp, solver, **keys):
    return FunctionProblem(
        initial=lambda key, _: xp.arange(1.0, 9)[None],
        solver=solver,
        fidelities=[1, -1],
        **keys | ({"jit": False, "processes": 1} if xp is np else {}),
    )


@pytest.mark.parametrize("xp", [jnp, np])
def test_both_parts_of_a_complex_field_are_scored(tmp_path, xp):
    problem = waves(xp, lambda u, sense: xp.stack([u, u * xp.exp(0.3j * sense)]))
    assert problem.layout.channels == ("u_real", "u_imag")
    assert error_of(problem, tmp_path, "-1") == pytest.approx(2 * np.sin(0.3))
    real = waves(xp, lambda u, _: xp.fft.ifft(xp.fft.fft(xp.stack([u, u / 3]))))
    assert real.layout.channels == ("u",)


def test_a_small_complex_channel_is_not_taken_for_rounding():
    def solver(u, sense):
        return jnp.stack([jnp.concatenate([1e5 + u, jnp.exp(1j * sense * u)])] * 2)

    assert len(waves(jnp, solver).layout.channels) == 4


def test_a_rung_is_masked_by_the_references_land(tmp_path):
    def solver(case, land):
        return jnp.where(jnp.arange(32) < land, jnp.nan, 1.0)

    def inputs(key, _):
        return {"a": solver(None, 3)}

    steady = SteadyProblem(inputs=inputs, solver=solver, fidelities=[3, 5], masked=True)
    assert not error_of(steady, tmp_path / "a", "5").any()
    holed = steady.replace(
        solver=lambda c, n: solver(c, 3).at[20].set(1 if n == 3 else jnp.nan)
    )
    assert np.isinf(error_of(holed, tmp_path / "c", "5")).all()
    assert Stored(tmp_path / "a", 2, 0).read("a", 0)[2:4].tolist() == [0, 1]
    coast = waves(
        jnp, lambda u, s: jnp.stack([solver(None, 4 - s)[None, :8]] * 2), masked=True
    )
    assert not error_of(coast, tmp_path / "b", "-1").any()


def test_a_set_of_format_1_is_extended_with_its_own_wide_seeds(tmp_path):
    problem = program(tmp_path, "np.save(out, np.full((2, 1, 3), int(seed) / 2**32))")
    source = Source(problem, problem.ladder().reference, 5, "key", is_format_1=True)
    assert (source.fill(tmp_path / "set", "train", 2).read("fields") == 5).all()


def test_a_programs_complex_file_fills_two_channels(tmp_path):
    body = "np.save(out, np.full((2, 1, 3), 1 + 2j))"
    fields = solve(program(tmp_path, body, channels=["re", "im"]), count=1)
    np.testing.assert_array_equal(fields[0, 0, :, 0], [1, 2])


@pytest.mark.parametrize("xp", [jnp, np])
def test_nan_over_land_is_a_mask_and_nan_at_sea_a_divergence(tmp_path, xp):
    def solver(u, sense, coast=3):
        later = xp.where(u < coast if sense < 0 else u < 3, xp.nan, u * (9 + sense))
        return xp.stack([xp.where(u < 3, xp.nan, u), later])

    with pytest.raises(InputError, match="set masked = true"):
        error_of(waves(xp, solver), tmp_path / "a", "-1")
    problem = waves(xp, solver, masked=True)
    assert error_of(problem, tmp_path / "b", "-1") == pytest.approx(0.2)
    flooded = waves(xp, lambda u, sense: solver(u, sense, 4), masked=True)
    assert np.isinf(error_of(flooded, tmp_path / "c", "-1")).all()


def halving(u, include_init):
    return exponax.rollout(lambda u: u / 2, 3, include_init=include_init)(u)


@pytest.mark.parametrize("unit", [1, 1e19, 1e-25])
def test_a_solver_that_leaves_out_frame_0_is_refused(unit):
    def problem(solver):
        return FunctionProblem(
            initial=lambda key, _: unit * jax.random.normal(key, (1, 8)),
            solver=solver,
            fidelities=[1],
        )

    assert solve(problem(lambda u, _: halving(u, True))).shape == (3, 4, 1, 8)
    with pytest.raises(
        InputError, match="not the initial state but the frame after it"
    ):
        solve(problem(lambda u, _: halving(u, False)))
    # Frames in other variables than the state are no proof of that.
    with pytest.warns(UserWarning, match="frame 0 is not the initial state"):
        solve(problem(lambda u, _: unit * jnp.exp(halving(u, True) / unit)))


def test_a_jax_solver_can_be_differentiated_in_reverse_mode():
    problem = FunctionProblem(initial=initial, solver=euler, fidelities=FIDELITIES[:1])
    function = problem.method(problem.ladder().reference).function
    gradient = jax.grad(lambda u: function(u)[:, 1].sum())(jnp.ones((2, 4)))
    np.testing.assert_allclose(gradient, 0.99**100, rtol=1e-5)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["no-such-program"], "cannot find"),
        ([sys.executable, "{out}", "{fidelity}"], "no argument holds {seed}"),
    ],
)
def test_a_command_that_cannot_work_is_refused_at_once(command, message):
    with pytest.raises(InputError, match=message):
        CommandProblem(command=command, fidelities=[1], frames=1, grid=[3])


def test_a_jax_rung_that_raises_has_failed_and_the_others_stand(tmp_path):
    def solver(u, steps):
        if steps < 4:
            raise ValueError("CFL limit exceeded")
        return jnp.stack([u, u / steps])

    np.save(tmp_path / "u.npy", np.random.default_rng(0).normal(size=(8, 2, 16)))
    data = {"path": tmp_path / "u.npy", "axes": "sample frame x", "cost_s": 1}
    keys = {"solver": solver, "fidelities": [8, 2]}
    for problem in (
        FunctionProblem(initial=lambda key, _: jax.random.normal(key, (1, 16)), **keys),
        DataProblem(**data, **keys).holding_out(2, 2),
    ):
        problem.try_out()
        problem.method(problem.ladder().rung("8"))
        with pytest.raises(SolverFailed, match="fidelity 2 raised ValueError: CFL"):
            problem.method(problem.ladder().rung("2"))


@pytest.mark.parametrize("xp", [jnp, np])
@pytest.mark.filterwarnings("ignore:solver")
def test_a_rung_whose_start_is_in_other_units_has_failed(tmp_path, xp):
    problem = waves(xp, lambda u, sense: xp.stack([u, u / 2]) * 1e-3 ** (sense < 0))
    with pytest.raises(SolverFailed, match=r"it is 0\.001 times as large"):
        error_of(problem, tmp_path, "-1")


def test_own_channels_are_each_held_to_the_error(tmp_path):
    def solver(u, sense):
        start = jnp.concatenate([1e3 * u, u])
        return jnp.stack([start, start * jnp.array([[1], [1 + 0.27 * (sense < 0)]])])

    assert error_of(waves(jnp, solver), tmp_path / "a", "-1") == pytest.approx(0.27)
    assert (
        error_of(waves(jnp, solver, error="nrmse"), tmp_path / "b", "-1").max() < 1e-3
    )
    assert resolve("gray_scott", "smoke", {}).task().error == "nrmse"


def test_a_program_that_starts_elsewhere_has_failed(tmp_path):
    body = "np.save(out, np.arange(6.0).reshape(2, 1, 3) * (int(seed) + 1) * int(n))"
    with pytest.raises(SolverFailed, match="frame 0 is not the reference's"):
        error_of(program(tmp_path, body, processes=1), tmp_path / "a", "2")
