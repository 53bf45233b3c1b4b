"""`auto`: the cheapest surrogate of any family, or the evidence that none pays."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, groupby, zip_longest

from jaxbreak.analysis import learning
from jaxbreak.analysis.learning import Curve
from jaxbreak.storage.manifest import Evidence, Family, Standing
from jaxbreak.study.jobs.resolution import Resolve
from jaxbreak.study.plan.ledger import Rounds
from jaxbreak.study.plan.search import interpolation
from jaxbreak.study.plan.search.candidates import FIRST_GAINS, LATER_GAINS
from jaxbreak.study.plan.search.state import Candidate, SearchState, Step
from jaxbreak.study.plan.search.trials import Trial, Trials
from jaxbreak.surrogates.families import fewest_samples

_GROWTH = 3  # of a network's cost, from one round to the next
# The first seconds of training are fixed, so that more minutes continue a search.
_FIRST_S = 2
_TRIAL_S = 8  # of compiling, timing and first training a network
_WINDOW = {"unroll": 4}  # steps of a hybrid, or snapshots of a learned solver
_LEARNED = "learned_solver"
_NEXT_SIZE = 2.5  # about how much slower a family's next network is
_HALVING_SHARE = 1 / 3  # of the time left, which a round keeps for later ones
_TIMING_SHARE = 0.4  # of the time left, at most, goes to timing untrained networks
# The share of the time that Gaussian processes get first, however they fare: if the
# inputs are a few numbers, and if they are fields.
_GP_SHARES = 0.85, 0.1


class Auto:
    """One search. It tries the families that suit the problem's shape first.

    Args:
        earlier_s: The time that other searches on this problem have taken.
    """

    def __init__(self, trials: Trials, earlier_s: float) -> None:
        self._trials, self._known = trials, trials.known
        self._state = SearchState(trials, earlier_s)
        self._untimed: dict[str, Standing] = {}  # the families with no candidate

    def rounds(self, minutes: Sequence[float]) -> Rounds[None]:
        """Search within the first of these minutes, and go on up to each later one."""
        state = self._state
        processes = yield from interpolation.entered(state)
        share = _GP_SHARES[self._known.is_given_fields]
        for state.minutes in minutes:
            if state.minutes > minutes[0]:
                yield from state.refined()
            yield from interpolation.grown(state, processes, share)
            yield from self._networks()
            yield from self._second_chances()
            yield from interpolation.grown(state, processes, share=1)
        self._trials.evidence = self._evidence()

    def _networks(self) -> Rounds[None]:
        """Try the largest network of each family, and then what may beat the best.

        Learned solvers compete with them throughout.
        """
        state = self._state
        families = yield from self._timed_families()
        solvers = [one for one in state.candidates if one.family == _LEARNED]
        solvers += yield from self._learned_solvers(FIRST_GAINS, most=6 - len(solvers))
        first = [*solvers[:2], *(family[0] for family in families if family)]
        # A smaller network takes more steps, which counts on a short budget.
        second = [*solvers[2:], *(one for family in families for one in family[1:2])]
        halving_s = _HALVING_SHARE * state.left_s
        yield from self._start(first, halving_s)
        windows = [c for c in state.candidates if "unroll" in c.trial.entry.recipe]
        windows = windows or (self._on_windows() if state.best.budget_s is None else [])
        yield from self._start(windows, halving_s / 2)
        yield from self._start(second, halving_s)
        yield from self._halve([*first, *windows, *second])
        while state.best.solve_s and state.left_s > 3 * _TRIAL_S:
            reached = self._known.match.solve_s / state.best.solve_s
            gains = [reached * gain for gain in LATER_GAINS]
            solvers = yield from self._learned_solvers(gains, most=4)
            networks = [one for family in families for one in self._next_of(family)]
            halving_s = _HALVING_SHARE * state.left_s
            if not (yield from self._start(networks + solvers, halving_s)):
                return
            yield from self._halve(networks + solvers)

    def _next_of(self, family: Sequence[Candidate]) -> list[Candidate]:
        """Its largest untrained network that may win, unless a larger one missed."""
        for one in family:
            if not one.runs and one.curve.solve_s < self._state.best.solve_s:
                return [one]
            if one.runs and one.curve.error > self._known.error:
                break
        return []

    def _start(self, candidates: Sequence[Candidate], kept_s: float) -> Rounds[bool]:
        """Give the untrained ones their first training, and say whether any got it."""
        if steps := self._affordable([c for c in candidates if not c.runs], kept_s):
            yield from self._state.advance(steps)
        return bool(steps)

    def _halve(self, candidates: Sequence[Candidate]) -> Rounds[None]:
        """Successive halving: the better half goes on, with three times as much."""
        state, trained = self._state, [one for one in candidates if one.runs]
        while trained:
            may_win = sorted(
                filter(self._is_in_reach, trained),
                key=lambda one: one.curve.foreseen(_GROWTH) * one.curve.solve_s**0.5,
            )
            better = may_win[: math.ceil(len(trained) / 2)]
            if steps := self._affordable(better, _HALVING_SHARE * state.left_s):
                yield from state.advance(steps)
            trained = [step.candidate for step in steps]

    def _is_in_reach(self, candidate: Candidate) -> bool:
        """Whether its curve meets the error within the time and the stakes."""
        state, curve = self._state, candidate.curve
        if state.standing(candidate) != "open":
            return False
        last, room_s = curve.points[-1], state.stakes.room_s(curve.solve_s)
        growth = min(state.left_s / last.train_s, room_s / last.upfront_s)
        return growth > 1 and curve.foreseen(growth) <= state.stakes.error

    def _on_windows(self) -> list[Candidate]:
        """Each family's best hybrid again, on short windows, for many more steps."""
        candidates = []
        for leader in self._leaders():
            entry, family = leader.trial.entry, f"{leader.family} on windows"
            if entry.rung and self._state.standing(leader) != "too_slow":
                entry = entry.replace(recipe=entry.recipe | _WINDOW)
                candidates += [
                    self._entered(family, replace(trial, solve_s=leader.trial.solve_s))
                    for trial in self._trials.resolved([entry])
                ]
        return candidates[::-1]  # a learned solver first: it is the likelier to win

    def _second_chances(self) -> Rounds[None]:
        """While the solver leads, train each family's best until it is evidence."""
        state = self._state
        while state.best.budget_s is None:
            leaders = [c for c in self._leaders() if c.family != interpolation.FAMILY]
            leaders.sort(key=lambda one: (len(one.runs), one.curve.error))
            if not (steps := self._affordable(leaders, 0)[:1]):
                return
            yield from state.advance(steps)

    def _leaders(self) -> list[Candidate]:
        """Each family's most accurate one that is fast enough, or else its fastest."""

        def merit(one: Candidate) -> tuple[bool, bool, float, float]:
            standing, curve = self._state.standing(one), one.curve
            if standing in ("too_slow", "failed"):
                return True, standing == "failed", curve.solve_s, 0
            return False, standing != "accurate", curve.error, -curve.solve_s

        ordered = sorted(self._state.candidates, key=lambda one: one.family)
        return [min(own, key=merit) for _, own in groupby(ordered, lambda c: c.family)]

    def _timed_families(self) -> Rounds[list[list[Candidate]]]:
        """Time each family's networks while they may win. The largest comes first."""
        state, ledger = self._state, self._trials.ledger
        yield [resolve := Resolve(ledger.setup, ledger.folder)]
        if not resolve.done:
            self._untimed["networks"] = "failed"
            return []
        last_s, kept = (1 - _TIMING_SHARE) * state.left_s, list[list[Candidate]]()
        for family, entries in self._known.networks(resolve.result()).items():
            cheaper: list[Candidate] = []
            self._untimed[family] = "unsuited"  # unless a candidate resolves
            for trial in self._trials.resolved(entries):
                # Principal components beyond the number of samples would stay empty.
                modes = trial.entry.options.get("modes", 0)
                if cheaper and 2 * modes > self._step(cheaper[0]).samples:
                    break
                if state.stakes.room_s(0) < _FIRST_S:
                    self._entered(family, trial)
                    break
                is_late = state.left_s < last_s and (any(kept) or len(cheaper) > 2)
                if is_late or state.left_s < _TRIAL_S:
                    self._untimed[family] = "open"
                    break
                timed = yield from self._trials.timed([trial])
                self._untimed |= {} if timed else {family: "failed"}
                one = self._entered(family, timed[0]) if timed else None
                if not one or (not one.runs and state.standing(one) != "open"):
                    break
                cheaper.insert(0, one)
                if state.stakes.room_s(_NEXT_SIZE * one.curve.solve_s) <= 0:
                    break
            kept.append(cheaper)
        return kept

    def _learned_solvers(
        self, gains: Iterable[float], most: int
    ) -> Rounds[list[Candidate]]:
        """Time the most promising learned solvers that are untried."""
        by_rank = zip_longest(*map(self._known.learned_solvers, gains))
        entries = list(filter(None, chain.from_iterable(by_rank)))
        trials = self._trials
        if (left_s := self._state.left_s) < _TRIAL_S or most < 1:
            self._untimed |= {_LEARNED: "open"} if entries else {}
            return []
        self._untimed.pop(_LEARNED, None)
        new: dict[str, Trial] = {}
        for trial in trials.resolved(e for e in entries if e not in trials.tried):
            new[trial.configuration.choice] = trial
            if len(new) >= min(most, left_s // (3 * _TRIAL_S)):
                break
        timed = yield from trials.timed(new.values())
        # A learned solver has few coefficients, and soon gains all that it can.
        return [self._entered(_LEARNED, trial, slope=0.1) for trial in timed]

    def _entered(self, family: str, trial: Trial, slope: float = 0.6) -> Candidate:
        key = trial.configuration.key
        if earlier := [one for one in self._state.candidates if one.origin == key]:
            return earlier[0]
        candidate = Candidate(family, trial, Curve(trial.solve_s, slope), key)
        step = self._step(candidate)
        candidate.curve.first_s = step.train_s + self._state.data_s(trial, step.samples)
        self._state.candidates.append(candidate)
        return candidate

    def _step(self, candidate: Candidate) -> Step:
        """A network's next training. The first takes the samples that are at hand."""
        state, trial = self._state, candidate.trial
        most = state.most_samples
        if candidate.curve.points:
            last = candidate.curve.points[-1]
            # As planned, not as spent, so that equal steps share their data.
            planned = candidate.runs[-1][0]
            train_s = planned.budget - state.data_s(trial, planned.n_train)
            samples, more_s = learning.allocation(last, _GROWTH)
            growth = _GROWTH if samples >= most else more_s / last.train_s
            return Step(candidate, trial, min(samples, most), growth * train_s)
        each_s = state.data_s(trial, 1) or math.inf
        fewest = fewest_samples(state.setup.problem.layout)
        samples = max(fewest, int(_FIRST_S / 2 / each_s))
        at_hand = state.generated[trial.entry.train_on]
        at_hand = at_hand if state.setup.problem.available is None else most
        within_stakes = int(state.stakes.room_s(trial.solve_s) / 2 / each_s)
        samples = min(max(samples, min(at_hand, within_stakes)), most)
        return Step(candidate, trial, samples, _FIRST_S)

    def _affordable(self, candidates: Sequence[Candidate], kept_s: float) -> list[Step]:
        """The first steps that leave this much time over, or one that leaves any."""
        state, steps, spent_s = self._state, list[Step](), 0.0
        for one in (one for one in candidates if state.standing(one) == "open"):
            seconds = state.duration_s(step := self._step(one))
            if spent_s + seconds < state.left_s - kept_s * bool(steps):
                steps.append(step)
                spent_s += seconds
        return steps

    def _evidence(self) -> Evidence:
        state, leaders = self._state, self._leaders()
        families = [self._family(one) for one in leaders]
        untimed = self._untimed.keys() - {one.family for one in leaders}
        families += [Family(name=n, standing=self._untimed[n]) for n in sorted(untimed)]
        untried = sum(self._untimed[name] == "open" for name in untimed)
        needed_s = sum(map(self._to_decide_s, leaders)) + 4 * _TRIAL_S * untried
        return Evidence(
            error=self._known.error,
            solves=state.setup.study.solves,
            families=tuple(families),
            minutes_to_decide=state.minutes_with(max(0, state.left_s) + needed_s),
            is_cut_short=state.left_s < 3 * _TRIAL_S,
        )

    def _family(self, leader: Candidate) -> Family:
        return Family(
            name=leader.family,
            standing=self._state.standing(leader),
            solve_s=leader.curve.solve_s or None,
            curve=tuple((p.samples, p.upfront_s, p.error) for p in leader.curve.points),
        )

    def _to_decide_s(self, candidate: Candidate) -> float:
        """About how long it would take to meet the error, or to become evidence."""
        state, curve = self._state, candidate.curve
        if state.standing(candidate) != "open":
            return 0
        if not curve.points:
            return (1 + _GROWTH + _GROWTH**2) * curve.first_s + _TRIAL_S
        stakes, last = state.stakes_of(candidate), curve.points[-1]
        growth = curve.growth_to(stakes.error)
        if (to_evidence := curve.growth_to_evidence(stakes)) > 1:
            growth = min(growth, to_evidence)
        growth = min(growth, stakes.room_s(curve.solve_s) / last.upfront_s)
        data_s = last.data_s * (state.setup.problem.available is None)
        more_data = min(growth, stakes.most_samples / last.samples) - 1
        # Each round starts afresh, so the earlier ones add half as much again.
        return data_s * more_data + 1.5 * max(growth, _GROWTH) * last.train_s + _TRIAL_S
