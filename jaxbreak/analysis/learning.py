"""A candidate's learning curve, and what it says of the candidate's chances."""

import math
from dataclasses import dataclass, field

from jaxbreak.storage.manifest import Standing

#: The solves that a search without a number of them is for: so many that training costs
#: next to nothing, though not so many that it is free.
MANY_SOLVES = 1e10


@dataclass(frozen=True)
class Judgement:
    """When a learning curve counts as evidence, and how it is read.

    Attributes:
        drift: The factor by which a timing on its own may be off.
        level: The slope, in logarithms, below which a curve has stopped improving.
        optimism: The factor by which a curve may yet steepen.
        samples: A curve may be level with fewer samples than this, and then fall.
        train_s: Likewise for a network with less training,
        steps: or with fewer steps.
        share: A candidate that has cost this share of the stakes has had its chance.
    """

    drift: float = 1.25
    level: float = 0.03
    optimism: float = 1.5
    samples: int = 512
    train_s: float = 15
    steps: int = 300
    share: float = 0.05


JUDGEMENT = Judgement()


@dataclass(frozen=True)
class Point:
    """One training of a candidate.

    Attributes:
        steps: Zero for a fit in closed form.
        error: The mean over the samples that it was not trained on, test data aside.
        assured: The most that this may be on new samples.
        seen_error: Its error on training samples, if that was measured.
    """

    samples: int
    data_s: float
    train_s: float
    steps: int
    error: float
    assured: float
    seen_error: float | None = None

    @property
    def upfront_s(self) -> float:
        return self.data_s + self.train_s

    @property
    def effort(self) -> float:
        return self.train_s if self.steps else self.samples

    @property
    def owed_to_data(self) -> float:
        """The share of its squared error that shows only on unseen samples."""
        if self.seen_error is None or not 0 < self.error < math.inf:
            return 0.3 if self.steps else 1
        return max(0, 1 - (self.seen_error / self.error) ** 2)


@dataclass(frozen=True)
class Stakes:
    """What a search is after.

    Attributes:
        total_s: The least cost of all the solves by any method within the error so far.
        most_samples: The most that a training set may have.
        most_s: The most that one run may be charged.
    """

    error: float
    solves: float
    total_s: float
    most_samples: int
    most_s: float = math.inf

    def room_s(self, solve_s: float) -> float:
        """What a method with this cost per solve may spend up front, and still win."""
        return self.total_s - self.solves * solve_s / JUDGEMENT.drift


@dataclass
class Curve:
    """A candidate's errors as it is given more.

    Attributes:
        usual_slope: Of its kind, until its own is known.
        first_s: The up-front cost of its first point.
    """

    solve_s: float
    usual_slope: float
    first_s: float = 0.0
    points: list[Point] = field(default_factory=list)

    @property
    def error(self) -> float:
        return self.points[-1].error if self.points else math.inf

    @property
    def slope(self) -> float | None:
        """How steeply error fell with effort, in logarithms, since effort was half."""
        *earlier, last = self.points
        before = [point for point in earlier if 2 * point.effort <= last.effort]
        if not before or before[-1].error == math.inf > last.error or not last.error:
            return None
        if last.error == math.inf:
            return 0
        gain = max(1, before[-1].error / last.error)
        return math.log(gain) / math.log(last.effort / before[-1].effort)

    def foreseen(self, growth: float) -> float:
        """The error that it may be assured of with this multiple of its last effort."""
        slope = self.usual_slope if self.slope is None else self.slope
        slope += JUDGEMENT.level * (slope > JUDGEMENT.level)
        return self.points[-1].assured * growth**-slope

    def growth_to(self, error: float, optimism: float = 1) -> float:
        """The multiple of its last effort at which it would be within an error."""
        slope = optimism * (self.usual_slope if self.slope is None else self.slope)
        logarithm = math.log(max(1, self.points[-1].assured / error)) / max(slope, 1e-9)
        return math.exp(min(logarithm, 100))

    def growth_to_evidence(self, stakes: Stakes) -> float:
        """The multiple of its last effort from which a level curve means something."""
        last, rules = self.points[-1], JUDGEMENT
        needs = (
            [rules.train_s / last.train_s, rules.steps / last.steps]
            if last.steps
            else []
        )
        if last.owed_to_data > 0.5:
            needs.append(min(rules.samples, stakes.most_samples) / last.samples)
        enough = min(max(needs), rules.share * stakes.total_s / last.upfront_s)
        return max(enough, 2 if self.slope is None else 0)

    def standing(self, stakes: Stakes) -> Standing:
        if (room_s := stakes.room_s(self.solve_s)) <= 0:
            return "too_slow"
        if not self.points:
            return "open" if self.first_s < room_s else "too_dear"
        if any(point.assured <= stakes.error for point in self.points):
            return "accurate"
        last = self.points[-1]
        if [point.error for point in self.points[-2:]] == [math.inf] * 2:
            return "diverged"
        if not last.steps and last.samples >= stakes.most_samples:
            return "out_of_data"
        if JUDGEMENT.drift * last.upfront_s > room_s:
            return "too_dear"
        if JUDGEMENT.drift * last.upfront_s > stakes.most_s:
            return "capped"
        if self.growth_to_evidence(stakes) > 1:
            return "open"
        if (self.slope or 0) <= JUDGEMENT.level:
            return "stalled"
        growing_s = (
            last.train_s if last.samples >= stakes.most_samples else last.upfront_s
        )
        needed_s = growing_s * self.growth_to(stakes.error, JUDGEMENT.optimism)
        return "too_dear" if needed_s > room_s else "open"


def allocation(last: Point, growth: float) -> tuple[int, float]:
    """The samples and seconds of training that spend `growth` times a point's cost.

    Each part of the squared error is taken to fall in inverse proportion to what it is
    given. The least error then splits the cost as the roots of part times price.
    Neither shrinks, and training grows by at most `growth`, which paces the search.
    """
    owed = min(max(last.owed_to_data, 0.05), 0.95)
    data, training = math.sqrt(owed * last.data_s), math.sqrt((1 - owed) * last.train_s)
    total_s = growth * last.upfront_s
    train_s = total_s * training / (data + training)
    train_s = min(max(train_s, 2 * last.train_s), growth * last.train_s)
    more = (total_s * data / (data + training)) / last.data_s if last.data_s else growth
    return math.ceil(last.samples * min(max(more, 1), 2 * growth)), train_s
