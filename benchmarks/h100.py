"""Compile for an H100 without one: `python3 go.py benchmarks.h100 --install`.

Every model, periodic reference and kind of rung is compiled at `paper` scale, for the
batch that a study would start from on a card of 48 GB. Nothing runs. Each case adds a
row to a file, and is skipped if it has one already.
"""

import argparse
import csv
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatch
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, get_args
from unittest import mock

import equinox as eqx
import jax
import numpy as np

from benchmarks import described_card
from benchmarks.described_card import zeros
from jaxbreak.models.precision import Precision
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.spectral.problem import SpectralProblem
from jaxbreak.surrogates import registry as models
from jaxbreak.surrogates.form import Form
from jaxbreak.surrogates.spec import ModelSpec
from jaxbreak.surrogates.surrogate import Surrogate, SurrogateMethod, Wrapper
from jaxbreak.timing import devices, throughput
from jaxbreak.training import loop

PERIODIC = ("ks_1d", "ks_2d", "ks_3d", "navier_stokes", "kolmogorov", "gray_scott")
#: Each family of schemes, each suffix of a name and each kind of product.
RUNGS = (
    *(("ks_2d", f"n64_dt0.1_{s}_f1") for s in ("rk4", "crk3", "if4", "ab3", "eab2")),
    ("ks_2d", "n48_dt0.25_pc3_f1_s10_g2_c64"),
    ("navier_stokes", "n40_dt0.2_rk3_f1_s5_b"),
    ("gray_scott", "n128_dt2_sp2_f1"),
    *(("ks_2d", f"n64_dt0.1_rk2_f1_{p}") for p in ("bf16x3", "bf16x6", "tf32x3")),
)
#: The models that are not compiled on `ks_2d` alone.
_PROBLEMS = {
    "ffno": ("ks_2d", "ks_1d", "ks_3d"),
    **dict.fromkeys(("gp", "coordinate_mlp", "transolver"), ("elasticity",)),
}
_LEARNED = Form(rung="n48_dt0.2_rk3_f1")


class Need(NamedTuple):
    batch: int
    bytes: int


def cases() -> Iterator[tuple[str, Callable[[], Need]]]:
    """Each case's name, as `problem/method/form/work`, and what compiles it."""
    for problem, rung in (*((name, "reference") for name in PERIODIC), *RUNGS):
        whole = _periodic(problem)
        ladder = whole.ladder()
        found = ladder.reference if rung == "reference" else ladder.rung(rung)
        for path in ("matrices", "ffts")[: 1 + found.fidelity.has_fft_form]:
            compile_it = partial(solve, whole, found.fidelity, path == "matrices")
            yield f"{problem}/{rung}/{path}/solve", compile_it
    for precision in get_args(Precision):
        for model in models.MODELS:
            own = _PROBLEMS.get(model, ("ks_2d",))
            if precision != "float32":  # two models have no other
                own = own[: model not in ("learned_solver", "gp")]
            for problem in own:
                spec = partial(_spec, problem, model, precision)
                name = f"{problem}/{model}/{precision}"
                yield f"{name}/rollout", partial(rollout, spec)
                if model != "gp":  # it is fitted on the host
                    yield f"{name}/step", partial(training_step, spec)


def solve(problem: SpectralProblem, fidelity: Any, by_matrices: bool) -> Need:
    shape = (1, len(problem.layout.channels), *[fidelity.grid] * problem.ndim)
    function = problem.paths.shortest(fidelity, by_matrices)
    state = np.zeros(shape, np.float32)
    return _batched(function, state, problem.paths.values(fidelity))


def rollout(spec: Callable[[], ModelSpec]) -> Need:
    method = SurrogateMethod(_hollow(spec()))
    wrapper = method.wrapper
    inputs = jax.eval_shape(lambda: wrapper.restricted(wrapper.example_inputs(1)))
    return _batched(method.function, inputs, method.values)


def training_step(spec: Callable[[], ModelSpec]) -> Need:
    surrogate, start = _hollow(spec()), inspect.unwrap(loop._start)
    batches: Any = _Shapes(surrogate.wrapper)
    with mock.patch.object(loop, "_start", partial(eqx.filter_eval_shape, start)):
        steps = loop.Loop(surrogate, spec().recipe, batches)
    return Need(steps.micro_batch, steps.run.bytes_needed)


def compile_all(patterns: Sequence[str], out: Path) -> bool:
    """Whether each case that matches a pattern, and had no row, compiled and fitted."""
    device, has_passed = described_card.start(), True
    chosen = {n: c for n, c in cases() if any(fnmatch(n, f"*{p}*") for p in patterns)}
    if not chosen:
        sys.exit(f"No case matches; they are named like {next(cases())[0]}")
    if not out.exists():
        out.write_text("case,batch,memory_gb,cpu_s\n")
    with out.open() as file:
        done = {row["case"] for row in csv.DictReader(file)}
    for name in (name for name in chosen if name not in done):
        began = _cpu_s()
        try:
            with described_card.in_use(device):
                batch, needed = chosen[name]()
            if needed > described_card.ROOM:
                raise MemoryError(f"it needs {needed / 1e9:.1f} GB")
        except Exception:
            print(f"{name} FAILED\n{traceback.format_exc(-3)}", flush=True)
            has_passed = False
            continue
        line = f"{name},{batch},{needed / 1e9:.3f},{_cpu_s() - began:.1f}"
        print(line, flush=True)
        with out.open("a") as file:
            print(line, file=file)
    return has_passed


class _Shapes(NamedTuple):
    """Stands in for training's `Batches`."""

    wrapper: Wrapper

    def request(self, steps: int, batch_size: int) -> Callable[[], Any]:
        batch = zeros(jax.eval_shape(lambda: self.wrapper.example_batch(batch_size)))
        return lambda: jax.tree.map(
            lambda x: np.broadcast_to(x, (steps, *x.shape)), batch
        )


def _batched(function: throughput.Batched, sample: Any, values: int) -> Need:
    def compiled(size: int) -> int:
        batch = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype), sample
        )
        placed = devices.place(batch, devices.SPLIT, devices.mesh())
        return devices.bytes_needed(throughput.compiled_to_fit(function, placed))

    return Need(*throughput.fitting(compiled, throughput.micro_batch(values)))


def _cpu_s() -> float:
    """The processor time of all threads so far, and of the assembler."""
    return sum(os.times()[:4])


def _periodic(name: str) -> SpectralProblem:
    problem = problems.resolve(name, "paper", {})
    assert isinstance(problem, SpectralProblem)
    return problem


@cache
def _spec(name: str, model: str, precision: Precision) -> ModelSpec:
    problem = problems.resolve(name, "paper", {})
    options = dict.fromkeys({"pretrained"} & models.option_names(model), False)
    form = _LEARNED if model == "learned_solver" else Form()
    recipe = {"precision": precision}
    return models.resolve(
        model, "paper", problem.layout, options, recipe, form, problem
    )


def _hollow(spec: ModelSpec) -> Surrogate:
    return zeros(eqx.filter_eval_shape(spec._traced, jax.random.key(0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="such as disco or 'float32/step'")
    parser.add_argument("--out", type=Path, default=Path("h100.csv"))
    parser.add_argument(
        "--install", action="store_true", help="fetch XLA's CUDA compiler (0.7 GB)"
    )
    options = parser.parse_args()
    if not described_card.has_compiler():
        if not options.install:
            sys.exit("XLA's CUDA compiler is missing; add --install to fetch it")
        described_card.install()
    sys.exit(not compile_all(options.patterns or ["*"], options.out))
