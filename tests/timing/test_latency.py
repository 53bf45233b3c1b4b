"""The cost of one solve alone."""

import itertools
import os
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from jaxbreak.core.layout import START
from jaxbreak.solvers.programs import in_worker
from jaxbreak.solvers.programs.workers import PythonSolver, Workers
from jaxbreak.timing import clock, latency
from jaxbreak.timing.fresh import Alone
from tests.study import tiny


def test_it_is_the_median_of_single_solves_and_keeps_their_tail():
    time = [0.0]
    lengths = itertools.cycle([1.0] * 48 + [30.0] * 2)

    def solve(_):
        time[0] += next(lengths)

    def make(count):
        time[0] += 1000
        return range(count)

    timing = latency.timing(clock.each(Alone(solve, make), 1000, lambda: time[0]))
    assert (timing.seconds, timing.p99_s) == (1, 30)
    assert timing.plus(timing).p99_s == 60


def test_a_turn_of_an_adaptive_solver_spans_all_its_inputs():
    time = [0.0]

    def solve(seconds):
        time[0] += seconds

    call = Alone(solve, lambda count: [9, 1, 2] * (count // 3), group=3)
    assert clock.once(call, 5, lambda: time[0]) == 2


def test_a_function_gets_one_new_sample_at_a_time_and_answers_on_the_host():
    seen, inputs = [], np.random.default_rng(0).random((2, 3))
    latency.cost(latency.called(seen.append, inputs), is_rough=True)
    assert {x.shape for x in seen} == {(1, 3)}
    assert len({x.tobytes() for x in seen}) == len(seen) > 3
    answer = latency.compiled(jnp.sin, inputs, 3, adaptive=False).run()
    assert (type(answer), answer.shape) == (np.ndarray, (1, 3))


def test_a_compiled_solve_runs_in_the_calling_thread_and_may_call_python():
    threads, seen = set(), []

    def noted(x):
        threads.add(threading.get_ident())
        seen.append(np.asarray(x).tobytes())
        return x

    def solve(x):
        x = jnp.linalg.solve(x @ x.mT + jnp.eye(64), x)
        return jax.pure_callback(noted, x, x)

    inputs = np.random.default_rng(0).random((2, 64, 64), "f4")
    clock.each(latency.compiled(solve, inputs, 64**2, adaptive=False).run, 5)
    assert threads == {threading.get_ident()}
    assert len(set(seen)) == len(seen) > 5


def test_two_stages_make_one_solve():
    seen = []
    stages = (latency.called(seen.append, np.ones((1, size))) for size in (2, 3))
    both = latency.after(*stages)
    seen.clear()
    assert len(clock.each(both.run, 2)) == 2
    assert [x.size for x in seen] == [2, 3, 2, 3]


def test_a_program_is_not_credited_with_copies_beside_it():
    script = "import sys, numpy; numpy.save(sys.argv[1], numpy.ones((2, 1, 4))); open(sys.argv[2], 'w').write('0.008')"
    problem = jaxbreak.CommandProblem(
        command=[
            sys.executable,
            "-c",
            script,
            "{out}",
            "{seconds}",
            "{seed}",
            "{fidelity}",
        ],
        fidelities=[1],
        frames=1,
        grid=[4],
        processes=2,
    )
    method, inputs = problem.method(problem.ladder().reference), {START: np.arange(2)}
    assert (method.time(inputs).seconds, method.latency(inputs).seconds) == (
        0.004,
        0.008,
    )


def test_a_python_solver_is_timed_solve_by_solve():
    seen = []
    problem = jaxbreak.FunctionProblem(
        initial=lambda seed, _: np.full((1, 4), float(seed)),
        solver=lambda u, _: seen.append(u[0, 0]) or np.stack([u, u]),
        fidelities=[1],
        jit=False,
        processes=1,
    )
    method = problem.method(problem.ladder().reference)
    seen.clear()
    timing = method.latency({START: np.arange(4)}, is_rough=True)
    assert timing.p99_s >= timing.seconds > 0
    assert len(set(seen)) == len(seen) > 3


def test_a_python_solver_has_all_its_threads_only_at_latency(monkeypatch):
    def threaded(_):
        if os.environ["OMP_NUM_THREADS"] != "7":
            raise RuntimeError("it has one thread")
        return np.zeros(1)

    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    pair, inputs = in_worker.Solver(int, threaded), {START: np.arange(4)}
    solver = PythonSolver("a", pair, Workers(2, []), int, None)
    assert solver.latency(inputs, is_rough=True).seconds > 0
    with pytest.raises(jaxbreak.InputError, match="it has one thread"):
        solver.time(inputs)


@pytest.mark.slow
def test_changing_the_cost_retrains_nothing_and_allows_a_deadline(tmp_path):
    out = tmp_path / "out"
    before = jaxbreak.run_study(tiny.write(tmp_path), out, progress=False)
    kept, price_s = tiny.records(out), before.results.spent_s
    assert "Throughput" in str(before)
    with pytest.raises(jaxbreak.InputError, match='cost = "latency"'):
        jaxbreak.advise(out, 1e6, 0.5, deadline_s=1)

    study = tiny.write(tmp_path, tiny.STUDY + 'cost = "latency"')
    after = jaxbreak.run_study(study, out, progress=False)
    new = {
        Path(name).stem.rpartition("-")[0] for name in tiny.records(out).keys() - kept
    }
    assert new <= {"generation", "cost", "turns"}
    assert after.results.spent_s.equals(price_s)
    assert "Latency" in str(after)
    assert "99%" in str(after)
    assert (after.results.inference_p99_s >= after.results.inference_s).all()
    comparison = tiny.comparison(out)
    assert all(one.timing.tail for one in (comparison.reference, *comparison.rungs))
    assert comparison.generation.solve.tail is None  # data are made at throughput

    p99_s = comparison.reference.timing.p99_s
    (advice,) = jaxbreak.advise(out, (1, 1e6), 0, deadline_s=p99_s)
    assert advice.method == comparison.reference.name
    with pytest.raises(
        jaxbreak.InputError, match="the fastest is the solver at rung 64"
    ):
        jaxbreak.advise(out, 1, 0, deadline_s=0.99 * p99_s)
