"""The settings of a spectral solver, and the names that rungs take from them."""

import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction

from jaxbreak.core import limits
from jaxbreak.core.errors import InputError

FEWEST_POINTS = 3

#: The orders of each kind of scheme; `schemes.py` and `splitting.py` describe them.
ORDERS = {
    "rk": (1, 2, 3, 4),
    "crk": (1, 2, 3, 4),
    "if": (4,),
    "ab": (2, 3, 4),
    "eab": (2,),
    "pc": (2, 3, 4),
    "sp": (2,),
}
SPLITTING = "sp"
MULTISTEP = ("ab", "eab", "pc")
#: XLA's ways to split a float32 product into several for tensor cores, by suffix.
SPLIT_PRODUCTS = {
    "bf16x3": "BF16_BF16_F32_X3",
    "bf16x6": "BF16_BF16_F32_X6",
    "tf32x3": "TF32_TF32_F32_X3",
}

_NUMBER = r"\d+(?:\.\d+)?(?:e[+-]\d{1,2})?"
_NAME = re.compile(
    rf"n(?P<points>\d+)_dt(?P<dt>{_NUMBER})"
    r"(?:_(?P<scheme>[a-z]{2,3})(?P<order>\d))?"
    rf"(?:_f(?P<dealiasing>{_NUMBER}))?"
    r"(?:_s(?P<snapshots>[1-9]\d*))?"
    r"(?:_g(?P<grading>[1-9]\d{0,2}))?"
    r"(?:_c(?P<carried>[1-9]\d*))?"
    r"(?P<basdevant>_b)?"
    rf"(?:_(?P<products>{'|'.join(SPLIT_PRODUCTS)}))?"
)


