"""Whole studies in which a careless race would give a plausible wrong number."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.ranges import OwnLadder
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study import setup
from jaxbreak.study.executors.attempt import attempt
from jaxbreak.study.jobs.data import TimeGeneration
from jaxbreak.study.jobs.measure import Race, Time
from jaxbreak.study.plan import race
from jaxbreak.timing import turns
from jaxbreak.timing.turns import Stopping
from tests.study import tiny

FEW = {"test_trajectories": 3, "validation_trajectories": 2, "max_trajectories": 20}


def initial(key, steps):
    return jax.random.normal(key, (1, 256))


def euler(u, steps):
    """u' = −0.3 u, with work that grows with the steps."""

    def step(_, u):
        return u - 0.3 / steps * u + 1e-20 * jnp.sin(u)

    def frame(u, _):
        return jax.lax.fori_loop(0, steps, step, u), u

    return jax.lax.scan(frame, u, length=3)[1]


def euler_error(steps, reference):
    true, coarse = ((1 - 0.3 / n) ** (n * np.arange(1, 3)) for n in (reference, steps))
    return np.linalg.norm(coarse - true) / np.linalg.norm(true)


class Fixed(eqx.Module):
    """Its error is known beforehand, whatever it is trained on."""

    unused: jax.Array
    factor: float = eqx.field(static=True)

    def __init__(self, key, factor=0.737):
        self.unused, self.factor = jax.random.normal(key), factor

    def __call__(self, history):
        return self.factor * history[-1] + 0 * self.unused


def run(out, problem, model=None, sweep=None, **keys):
    recipe = {"predicts": "frame", "normalise": False}
    training = {
        "models": {"name": model, "recipe": recipe, "sweep": sweep or {}},
        "budgets": 0.1,
        "data_shares": 0.5,
    }
    study = jaxbreak.Study(
        problems=[problem], **(training if model else {}), **FEW | keys
    )
    return jaxbreak.run_study(study, out, progress=False)


def ranged(monkeypatch, out, alone=float, sweep=None):
    """A study whose timings are taken, and then replaced by ones that cannot drift.

    In turns a rung costs as many units as it has steps, and the model one. On its own
    it costs `alone(steps)`.
    """
    time, race = Time.run, Race.run

    def steady(timing, subject, units):
        seconds = 1e-8 * (1 if subject.is_model else units(subject.rung.fidelity))
        return timing.replace(samples=(seconds,) * len(timing.samples))

    def timed(job):
        cost = time(job)
        return cost.replace(timing=steady(cost.timing, job.subject, alone))

    def raced(job):
        turns = race(job)
        own = job.entrants.items()
        timings = {k: steady(turns.timings[k], one.subject, float) for k, one in own}
        return turns.replace(timings=turns.timings | timings)

    monkeypatch.setattr(Time, "run", timed)
    monkeypatch.setattr(Race, "run", raced)
    monkeypatch.setattr("jaxbreak.timing.turns.Stopping.is_quick", lambda *_: True)
    ranges = {"fidelity": range(1, 257)}
    problem = jaxbreak.FunctionProblem(
        initial=initial, solver=euler, fidelities=[256], ranges=ranges
    )
    return problem, run(out, problem, Fixed, sweep)


def test_a_range_is_refined_around_the_match_and_all_is_timed_in_turns(
    tmp_path, monkeypatch
):
    problem, report = ranged(monkeypatch, tmp_path)
    row = report.results.query("ladder == 'tuned' and case == 'avg'").iloc[0]
    least = next(n for n in itertools.count(1) if euler_error(n, 256) <= row.nrmse)
    lattice = [rung.fidelity for rung in problem.ladder().candidates()]
    assert min(n for n in lattice if n >= least) > 1.4 * least
    assert least <= int(row.rung) < min(n for n in lattice if n >= least)

    costs = report.ladder.query("ladder == 'tuned'").set_index("rung").cost_s
    assert row.speed_up == pytest.approx(costs[row.rung] / row.inference_s)
    assert row.speed_up_low <= row.speed_up <= row.speed_up_high
    comparison = tiny.comparison(tmp_path)
    match = next(rung for rung in comparison.rungs if rung.name == row.rung)
    assert match.timing.in_turns and comparison.runs["Fixed"][0].timing.in_turns
    assert "no_search" not in row["flags"]


