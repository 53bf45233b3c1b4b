"""BreakFlow's mesh, scheme and horizon at each scale."""

from dataclasses import dataclass

from jaxbreak.core.layout import Scale
from jaxbreak.solvers.breakflow.case import Scheme
from jaxbreak.solvers.breakflow.mesh import Sizes


@dataclass(frozen=True)
class Preset:
    """The reference solver at one scale, and the cheaper ones that ladders try."""

    sizes: Sizes
    scheme: Scheme
    interval: float  # between frames
    frames: int
    grid: int  # points along each axis
    coarsenings: tuple[float, ...]  # the `paper` ladder's factors on the mesh sizes
    # The multiples of a mesh's time step that the `tuned` ladder tries.
    strides: tuple[int, ...]
    patience_s: float  # how long a run may go without a new frame
    guess_s: float  # for one run on one core
    caveat: str | None = None


_SMALL = Sizes(
    far=6, zone=2, wall=1, box=(9, 42, -15, 15), box_ramp=8, wall_ramp=8, smooth=True
)

PRESETS: dict[Scale, Preset] = {
    "smoke": Preset(
        sizes=_SMALL.coarsened(2),
        scheme=Scheme(
            order=1,
            method="backward-euler",
            steps=10,
            pseudo_dt=0.35,
            iterations=4,
            multigrid=False,
        ),
        interval=2.5,
        frames=8,
        grid=64,
        coarsenings=(2,),
        strides=(1,),
        patience_s=300,
        guess_s=4,
        caveat="the smoke preset is far from grid-converged",
    ),
    "small": Preset(
        sizes=_SMALL,
        scheme=Scheme(
            order=2,
            method="backward-euler",
            steps=20,
            pseudo_dt=0.16,
            iterations=1,
            multigrid=True,
        ),
        interval=2.5,
        frames=40,
        grid=64,
        coarsenings=tuple(2 ** (k / 2) for k in range(1, 5)),
        strides=(1, 2),
        patience_s=600,
        guess_s=20,
        caveat="the small preset sheds real vortices, but is not grid-converged",
    ),
    "paper": Preset(
        sizes=Sizes(
            far=1,
            zone=2 / 3,
            wall=1 / 3,
            box=(5, 45, -20, 20),
            box_ramp=5,
            wall_ramp=5,
            smooth=False,
        ),
        scheme=Scheme(
            order=3,
            method="sdirk33",
            steps=200,
            pseudo_dt=0.07,
            iterations=3,
            multigrid=True,
        ),
        interval=10,
        frames=40,
        grid=64,
        coarsenings=tuple(2 ** (k / 16) for k in (1, 2, 3, *range(4, 65, 4))),
        strides=(1, 2, 4),
        patience_s=14_400,
        guess_s=12_000,
    ),
}
