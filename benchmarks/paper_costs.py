"""Milliseconds a trajectory at `paper` scale, beside the paper's on an L40S.

The paper prints its references' costs. Those of its models are inferred from its
Table 2, if its dearest match costs what the reference does. Each of ours is at the
usual batch size, which a study's search may beat, and the models have random weights.
"""

from collections.abc import Iterator

from benchmarks.side_by_side import header, row
from benchmarks.workloads import first_frames, layout_of, noise
from jaxbreak.core.layout import FRAMES, START
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import seeds
from jaxbreak.surrogates import registry as models
from jaxbreak.surrogates.surrogate import SurrogateMethod

REFERENCES = {
    "ks_1d": 0.4,
    "ks_2d": 66.7,
    "navier_stokes": 43.5,
    "gray_scott": 475.1,
    "ks_3d": 2711.0,
}
#: On Navier-Stokes, the quickest to compile first. Some cannot be inferred.
MODELS = {
    "ffno": 1.8,
    "dpot": None,
    "poseidon_t": 0.6,
    "halfwalrus": 2.5,
    "eddyformer": 36,
    "disco": None,
    "poseidon_b": 0.9,
    "poseidon_l": 1.4,
}


def reference_ms(name: str) -> float:
    problem = problems.resolve(name, "paper", {})
    inputs = {START: problem.sampler()(seeds(0, "test", range(1)))}
    return 1e3 * problem.method(problem.ladder().reference).rough_time(inputs).seconds


def model_ms(name: str) -> float:
    layout = layout_of("paper")
    options = dict.fromkeys({"pretrained"} & models.option_names(name), False)
    method = SurrogateMethod(
        models.resolve(name, "paper", layout, options, {}).build(0)
    )
    return 1e3 * method.rough_time({FRAMES: first_frames(noise(layout, 1))}).seconds


def references() -> Iterator[str]:
    yield header("Reference", "Here", "Published")
    for name, theirs in REFERENCES.items():
        yield row(f"`{name}`", f"{reference_ms(name):.4g}", theirs)


def rollouts() -> Iterator[str]:
    yield header("Model on `navier_stokes`", "Here", "Inferred")
    for name, theirs in MODELS.items():
        yield row(f"`{name}`", f"{model_ms(name):.4g}", theirs or "–")


def table() -> Iterator[str]:
    yield from references()
    yield ""
    yield from rollouts()
