"""Graded triangle meshes, by Gmsh."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxbreak.solvers.breakflow.geometry import Rectangle, X, Y


@dataclass(frozen=True)
class Sizes:
    """Edges are `wall` long at the obstacles and `zone` long in `box`, and grow to
    `far` over the ramps.
    """

    far: float
    zone: float
    wall: float
    box: tuple[float, float, float, float]  # x from, x to, y from, y to
    box_ramp: float
    wall_ramp: float
    smooth: bool  # smooth the mesh, and keep the boundary's sizes out of its interior

    def coarsened(self, factor: float) -> "Sizes":
        return replace(
            self,
            far=self.far * factor,
            zone=self.zone * factor,
            wall=self.wall * factor,
        )

    def triangles(self) -> float:
        """A rough count: about half of them lie in the box."""
        left, right, bottom, top = self.box
        return 2 * (right - left) * (top - bottom) / (0.433 * self.zone**2)


def write(rectangles: tuple[Rectangle, ...], sizes: Sizes, path: Path) -> np.ndarray:
    """Mesh the fluid into a `.msh` file, and return the triangles' corners, `(triangle,
    3, 2)`.
    """
    import gmsh

    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        options = {
            "General.Terminal": 0,
            "Mesh.Algorithm": 6,
            "Mesh.MshFileVersion": 2.2,
        }
        options |= (
            {"Mesh.MeshSizeExtendFromBoundary": 0, "Mesh.Smoothing": 10}
            if sizes.smooth
            else {}
        )
        for name, value in options.items():
            gmsh.option.setNumber(name, value)
        _grade(gmsh.model.mesh.field, _surface(gmsh.model, rectangles, sizes), sizes)
        gmsh.model.mesh.generate(2)
        gmsh.write(str(path))
        return gmsh.model.mesh.getNodesByElementType(2, returnParametricCoord=False)[
            1
        ].reshape(-1, 3, 3)[..., :2]
    finally:
        gmsh.finalize()


def least_inradius(triangles: np.ndarray) -> float:
    """What bounds the pseudo time step.

    Obstacles' edges stop it from growing with the nominal sizes.
    """
    edges = triangles - np.roll(triangles, 1, axis=1)
    twice_area = np.abs(np.linalg.det(edges[:, :2]))
    return float((twice_area / np.linalg.norm(edges, axis=-1).sum(axis=1)).min())


def _surface(model: Any, rectangles: tuple[Rectangle, ...], sizes: Sizes) -> list[int]:
    """The domain with a hole for each obstacle. Returns the obstacles' edges."""

    def polygon(corners: Any, size: float) -> list[int]:
        points = [model.geo.addPoint(x, y, 0, size) for x, y in corners]
        return [
            model.geo.addLine(start, end)
            for start, end in zip(points, [*points[1:], points[0]], strict=True)
        ]

    bottom, right, top, left = outer = polygon(
        [(X[0], Y[0]), (X[1], Y[0]), (X[1], Y[1]), (X[0], Y[1])], sizes.far
    )
    holes = [polygon(rectangle.corners(), sizes.wall) for rectangle in rectangles]
    surface = model.geo.addPlaneSurface(
        [model.geo.addCurveLoop(lines) for lines in (outer, *holes)]
    )
    model.geo.synchronize()

    walls = [line for hole in holes for line in hole]
    for name, lines in {
        "wall": walls,
        "inlet": [left, top, bottom],
        "outlet": [right],
    }.items():
        model.addPhysicalGroup(1, lines, name=name)
    model.addPhysicalGroup(2, [surface], name="fluid")
    return walls


def _grade(field: Any, walls: list[int], sizes: Sizes) -> None:
    def add(kind: str, **settings: Any) -> int:
        tag = field.add(kind)
        for name, value in settings.items():
            (field.setNumbers if isinstance(value, list) else field.setNumber)(
                tag, name, value
            )
        return tag

    limits = dict(zip(("XMin", "XMax", "YMin", "YMax"), sizes.box, strict=True))
    box = add("Box", VIn=sizes.zone, VOut=sizes.far, Thickness=sizes.box_ramp, **limits)
    distance = add("Distance", CurvesList=walls, Sampling=100)
    near = add(
        "Threshold",
        InField=distance,
        SizeMin=sizes.wall,
        SizeMax=sizes.far,
        DistMin=0.5,
        DistMax=sizes.wall_ramp,
    )
    field.setAsBackgroundMesh(add("Min", FieldsList=[box, near]))
