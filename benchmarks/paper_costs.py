"""Milliseconds a trajectory at `paper` scale, beside the paper's on an L40S.

The paper prints its references' costs. Those of its models are inferred from its
Table 2, if its dearest match costs what the reference does. Each of ours is at the
usual batch size, which a study's search may beat. The models have random weights, and
predict the frames after their history, as the authors' do: 5 or 9 of the 10. The
authors' script for Poseidon predicts only one.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

from benchmarks.side_by_side import header, row
from benchmarks.workloads import layout_of, noise
from jaxbreak.core.layout import FIELDS, FRAMES, START, Arrays, Scale
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import seeds
from jaxbreak.surrogates import registry as models
from jaxbreak.surrogates.spec import ModelSpec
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


def breakflow_ms(scale: Scale) -> float:
    """One frame's stepping for every frame, and the meshing and start-up once."""
    frames = problems.resolve("breakflow", scale, {}).layout.frames
    short = problems.resolve("breakflow", scale, {"frames": 1})
    solver = short.method(short.ladder().reference)
    inputs = {START: short.sampler()(seeds(0, "test", range(solver.at_once)))}
    timing = solver.time(inputs)
    return 1e3 * ((frames - 1) * timing.seconds + fmean(timing.end_to_end))


def rollout(name: str) -> tuple[ModelSpec, Arrays]:
    """A model and its input. The authors' history starts at frame 1."""
    layout = layout_of("paper")
    options = dict.fromkeys({"pretrained"} & models.option_names(name), False)
    spec = models.resolve(name, "paper", layout, options, {})
    given = noise(layout, 1).read(FIELDS)[:, : 1 + spec.recipe.history]
    return spec, {FRAMES: given}


def timer(name: str) -> Callable[[], float]:
    """Build a model, and return what times it."""
    spec, inputs = rollout(name)
    method = SurrogateMethod(spec.build(0))
    return lambda: 1e3 * method.rough_time(inputs).seconds


def references() -> Iterator[str]:
    yield header("Reference", "Here", "Published")
    yield from _rows(reference_ms, REFERENCES)


def breakflow() -> Iterator[str]:
    yield header("Reference", "Here, from its first frame", "Published")
    yield from _rows(lambda _: breakflow_ms("paper"), {"breakflow": 136_900})


def rollouts() -> Iterator[str]:
    yield header("Model on `navier_stokes`", "Here", "Inferred")
    with ThreadPoolExecutor() as pool:
        built = {name: pool.submit(timer, name) for name in MODELS}
    yield from _rows(lambda name: built.pop(name).result()(), MODELS)


def _rows(
    measure: Callable[[str], float], papers: Mapping[str, float | None]
) -> Iterator[str]:
    """A row for each, also after one has failed. The failures are raised at the end."""
    failures = []
    for name, theirs in papers.items():
        try:
            ours = f"{measure(name):.4g}"
        except Exception as error:
            ours = type(error).__name__
            failures.append(error)
        yield row(f"`{name}`", ours, theirs or "–")
    if failures:
        raise ExceptionGroup("some costs could not be measured", failures)


def table() -> Iterator[str]:
    yield from references()
    yield ""
    yield from rollouts()
