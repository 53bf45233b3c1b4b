"""Results, put into words."""

import math
from collections.abc import Sequence

from jaxbreak.analysis.results import Result
from jaxbreak.report.numbers import duration, error, ratio, solves
from jaxbreak.storage.records import Pretraining, Race


def n_star(result: Result) -> str:
    """N* with its interval; or "never", and by how much."""
    if math.isfinite(result.n_star):
        return (
            f"{solves(result.n_star)} ({solves(result.n_star_low)} to "
            f"{solves(result.n_star_high)})"
        )
    detail = [] if not result.rung_s else [f"{dearer(result)} dearer"]
    detail += (
        [f"perhaps from {solves(result.n_star_low)}"]
        if math.isfinite(result.n_star_low)
        else []
    )
    return f"never ({'; '.join(detail)})" if detail else "never"


def headline(results: Sequence[Result]) -> list[tuple[Result, Result]]:
    """For each model of a problem, its average case at the largest budget, on the
    `paper` and `tuned` ladders.
    """
    last = {
        (r.model, r.ladder): r
        for r in sorted(results, key=lambda r: r.budget_s)
        if r.case == "avg"
    }
    return [
        (last[model, "paper"], last[model, "tuned"])
        for model in dict.fromkeys(r.model for r in results)
    ]


def verdict(label: str, paper: Result, tuned: Result) -> str:
    """One sentence on whether a model pays off.

    The advice rests on the tuned ladder.
    """
    opening = f"On {label}, {tuned.model} with a budget of {duration(tuned.budget_s)}"
    if "diverged" in tuned.flags:
        return f"{opening} diverges, so it never pays off."
    opening += f" reaches an error of {error(tuned.nrmse)}"
    if "trivial" in tuned.flags:
        return f"{opening}, no better than repeating frame 0, so it never pays off."
    if math.isinf(tuned.n_star):
        chance = (
            f" (within the noise, it might after {solves(tuned.n_star_low)} solves)"
        )
        against_tuned = (
            f"never pays off, because inference costs {dearer(tuned)} a tuned "
            "solver that is as accurate"
        ) + (chance if math.isfinite(tuned.n_star_low) else "")
    else:
        against_tuned = f"pays off against a tuned solver after {_after(tuned)}"
    if math.isinf(paper.n_star):
        against_paper = f"it never does ({dearer(paper)} the matched solver)"
    else:
        against_paper = f"it breaks even after {_after(paper)}"
    return f"{opening} and {against_tuned}; on the paper's ladder {against_paper}."


def cautions(race: Race, results: Sequence[Result]) -> list[str]:
    """Sentences that must go wherever these results go."""
    phrases = {
        "from_scratch": "Trained from random weights, not pretrained ones",
        "noisy": "With noisy timings",
    }
    flagged = {
        flag: dict.fromkeys(r.model for r in results if flag in r.flags)
        for flag in phrases
    }
    sentences = [
        f"{phrases[flag]}: {', '.join(models)}."
        for flag, models in flagged.items()
        if models
    ]
    return sentences + (
        [f"Note that {race.facts['caveat']}."] if "caveat" in race.facts else []
    )


def pretraining(account: Pretraining) -> str:
    """Which of a checkpoint's tensors a foundation model took."""
    checkpoint, loaded, replaced = account.checkpoint, account.loaded, account.replaced
    return (
        f"fine-tuned from {checkpoint}; loaded {len(loaded):,} tensors and replaced "
        f"{', '.join(replaced) or 'none'}"
    )


def _after(result: Result) -> str:
    bound = "at least " if "coarsest_rung" in result.flags else ""
    return (
        f"{bound}{solves(result.n_star)} solves (90%: {solves(result.n_star_low)} to "
        f"{solves(result.n_star_high)})"
    )


def dearer(result: Result) -> str:
    """The cost of inference over that of the matched rung."""
    assert result.rung_s
    return ratio(result.inference_s / result.rung_s)
