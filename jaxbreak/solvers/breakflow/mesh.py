"""Graded triangle meshes, by Gmsh."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxbreak.solvers.breakflow.geometry import Rectangle, X, Y

_TRIANGLE = 2  # Gmsh's number for this type of element


@dataclass(frozen=True)
class Sizes:
    """The lengths of a mesh's edges.

    They are `wall` long at the obstacles and `zone` long in `box`, and grow to `far`
    over the ramps.
    """

    far: float
    zone: float
    wall: float
    box: tuple[float, float, float, float]  # x from, x to, y from, y to
    box_ramp: float
    wall_ramp: float
    smooth: bool  # smooth the mesh, and keep the boundary's sizes out of its interior

    def coarsened(self, factor: float) -> "Sizes":
        """Multiply every edge's length by a factor."""
        return replace(
            self,
            far=self.far * factor,
            zone=self.zone * factor,
            wall=self.wall * factor,
        )

    def triangles(self) -> float:
        """Estimate the number of triangles, of which about half lie in the box."""
        left, right, bottom, top = self.box
        box_area = (right - left) * (top - bottom)
        triangle_area = 0.433 * self.zone**2
        return 2 * box_area / triangle_area


def write(rectangles: tuple[Rectangle, ...], sizes: Sizes, path: Path) -> np.ndarray:
    """Mesh the fluid into a `.msh` file.

    Returns the triangles' corners, `(triangle, 3, 2)`.
    """
    import gmsh

    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        options = {
            "General.Terminal": 0,
            "Mesh.Algorithm": 6,
            "Mesh.MshFileVersion": 2.2,
        }
        if sizes.smooth:
            options |= {"Mesh.MeshSizeExtendFromBoundary": 0, "Mesh.Smoothing": 10}
        for name, value in options.items():
            gmsh.option.setNumber(name, value)
        walls = _surface(gmsh.model, rectangles, sizes)
        _grade(gmsh.model.mesh.field, walls, sizes)
        gmsh.model.mesh.generate(2)
        gmsh.write(str(path))
        _, coordinates, _ = gmsh.model.mesh.getNodesByElementType(
            _TRIANGLE, returnParametricCoord=False
        )
        return coordinates.reshape(-1, 3, 3)[..., :2]
    finally:
        gmsh.finalize()


def least_inradius(triangles: np.ndarray) -> float:
    """Return the least inradius of any triangle, which bounds the pseudo time step.

    Obstacles' edges stop it from growing with the nominal sizes.
    """
    edges = triangles - np.roll(triangles, 1, axis=1)
    twice_area = np.abs(np.linalg.det(edges[:, :2]))
    perimeter = np.linalg.norm(edges, axis=-1).sum(axis=1)
    return float((twice_area / perimeter).min())


def _surface(model: Any, rectangles: tuple[Rectangle, ...], sizes: Sizes) -> list[int]:
    """Add the domain, with a hole for each obstacle, and return the holes' edges."""

    def polygon(corners: Any, size: float) -> list[int]:
        starts = [model.geo.addPoint(x, y, 0, size) for x, y in corners]
        ends = [*starts[1:], starts[0]]
        return list(map(model.geo.addLine, starts, ends))

    corners = [(X[0], Y[0]), (X[1], Y[0]), (X[1], Y[1]), (X[0], Y[1])]
    outer = polygon(corners, sizes.far)
    holes = [polygon(rectangle.corners(), sizes.wall) for rectangle in rectangles]
    loops = [model.geo.addCurveLoop(lines) for lines in (outer, *holes)]
    surface = model.geo.addPlaneSurface(loops)
    model.geo.synchronize()

    bottom, right, top, left = outer
    walls = [line for hole in holes for line in hole]
    model.addPhysicalGroup(1, walls, name="wall")
    model.addPhysicalGroup(1, [left, top, bottom], name="inlet")
    model.addPhysicalGroup(1, [right], name="outlet")
    model.addPhysicalGroup(2, [surface], name="fluid")
    return walls


def _grade(field: Any, walls: list[int], sizes: Sizes) -> None:
    """Size each edge by the box or by its distance to a wall, whichever is finer."""

    def add(kind: str, **settings: Any) -> int:
        tag = field.add(kind)
        for name, value in settings.items():
            if isinstance(value, list):
                field.setNumbers(tag, name, value)
            else:
                field.setNumber(tag, name, value)
        return tag

    limits = dict(zip(("XMin", "XMax", "YMin", "YMax"), sizes.box, strict=True))
    box = add("Box", VIn=sizes.zone, VOut=sizes.far, Thickness=sizes.box_ramp, **limits)
    distance = add("Distance", CurvesList=walls, Sampling=100)
    near_walls = add(
        "Threshold",
        InField=distance,
        SizeMin=sizes.wall,
        SizeMax=sizes.far,
        DistMin=0.5,
        DistMax=sizes.wall_ramp,
    )
    field.setAsBackgroundMesh(add("Min", FieldsList=[box, near_walls]))