@dataclass(frozen=True)
class Fidelity:
    """How finely a periodic problem is solved.

    Attributes:
        points: The grid points per axis on which the nonlinear term is evaluated.
        steps: Time steps per frame.
        order: The order in time, or None if the stepper has no such setting.
        dealiasing: Exponax's fraction, or None if the stepper has no such setting.
        scheme: A key of `ORDERS`.
        snapshots: How many evenly spaced states the frames are interpolated from.
            None if every frame is itself a step's result.
        grading: Up to the first snapshot, steps are this many times shorter.
        carried: The points per axis of a finer grid, if any. Its additional modes are
            carried along: they evolve under the linear term alone.
        basdevant: Whether convection takes Basdevant's form, which aliases differently.
        products: A key of `SPLIT_PRODUCTS`, or None for true float32.
    """

    points: int
    steps: int | Fraction
    order: int | None
    dealiasing: float | None
    scheme: str = "rk"
    snapshots: int | None = None
    grading: int = 1
    carried: int | None = None
    basdevant: bool = False
    products: str | None = None

    @property
    def grid(self) -> int:
        """The points per axis of the initial state that the solver is given."""
        return self.carried or self.points

    @property
    def modes(self) -> int:
        """The highest wavenumber that the nonlinear term sees, by Exponax's rule.

        On an odd grid, it takes a fraction above 1 to keep every mode.
        """
        fraction = self.dealiasing or 1
        return math.floor((fraction + 1e-6) * (self.points // 2)) - 1

    @property
    def stages(self) -> int:
        """How many times a step evaluates the nonlinear term. Splitting counts as 1."""
        return 1 if self.scheme in (*MULTISTEP, SPLITTING) else self.order or 1

    @property
    def has_fft_form(self) -> bool:
        """Whether FFTs can compute it, as well as matrices."""
        return not (self.scheme == SPLITTING or self.basdevant or self.products)

    def opening(self) -> "Fidelity":
        """The settings of a graded solver's shorter steps, up to its first snapshot.

        ETDRK2 takes these steps in place of a multistep scheme.
        """
        shorter = replace(self, steps=self.grading * self.steps, grading=1)
        is_multistep = self.scheme in MULTISTEP
        return replace(shorter, scheme="rk", order=2) if is_multistep else shorter

    def refined(self) -> "Fidelity":
        """The same solver with 1.25 times the points per axis and half the step."""
        points = 2 * math.ceil(self.points * 5 / 8)
        return replace(self, points=points, steps=2 * self.steps)


@dataclass(frozen=True)
class Delivery:
    """What every rung of one problem must deliver: frames on the stored grid."""

    ndim: int
    channels: int
    stored_grid: int
    frames: int
    horizon: float

    def total_steps(self, fidelity: Fidelity) -> int:
        return int(fidelity.steps * self.frames)

    def dt(self, fidelity: Fidelity) -> float:
        return self.horizon / self.frames / fidelity.steps

    def snapshots(self, fidelity: Fidelity) -> int:
        return fidelity.snapshots or self.frames

    def stride(self, fidelity: Fidelity) -> int:
        """The time steps from one snapshot to the next."""
        return self.total_steps(fidelity) // self.snapshots(fidelity)

    def points(self, fidelity: Fidelity) -> int:
        """The points per axis of a solver's frames, before any untimed upsampling."""
        return min(fidelity.grid, self.stored_grid)

    def scheduled(self, fidelity: Fidelity, snapshots: int, stride: int) -> Fidelity:
        """The same solver with this many snapshots, `stride` time steps apart."""
        steps = Fraction(snapshots * stride, self.frames)
        return replace(
            fidelity,
            steps=int(steps) if steps.denominator == 1 else steps,
            snapshots=None if snapshots == self.frames else snapshots,
        )

    def name(self, fidelity: Fidelity) -> str:
        parts = [f"n{fidelity.points}", f"dt{self.dt(fidelity):.4g}"]
        if fidelity.order is not None:
            parts.append(f"{fidelity.scheme}{fidelity.order}")
        if fidelity.dealiasing is not None:
            parts.append(f"f{fidelity.dealiasing:.3g}")
        if fidelity.snapshots:
            parts.append(f"s{fidelity.snapshots}")
        if fidelity.grading > 1:
            parts.append(f"g{fidelity.grading}")
        if fidelity.carried:
            parts.append(f"c{fidelity.carried}")
        if fidelity.basdevant:
            parts.append("b")
        if fidelity.products:
            parts.append(fidelity.products)
        return "_".join(parts)

    def parse(self, name: str, reference: Fidelity) -> Fidelity:
        """The fidelity that a name stands for.

        Args:
            reference: The reference fidelity, which shows what settings the stepper
                has.

        Raises:
            InputError: If the name is malformed, or a setting is out of range.
        """
        found = _NAME.fullmatch(name)
        if (
            not found
            or (found["order"] is None) != (reference.order is None)
            or (found["dealiasing"] is None) != (reference.dealiasing is None)
        ):
            raise InputError(
                f"a name reads like {self.name(reference)!r}, and may end in "
                "_s<snapshots>, _g<grading>, _c<carried grid>, _b and one of "
                + ", ".join(f"_{products}" for products in SPLIT_PRODUCTS)
            )
        fidelity = Fidelity(
            points=int(found["points"]),
            steps=1,
            order=_whole(found["order"]),
            dealiasing=_fraction(found["dealiasing"], reference),
            scheme=found["scheme"] or "rk",
            grading=int(found["grading"] or 1),
            carried=_whole(found["carried"]),
            basdevant=bool(found["basdevant"]),
            products=found["products"],
        )
        self._check(fidelity, reference)
        return self._timed(fidelity, float(found["dt"]), _whole(found["snapshots"]))

    def _check(self, fidelity: Fidelity, reference: Fidelity) -> None:
        points, scheme = fidelity.points, (fidelity.scheme, fidelity.order)
        if points < FEWEST_POINTS:
            raise InputError(f"a grid needs at least {FEWEST_POINTS} points")
        limits.at_most(limits.GRID_POINTS, points**self.ndim, "points", "grid")
        known = [(kind, order) for kind in ORDERS for order in ORDERS[kind]]
        if scheme not in [*known, ("rk", reference.order)]:
            names = ", ".join(f"{kind}{order}" for kind, order in known)
            raise InputError(f"the scheme should be one of {names}")
        if fidelity.dealiasing == 0 or 2 * fidelity.modes >= points:
            raise InputError(
                "the dealiasing fraction should be positive, and keep no more modes "
                f"than a grid of {points} holds"
            )
        if fidelity.carried and not points < fidelity.carried <= self.stored_grid:
            raise InputError(
                f"the carried grid should be finer than {points}, and at most the "
                f"stored grid of {self.stored_grid}"
            )

    def _timed(self, fidelity: Fidelity, dt: float, snapshots: int | None) -> Fidelity:
        """Set a fidelity's steps and snapshots from the time step in its name.

        If `snapshots` is not given, they are the frames. But if dt does not divide the
        time between frames, every step is a snapshot.
        """
        if dt == 0:
            raise InputError("dt should be positive")
        steps = max(1, round(self.horizon / dt))
        for count in [snapshots] if snapshots else [self.frames, steps]:
            stride = max(1, round(self.horizon / count / dt))
            nearest = self.horizon / count / stride
            if math.isclose(nearest, dt, rel_tol=1e-3):
                limits.at_most(limits.FRAMES, count, "snapshots", "dt")
                return self.scheduled(fidelity, count, stride)
        span = self.horizon / (snapshots or 1)
        raise InputError(f"dt must divide {span:g}; the nearest is {nearest:.4g}")


def _whole(digits: str | None) -> int | None:
    return None if digits is None else int(digits)


def _fraction(digits: str | None, reference: Fidelity) -> float | None:
    """Read the dealiasing fraction in a name, which is rounded to three digits.

    The rounding is undone for 2/3 and for the reference's fraction.
    """
    if digits is None:
        return None
    exact = {f"{value:.3g}": value for value in (1.0, 2 / 3, reference.dealiasing)}
    return exact.get(digits, float(digits))
