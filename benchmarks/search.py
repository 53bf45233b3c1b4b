"""`find` at 2% for 50,000 solves, against the best Gaussian process in hindsight.

That one is chosen on the same 200 new samples that check the winner, among rungs,
numbers of samples, corrections and modes. It needs no margin, and pays for no search.
"""

import itertools
import math
import tempfile
import time
from collections.abc import Iterator

import numpy as np

import jaxbreak
from benchmarks import plume
from benchmarks.side_by_side import header, row
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, Arrays, Layout
from jaxbreak.report.numbers import duration
from jaxbreak.surrogates import registry
from jaxbreak.surrogates.gp import multi_fidelity
from jaxbreak.surrogates.surrogate import SurrogateMethod
from jaxbreak.training import fitting

ERROR, SOLVES = 0.02, 50_000
NEW = range(10**6, 10**6 + 200)
RUNGS, CORRECTIONS, MODES = (6, 8, 10, 12, 16, 24), (0, 4, 8), (4, 8, 16, 32)
SAMPLES = [round(8 * 2 ** (k / 4)) for k in range(21)]


def table() -> Iterator[str]:
    yield header(
        *("Solution", "Solve", "Search", "Winner", "Error on new samples"),
        *("Total cost", "In hindsight", "Ratio"),
    )
    for is_field, seconds in itertools.product((False, True), (0.001, 0.1, 3)):
        yield measured(is_field, seconds)


def measured(is_field: bool, seconds: float) -> str:
    problem = plume.problem(is_field, seconds)
    new = samples(problem.layout, is_field, NEW, plume.REFERENCE)
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        found = jaxbreak.find(problem, ERROR, out, solves=SOLVES, progress=False)
        search_s = time.perf_counter() - began
        assert found.checkpoint, found
        model = jaxbreak.load_model(out, found.checkpoint)
        error = mean_error(model({name: new[name] for name in plume.RANGES}), new)
    total_s = found.report.results.spent_s[0] + SOLVES * found.solve_s
    costs = found.report.ladder.drop_duplicates("rung").set_index("rung").cost_s
    by_name = ((str(name), s) for name, s in costs.items())
    known = sorted((int(n), s) for n, s in by_name if n.isdecimal())
    rungs = [*RUNGS, plume.REFERENCE]
    prices = np.exp(np.interp(np.log(rungs), *np.log(known).T))
    best_s, best = in_hindsight(
        problem.layout, is_field, dict(zip(rungs, prices, strict=True)), new
    )
    return row(
        *("A field" if is_field else "A number", duration(seconds), duration(search_s)),
        *(
            found.method,
            f"{error:.2g}",
            duration(total_s),
            f"{duration(best_s)} ({best})",
        ),
        f"{total_s / best_s:.1f}×",
    )


def in_hindsight(
    layout: Layout, is_field: bool, prices: dict[int, float], new: Arrays
) -> tuple[float, str]:
    """The least total cost of a fit that is within the error on the new samples."""
    data = {n: samples(layout, is_field, range(SAMPLES[-1]), n) for n in prices}
    choices = sorted(
        (count * prices[rung] + few * prices[plume.REFERENCE], rung, count, few)
        for rung, count, few in itertools.product(RUNGS, SAMPLES, CORRECTIONS)
    )
    best_s, best = math.inf, ""
    for data_s, rung, count, few in choices:
        if data_s > best_s:
            break
        arrays = {name: values[:count] for name, values in data[rung].items()}
        began = time.perf_counter()
        if few:
            true = data[plume.REFERENCE][FIELDS][:few]
            arrays = multi_fidelity.corrected(layout, arrays, true)
        data_s += time.perf_counter() - began
        for modes in MODES[::-1] if is_field else (1,):
            options = {"points": count, "modes": modes}
            spec = registry.resolve("gp", "small", layout, options, {})
            trained = fitting.fit(spec.build(0), InMemory(arrays), given_frames=0)
            method = SurrogateMethod(trained.surrogate)
            if mean_error(method(new)[FIELDS], new) > ERROR:
                break
            solves_s = SOLVES * method.time(new).seconds
            if (total_s := data_s + trained.seconds + solves_s) < best_s:
                best_s, best = total_s, f"{count} at rung {rung}, {few} corrections"
            if solves_s < 0.05 * best_s:
                break
        if best_s < 1.1 * data_s:
            break
    return best_s, best


def samples(layout: Layout, is_field: bool, seeds: range, cells: int) -> Arrays:
    cases = [plume.design(seed, cells) for seed in seeds]
    arrays = {
        name: np.array([case[name] for case in cases], np.float32)
        for name in plume.RANGES
    }
    solutions = np.array(
        [plume.solve(is_field, 0, case, cells) for case in cases], np.float32
    )
    return arrays | {FIELDS: solutions.reshape(-1, *layout.shape)}


def mean_error(predicted: np.ndarray, new: Arrays) -> float:
    true = new[FIELDS].reshape(len(NEW), -1)
    gaps = np.linalg.norm(predicted.reshape(true.shape) - true, axis=1)
    return float(np.mean(gaps / np.linalg.norm(true, axis=1)))
