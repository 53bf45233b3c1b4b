"""Grow Gaussian processes along their learning curves, on each source of data."""

import math

from jaxbreak.analysis.learning import Curve
from jaxbreak.study.plan.ledger import Rounds
from jaxbreak.study.plan.search.state import Candidate, SearchState, Step
from jaxbreak.study.spec import ModelEntry
from jaxbreak.surrogates.families import fewest_samples

FAMILY = "gp"
# The samples grow by at least the first factor, and by up to the second. If they take
# no longer than a fit's overhead, they may grow by the third.
_GROWTH, _OVERHEAD_S = (1.25, 2, 4), 4
_WORTHWHILE = 0.93  # a smaller fit is tried if it may cut the total cost to this share


def entered(state: SearchState) -> Rounds[list[Candidate]]:
    """A candidate for each source of data."""
    first = min(fewest_samples(state.setup.problem.layout), state.most_samples)
    entries = [_sized(one, first) for one in state.trials.known.gaussian_processes()]
    yield from state.trials.priced(trials := list(state.trials.resolved(entries)))
    curves = [Curve(0, usual_slope=1, first_s=state.data_s(t, first)) for t in trials]
    own = [Candidate(FAMILY, *pair) for pair in zip(trials, curves, strict=True)]
    for one in own:
        one.has_failed = not state.trials.sweep.price_s(one.trial.configuration)
    state.candidates += own
    return own


def grown(state: SearchState, own: list[Candidate], share: float) -> Rounds[None]:
    """Keep extending the one that promises to be cheapest.

    Args:
        share: The share of the time for those whose curves do not promise to arrive.
    """
    kept_s = (1 - share) * state.left_s
    while hopeful := [one for one in own if _is_hopeful(state, one)]:
        for candidate in sorted(hopeful, key=lambda one: _promise_s(state, one)):
            left_s = state.left_s - kept_s * (not _arrives(state, candidate))
            if step := _next(state, candidate, left_s):
                yield from state.advance([step])
                break
        else:
            break
    for candidate in own:
        yield from _trimmed(state, candidate)


def _is_hopeful(state: SearchState, candidate: Candidate) -> bool:
    """Once some surrogate wins, another must promise to beat it."""
    if state.standing(candidate) != "open":
        return False
    room_s = state.stakes.room_s(candidate.curve.solve_s)
    return state.best.budget_s is None or _promise_s(state, candidate) < room_s


def _arrives(state: SearchState, candidate: Candidate) -> bool:
    """Whether its curve meets the error within its samples, and half the time left."""
    if not (curve := candidate.curve).points:
        begun = [c for c in state.candidates if c.family == FAMILY and c.curve.points]
        return any(_arrives(state, other) for other in begun)
    last, stakes = curve.points[-1], state.stakes_of(candidate)
    growth = curve.growth_to(stakes.error)
    is_in_time = _making_s(state, growth * last.data_s) < state.left_s / 2
    return is_in_time and growth * last.samples <= stakes.most_samples


def _making_s(state: SearchState, data_s: float) -> float:
    """The time that samples of this price take to make. Those in a file take none."""
    return 0 if state.setup.problem.available else data_s


def _promise_s(state: SearchState, candidate: Candidate) -> float:
    """What it would cost to reach the error. A few points say little of the far end."""
    if not (curve := candidate.curve).points:
        return curve.first_s
    farthest = _GROWTH[2] ** (1 if curve.slope is None else 3)
    growth = min(curve.growth_to(state.stakes.error), farthest)
    return curve.points[-1].upfront_s * max(growth, _GROWTH[0])


def _next(state: SearchState, candidate: Candidate, left_s: float) -> Step | None:
    """The largest useful step that the time and the stakes allow, if any."""
    curve, stakes = candidate.curve, state.stakes_of(candidate)
    if not curve.points:
        most_s = left_s if any(one.runs for one in state.candidates) else state.left_s
        return _step(state, candidate, candidate.trial.entry, most_s)
    last, (least, usual, most) = curve.points[-1], _GROWTH
    is_quick = _making_s(state, (most - 1) * last.data_s) < _OVERHEAD_S
    growth = min(1.1 * curve.growth_to(stakes.error), most if is_quick else usual)
    growth = min(growth, stakes.room_s(curve.solve_s) / last.upfront_s)
    for factor in (max(growth, least), least):
        samples = min(math.ceil(factor * last.samples), stakes.most_samples)
        entry = _sized(candidate.trial.entry, samples)
        if larger := _step(state, candidate, entry, left_s):
            return larger
    return None


def _trimmed(state: SearchState, candidate: Candidate) -> Rounds[None]:
    """If it is the best, try fewer samples, and then fewer modes, while that pays."""
    while runs := [s for s in candidate.runs if state.performance(s) == state.best]:
        best, options = state.best, runs[0][0].configuration.spec.options
        total_s, samples = state.stakes.total_s, options["points"]
        tried = (seeds[0].n_train for seeds in candidate.runs)
        below = max((n for n in tried if n < samples), default=samples)
        fewer, modes = math.ceil(math.sqrt(below * samples)), options["modes"]
        modes = min(modes, samples, math.prod(state.setup.task.layout.shape))
        is_modes = fewer > _WORTHWHILE * samples
        halved_s = best.upfront_s + state.stakes.solves * best.solve_s / 2
        if is_modes and (modes < 2 or halved_s > _WORTHWHILE * total_s):
            return
        entry = _sized(candidate.trial.entry, samples if is_modes else fewer)
        if is_modes:
            entry = entry.replace(options=entry.options | {"modes": modes // 2})
        if not (step := _step(state, candidate, entry, state.left_s)):
            return
        yield from state.advance([step])
        if state.best == best and is_modes:
            return


def _step(
    state: SearchState, of: Candidate, entry: ModelEntry, most_s: float
) -> Step | None:
    trial = next(state.trials.resolved([entry]), None)
    step = Step(of, trial, entry.options["points"], 0) if trial else None
    return step if step and state.duration_s(step) < most_s else None


def _sized(entry: ModelEntry, samples: int) -> ModelEntry:
    """The entry for this many samples, of which a few more correct a cheap rung."""
    few = min(samples, max(4, round(math.cbrt(samples))))
    options = entry.options | {"points": samples}
    return entry.replace(options=options, corrections=few * bool(entry.corrections))