@pytest.mark.slow
def test_a_configuration_that_may_win_races_even_if_another_seems_better(
    tmp_path, monkeypatch
):
    heats, in_turns = [], turns.in_turns
    monkeypatch.setattr(
        turns, "in_turns", lambda *a, **k: heats.extend(a[1]) or in_turns(*a, **k)
    )
    ranged(monkeypatch, tmp_path, sweep={"factor": [0.737, 0.735]})
    costs = {run.cost for run in tiny.entry(tmp_path).runs["Fixed"]}
    assert len(costs) == 2 and costs <= {heat[0] for heat in heats}


@pytest.mark.slow
def test_a_rung_that_noise_made_dearer_than_the_next_does_not_end_the_bisection(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(race, "raced", lambda _: ())
    _, report = ranged(monkeypatch, tmp_path, alone=lambda n: 41 if 12 < n < 40 else n)
    row = report.results.query("ladder == 'tuned' and case == 'avg'").iloc[0]
    least = next(n for n in itertools.count(1) if euler_error(n, 256) <= row.nrmse)
    assert least <= int(row.rung) <= 1.2 * least < 12


@pytest.mark.slow
def test_a_gap_that_lone_timings_hid_is_refined_after_the_turns(tmp_path, monkeypatch):
    """Alone, a rung seems to cost nearly the same whatever its steps."""
    ranged(monkeypatch, tmp_path, alone=lambda steps: 1 + steps / 1e3)
    last_stage = [
        j.job for j in jaxbreak.status(tmp_path).jobs if j.stage == "Timing in turns"
    ]
    assert "in turns" in last_stage[0] and "score rung" in last_stage[1]
    first, last = (int(last_stage[i].split()[-4]) for i in (0, -1))
    assert "in turns" in last_stage[-1] and last < first


@pytest.mark.parametrize(
    ("error", "target", "tried"), [(0.01, None, 5), (5e-6, None, 6), (None, 5e-6, 6)]
)
def test_a_search_that_stops_early_reaches_any_surrogate_and_the_target(
    tmp_path, monkeypatch, error, target, tried
):
    def search(ladder, trials):
        for rung in ladder.candidates():
            if trials.least.max() >= trials.enough:
                trials.solve(rung)

    def solve(case, digits):
        return np.full(4, case["k"] * (1 + 2 * 0.1**digits))

    monkeypatch.setattr("jaxbreak.solvers.ranges.rung", lambda n: Rung(str(n), n, 2**n))
    monkeypatch.setattr(OwnLadder, "search", search)
    monkeypatch.setattr(OwnLadder, "stops_early", True)
    problem = jaxbreak.SteadyProblem(
        inputs=lambda seed, _: {"k": np.random.default_rng(seed).uniform(1, 2)},
        solver=solve,
        fidelities=[16],
        tuned=[1, 2, 3, 4, 5, 6, 7],
        jit=False,
        processes=1,
    )
    model = jaxbreak.ExternalModel(
        predict=lambda batch: np.outer(batch["k"], [1 + error] * 4), budget_s=1
    )
    keys = {"models": model} if error else {"target_error": target}
    run(tmp_path, problem, scale="smoke", **keys)
    found = tiny.comparison(tmp_path)
    assert len(found.screened) == tried
    assert str(tried) in [rung.name for rung in found.rungs]
    assert len(list(tmp_path.glob("records/search-*"))) == 1 + (tried > 5)


def test_a_steady_load_marks_the_data_the_training_and_the_timings(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxbreak.core.load.Load.is_crowded", True)
    problem = jaxbreak.FunctionProblem(initial=initial, solver=euler, fidelities=[4])
    results = run(tmp_path, problem, Fixed, scale="smoke").results
    (model,) = tiny.comparison(tmp_path).runs["Fixed"]
    assert model.training.noisy_data and model.training.is_crowded
    assert model.timing.noisy and model.timing.in_turns
    assert all("noisy" in flags for flags in results["flags"])


def test_a_rung_that_raises_is_named_with_its_reason_and_the_others_go_on(tmp_path):
    def solve(u, steps):
        if steps == 3:
            raise ValueError("needs an even count")
        return eqx.error_if(
            euler(u, steps), jnp.abs(u).max() > steps, "ran out of max_steps"
        )

    problem = jaxbreak.FunctionProblem(
        initial=initial,
        solver=solve,
        fidelities=[64, 1],
        finer=-1,
        ranges={"fidelity": [2, 3, 16]},
    )
    report = run(tmp_path, problem)
    assert [failure.split(": ", 2)[2] for failure in report.failures] == [
        "score rung 1: ran out of max_steps",
        "score rung 2: ran out of max_steps",
        "score rung 3: solver at fidelity 3 raised ValueError: needs an even count",
    ]
    (advice,) = jaxbreak.advise(tmp_path, 100, 0.1)
    assert advice.method == "16" and "1, 2 (ran out of max_steps)" in str(advice)
    assert "the finer run failed" in str(advice)


def test_a_rung_that_starts_elsewhere_is_not_raced(tmp_path):
    def reseeded(key, steps):
        return initial(jax.random.fold_in(key, steps), steps)

    problem = jaxbreak.FunctionProblem(
        initial=reseeded, solver=euler, fidelities=[8, 2]
    )
    report = run(tmp_path, problem, Fixed)
    assert "its frame 0 is not the reference's" in report.failures[0]
    assert all("failed_rung" in flags for flags in report.results["flags"])


def test_one_seed_that_trains_to_nan_makes_the_error_infinite(tmp_path):
    class Unlucky(Fixed):
        def __call__(self, history):
            return self.factor * history[-1] + 0 * jnp.sqrt(self.unused)

    signs = {bool(Unlucky(jax.random.key(seed)).unused > 0): seed for seed in range(9)}
    problem = jaxbreak.FunctionProblem(initial=initial, solver=euler, fidelities=[8])
    report = run(tmp_path, problem, Unlucky, seeds=list(signs.values()))
    diverged = [
        run.training.diverged for run in tiny.comparison(tmp_path).runs["Unlucky"]
    ]
    assert sorted(diverged) == [False, True]
    assert np.isinf(report.results[["nrmse", "n_star"]]).all(axis=None)
    assert (set(report.results.seeds), report.failures) == ({2}, [])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0.0, "test trajectory 0 is zero"),
        (jnp.nan, "set masked = true"),
    ],
)
def test_a_solution_without_a_relative_error_is_not_called_a_divergence(
    tmp_path, value, message
):
    def partly(key, steps):
        return jnp.zeros((1, 256)).at[0, 0].set(value)

    problem = jaxbreak.FunctionProblem(initial=partly, solver=euler, fidelities=[2])
    with pytest.raises(jaxbreak.InputError, match=message):
        run(tmp_path, problem)


