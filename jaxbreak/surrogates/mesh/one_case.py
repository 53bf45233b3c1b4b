"""One case and its mesh, as a batch for a trained model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxbreak.core.arrays import as_real
from jaxbreak.core.errors import InputError, within
from jaxbreak.core.layout import POINTS, PRESENT, Arrays, Layout
from jaxbreak.core.mesh import checked
from jaxbreak.surrogates.mesh import points


def batch(
    layout: Layout, inputs: Mapping[str, Any], mesh: Any
) -> tuple[Arrays, int | None]:
    """The batch, and its count of real nodes. Padded meshes share a compilation."""
    arrays = {name: as_real(x, f"the input {name}") for name, x in inputs.items()}
    count = None
    if mesh is not None and layout.mesh:
        is_pair = isinstance(mesh, tuple | list) and mesh and np.ndim(mesh[0]) == 2
        with within("mesh"):
            own = checked(mesh[0] if is_pair else mesh)
            if not layout.is_of_points:
                _require_shared(layout, checked(*mesh[:2]) if is_pair else own)
        arrays[POINTS] = own.points.astype(np.float32)
    if layout.mesh and layout.is_of_points:
        count = len(arrays[POINTS])
        slots = np.arange(count if layout.mesh.connectivity else points.padded(count))
        nodes = slots % count
        for one in (one for one in layout.inputs[1:] if one.is_field):
            if (x := arrays.get(one.name, np.zeros(()))).shape[-1:] != (count,):
                raise InputError(f"the input {one.name} needs a value at each node")
            arrays[one.name] = x.take(nodes, -1)
        arrays[POINTS] = arrays[POINTS].take(nodes, 0)
        arrays[PRESENT] = (slots < count).astype(np.float32)
    return {name: x[None] for name, x in arrays.items()}, count


def _require_shared(layout: Layout, own: Any) -> None:
    assert layout.mesh
    has_cells = len(own.cells) and layout.mesh.vertices
    if len(own.points) != layout.grid[0] or (
        has_cells and own.connectivity != layout.mesh.connectivity
    ):
        raise InputError(
            f"this model answers only on the {layout.grid[0]:,} nodes and the cells "
            "that it was trained on"
        )
