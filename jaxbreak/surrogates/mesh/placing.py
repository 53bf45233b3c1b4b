"""Apply a model to a problem on meshes: node by node, or to all nodes as a vector."""

from dataclasses import replace

from jaxbreak.core.errors import InputError, within
from jaxbreak.core.layout import Layout
from jaxbreak.models.architecture import Architecture
from jaxbreak.solvers.problem import Problem
from jaxbreak.surrogates.form import Form
from jaxbreak.surrogates.mesh import points

_POINT_NETWORKS = "coordinate_mlp and transolver take any mesh"


def placed(
    architecture: Architecture, layout: Layout, form: Form, problem: Problem | None
) -> tuple[Architecture, Layout, Form]:
    """The model, its layout and its form, with the mesh that it uses settled.

    A point network learns the field, also where a quantity is asked for. A model with
    its own wrapper, such as `gp`, learns that quantity, or all nodes as one vector.

    Args:
        problem: Without it, the layout is one that was stored with the model.
    """
    if not layout.mesh:
        if architecture.takes_points or form.mesh:
            what = "mesh: that is" if form.mesh else "this model is"
            raise InputError(f"{what} for a MeshProblem, or for data on meshes")
        return architecture, layout, form
    if architecture.takes_points is None:
        architecture = replace(architecture, takes_points=True)
    if problem is None:
        return architecture, layout, form
    if not (architecture.takes_points or architecture.wrap) or architecture.solver:
        raise InputError(f"this model needs a grid; {_POINT_NETWORKS}")
    for key in form.given.keys() & {"grid", "rung"}:
        raise InputError(f"{key}: that needs a grid; choose a coarser `mesh` instead")
    ladder = problem.ladder()
    source = ladder.rung(form.train_on) if form.train_on else ladder.reference
    with within("mesh"):
        mesh = ladder.rung(form.mesh) if form.mesh else source
    asked = problem.task().layout
    if asked.is_quantity and not architecture.takes_points:
        return architecture, _of_quantity(asked, layout), form.replace(mesh=None)
    if form.corrections:
        raise InputError("corrections: on a mesh, that is for a gp of a quantity")
    layout, form = problem.layout_at(source), form.replace(mesh=mesh.name)
    if architecture.takes_points and layout.mesh:
        nodes = replace(layout.mesh, count=problem.layout_at(mesh).grid[0])
        return architecture, replace(layout, mesh=nodes), form
    if mesh.name != source.name:
        raise InputError("mesh: this model answers on the mesh of `train_on`; set that")
    if not (layout.mesh and layout.mesh.connectivity):
        more = ", and this one can learn `quantities`" * layout.is_steady
        raise InputError(
            "this model needs the same cells in every sample, as a morphed template "
            f"has; {_POINT_NETWORKS}{more}"
        )
    return architecture, _as_vector(layout), form


def _as_vector(layout: Layout) -> Layout:
    assert layout.mesh
    return points.with_points(layout) if layout.mesh.are_inputs else layout


def _of_quantity(asked: Layout, nodal: Layout) -> Layout:
    """Only numbers are its inputs, unless nodal ones have one shape in all samples."""
    assert nodal.mesh
    vector = _as_vector(nodal)
    if nodal.mesh.connectivity and vector.inputs != asked.inputs:
        return replace(vector, channels=asked.channels, is_quantity=True)
    if not asked.inputs:
        raise InputError(
            "this model needs `inputs` that are numbers, or the same cells in every "
            f"sample; {_POINT_NETWORKS}"
        )
    return asked