def test_a_dry_run_refuses_a_solver_that_leaves_out_frame_0():
    """Only the coarser fidelity's state is the size of a frame, and can show it."""

    def solver(u, points):
        return jnp.stack([u / 2, u / 4, u / 8])[:, :, :: points // 8]

    problem = jaxbreak.FunctionProblem(
        initial=lambda key, points: jnp.ones((1, points)) * jax.random.normal(key),
        solver=solver,
        fidelities=[16, 8],
    )
    with pytest.raises(jaxbreak.InputError, match="frame 0 is not the initial state"):
        jaxbreak.dry_run(jaxbreak.Study(problems=[problem]))


def test_a_race_in_which_nothing_is_timed_twice_says_so(tmp_path, monkeypatch):
    problem = jaxbreak.FunctionProblem(initial=initial, solver=euler, fidelities=[4])
    monkeypatch.setattr(race, "STOPPING", Stopping(bystander_s=0))
    assert "timed twice" not in str(run(tmp_path, problem, Fixed))
    assert len(tiny.comparison(tmp_path).repeats) >= 1
    monkeypatch.setattr(race, "STOPPING", Stopping(longest_call_s=0))
    assert "leave out any drift" in " ".join(str(run(tmp_path, problem, Fixed)).split())


def test_a_model_that_answers_zero_is_trivial_and_ends_no_study(tmp_path):
    problem = jaxbreak.FunctionProblem(initial=initial, solver=euler, fidelities=[4, 2])
    results = run(tmp_path, problem, lambda key: Fixed(key, factor=0.0)).results
    assert all("trivial" in flags for flags in results["flags"])
    assert np.isinf(results.query("ladder == 'tuned'").n_star).all()


def test_a_real_study_does_not_take_a_smoke_runs_rough_price(tmp_path):
    problem = jaxbreak.FunctionProblem(initial=initial, solver=euler, fidelities=[4, 2])

    def costing(scale):
        study = jaxbreak.Study(problems=[problem], scale=scale, **FEW)
        return TimeGeneration(*setup.resolve(study), RunFolder(tmp_path))

    smoke, real = costing("smoke"), costing("small")
    attempt(smoke)
    assert smoke.done and smoke.price_key == real.price_key
    assert not real.done and real.price_s() is None
    attempt(real)
    assert not real.result().solve.is_rough
    assert real.price_s() == smoke.price_s() == real.result().seconds
