"""Each surrogate described: what it is, and what it would need in order to pay off."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from jaxbreak.analysis import performance
from jaxbreak.analysis.flags import FLAGS
from jaxbreak.analysis.ladders import baseline_error, reference_error
from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core.measurement import Run, Training
from jaxbreak.report import cells, numbers, rungs, verdicts
from jaxbreak.report.numbers import duration, error, ratio
from jaxbreak.storage.comparison import Comparison

KINDS = {
    "ffno": "A factorised Fourier neural operator",
    "fno": "A Fourier neural operator",
    "unet": "A U-Net",
    "pod_mlp": "A small network between principal components",
    "gp": "A Gaussian process",
    "transolver": "A transformer over learned slices of a mesh's nodes",
    "coordinate_mlp": "A small network from a point and the inputs to the value there",
    "learned_solver": "A cheap spectral solver with learned coefficients",
    "dpot": "A denoising operator transformer (DPOT)",
    "eddyformer": "A transformer on spectral elements (EddyFormer)",
    "disco": "A transformer that writes the operator of a neural ODE (DISCO)",
    "poseidon_t": "The foundation model Poseidon-T",
    "poseidon_b": "The foundation model Poseidon-B",
    "poseidon_l": "The foundation model Poseidon-L",
    "halfwalrus": "The foundation model Walrus at half size",
    "walrus": "The foundation model Walrus",
}


@dataclass(frozen=True)
class Description:
    """What the page says of the configuration that a model's verdict is about.

    Attributes:
        brief: The verdict in a few words.
        facts: Sentences about the configuration, by heading.
    """

    model: str
    brief: str
    verdict: str
    facts: dict[str, str]


def describe(analysis: Analysis, model: str, names: Mapping[str, str]) -> Description:
    """Gather what the page says of one model on one problem.

    Args:
        names: What the study named for each label, such as `ffno` or `module:object`.
    """
    comparison = analysis.comparison
    _, tuned = analysis.headline(model)
    seeds = analysis.headline_runs(model)
    if seeds[0].training.external:
        facts = {
            "Kind": "A model that was trained outside this study.",
            "Budget": f"{duration(tuned.budget_s)}, as declared.",
        }
    else:
        name = verdicts.chosen_kind(seeds[0]) or names.get(model, model)
        facts = {
            "Kind": _kind(comparison, name, seeds[0].training),
            "Size": _size(seeds[0].training),
            "Data": _data(comparison, seeds),
            "Training": _training(seeds),
        }
    facts["Inference"] = f"{duration(tuned.inference_s)} a solve."
    if mesh_s := seeds[0].timing.mesh_s:
        facts["Inference"] += f" Making its mesh takes {duration(mesh_s)} of that."
    if tuned.rung and tuned.rung_s and "trivial" not in tuned.flags:
        facts["Matched solver"] = (
            f"{duration(tuned.rung_s)} a solve, at rung "
            f"{rungs.spelled(comparison, tuned.rung)}."
        )
    facts["To pay off"] = requirement(analysis, tuned)
    for flag in tuned.flags:
        meaning = str(FLAGS[flag])
        facts[f"Flag: {flag}"] = f"{meaning[0].upper()}{meaning[1:]}."
    verdict = verdicts.verdict(analysis, model)
    return Description(model, verdicts.brief(tuned), verdict, facts)


def requirement(analysis: Analysis, result: Result) -> str:
    """What must change for a finite N*, given a result on the tuned ladder."""
    if "diverged" in result.flags:
        return "Its training and its outputs must first stay finite."
    if math.isfinite(result.n_star):
        count, _ = cells.n_star_and_interval(result)
        return f"Nothing need change, if it is used for more than about {count} solves."
    comparison = analysis.comparison
    ladder = analysis.ladders["tuned"].performances("avg")
    needed = performance.error_to_win(result.inference_s, ladder)
    if not needed:
        by_error = (
            "More accuracy alone cannot help, since the solver is faster even at the "
            "reference's accuracy."
        )
    else:
        by_error = f"At its present speed, its error must fall below {error(needed)}."
        if needed < (reference_error(comparison, "avg") or 0):
            by_error += " That is less than the reference's own error."
    if "trivial" in result.flags:
        free = error(baseline_error(comparison, "avg"))
        by_speed = f"No speed helps until it beats a free baseline's error of {free}."
    elif (result.rung_s or 0) <= comparison.given_s:
        by_speed = (
            "No speed helps at its present error, since the frames that it is given "
            "cost as much as the matched solver."
        )
    else:
        assert result.rung_s
        given_s = comparison.given_s
        factor = (result.inference_s - given_s) / (result.rung_s - given_s)
        by_speed = (
            f"At its present error, it must become more than {ratio(factor)} faster."
        )
    return f"{by_speed} {by_error}"


def _kind(comparison: Comparison, name: str, training: Training) -> str:
    form = training.form
    sentences = [f"{KINDS.get(name, f'The model {name}')}."]
    if rung := form.get("rung"):
        verb = "starts from" if name == "learned_solver" else "corrects"
        sentences.append(f"It {verb} rung {rungs.spelled(comparison, rung)}.")
    elif comparison.layout.is_steady or form.get("mode") == "direct":
        sentences.append("It gives the whole answer in one call.")
    else:
        subject = "It" if name in KINDS else "Unless it has its own wrapper, it"
        sentences.append(f"{subject} steps forward in time from its own predictions.")
    if mesh := form.get("mesh"):
        sentences.append(f"Its mesh is that of rung {rungs.spelled(comparison, mesh)}.")
    if grid := form.get("grid"):
        points = " × ".join(map(str, grid)) if isinstance(grid, Sequence) else grid
        per_axis = "" if isinstance(grid, Sequence) else " per axis"
        sentences.append(f"It works on a grid of {points} points{per_axis}.")
    if stride := form.get("stride"):
        sentences.append(f"It predicts one frame in {stride}.")
    if (start := training.pretraining) and start.checkpoint:
        sentences.append(f"It was fine-tuned from {start.checkpoint}.")
    return " ".join(sentences)


def _size(training: Training) -> str:
    options = ", ".join(f"{name} = {value}" for name, value in training.options.items())
    count = numbers.counted(training.parameters, "parameter")
    return f"{count} ({options})." if options else f"{count}."


def _data(comparison: Comparison, seeds: Sequence[Run]) -> str:
    first = seeds[0].training
    count = numbers.trajectories(first.n_train)
    if comparison.layout.is_steady:
        count = numbers.counted(first.n_train, "sample")
    rung = first.form.get("train_on")
    source = f"rung {rungs.spelled(comparison, rung)}" if rung else "the reference"
    if corrections := first.form.get("corrections"):
        source += f", corrected by {corrections} from the reference"
    data_s = fmean(run.training.data_s for run in seeds)
    said = f"{count} from {source}, charged at {duration(data_s)}."
    if first.redrawn:
        said += (
            f" For {first.redrawn:,}, the mesh or solve failed and another was drawn."
        )
    return said


def _training(seeds: Sequence[Run]) -> str:
    steps = round(fmean(run.training.steps for run in seeds))
    train_s = fmean(run.training.train_s for run in seeds)
    mean = f", as the mean of {len(seeds)} seeds" * (len(seeds) > 1)
    work = numbers.counted(steps, "step") if steps else "One fit"
    return f"{work} in {duration(train_s)}{mean}."
