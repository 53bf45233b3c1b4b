"""The arrays that a trained model is called with, and what is wrong with them."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxbreak.core.arrays import as_real
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.layout import CELLS, FRAMES, POINTS, PRESENT, SOLVED, Layout
from jaxbreak.storage import records
from jaxbreak.surrogates.mesh import points
from jaxbreak.surrogates.prediction import Last
from jaxbreak.surrogates.surrogate import Wrapper

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]


def floats(values: Any, name: str) -> Any:
    """A float32 array: JAX's if it is being traced, and otherwise NumPy's."""
    if type(values) is np.ndarray and values.dtype == np.float32:
        return values
    what = {FRAMES: "given", SOLVED: SOLVED}.get(name, f"the input {name}")
    if not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(values)):
        return as_real(values, what)
    if jnp.iscomplexobj(array := jnp.asarray(values)):
        raise InputError(f"{what} should be real, as the model's channels are")
    return array.astype(jnp.float32)


def by_name(layout: Layout, static: Any) -> dict[str, Any]:
    """The fields that are stacked as `static`."""
    fields, shape = floats(static, "static"), (len(layout.static), *layout.grid)
    if fields.shape[1:] != shape:
        raise InputError(
            f"static: this problem has the fields {list(layout.static)}, so pass them "
            f"as `static`, of shape {_shown('trajectory', *shape)}"
        )
    return dict(zip(layout.static, fields.swapaxes(0, 1), strict=True))


def on_mesh(layout: Layout, arrays: dict[str, Any]) -> dict[str, Any]:
    """Leave out what a model does not need of a mesh. NaN alone may mark padding."""
    unused = {POINTS, CELLS} - layout.known.keys()
    arrays = {name: x for name, x in arrays.items() if name not in unused}
    if layout.is_of_points and POINTS in arrays:
        arrays.setdefault(PRESENT, np.ones(arrays[POINTS].shape[:2], np.float32))
    return arrays


def expected(
    wrapper: Wrapper, given: int, last: Last, nodes: int = 0
) -> dict[str, tuple[int, ...]]:
    """Each argument's shape for one sample, from `given` frames up to frame `last`.

    Args:
        nodes: For a steady point network; by default, room for any mesh of its study.
    """
    layout = wrapper.layout
    if layout.mesh and layout.is_of_points and layout.is_steady:
        room = 1 if layout.mesh.connectivity else 1.25
        layout = points.resized(layout, nodes or int(room * layout.mesh.count))
    shapes, solution = layout.known, layout.solution_shape
    if layout.mesh and POINTS in shapes:
        shapes = {POINTS: shapes.pop(POINTS)[::-1]} | shapes
    if not layout.is_steady:
        shapes = {FRAMES: (given, *layout.frame_shape)} | shapes
        intervals = () if last == "next" else (last,)
        shapes |= {
            one.name: (*intervals, *one.at_a_time)
            for one in layout.inputs
            if one.is_control
        }
        solution = sum(intervals) + 1, *layout.frame_shape
    return shapes | {SOLVED: solution} if SOLVED in wrapper.input_names else shapes


def check(
    wrapper: Wrapper, record: records.ModelRecord, shapes: Shapes, last: Last
) -> None:
    """Refuse arrays that the model cannot take."""
    layout, given = wrapper.layout, 0
    if not layout.is_steady:
        given = _given(layout, record, shapes[FRAMES], last)
    elif shapes.get(SOLVED, ())[1:] == layout.shape:  # as it is stored
        shapes = {**shapes, SOLVED: (shapes[SOLVED][0], *layout.solution_shape)}
    wanted = expected(wrapper, given, last, *shapes.get(POINTS, ())[1:2])
    for name in shapes.keys() - wanted.keys():
        if name == SOLVED:
            raise InputError("solved: this model takes no solver's output")
        raise InputError(unknown("input", name, layout.known))
    count = 0
    for name, shape in wanted.items():
        found = shapes.get(name, ())
        count = count or (found[0] if found else 0)
        if count and found == (count, *shape):
            continue
        whole = _shown(count or "sample", *shape)
        if name == SOLVED:
            raise InputError(
                f"solved: this model corrects rung {record.training.form['rung']}, so "
                f"give that solver's solutions, of shape {whole}"
            )
        instead = f"not {found}" if name in shapes else "but it is missing"
        if name in layout.controls:
            each = "this step" if last == "next" else f"each of {last} intervals"
            whole += f", with a value for {each}"
        raise InputError(f"the input {name} should have shape {whole}, {instead}")


def window(record: records.ModelRecord) -> int:
    """How many of the latest frames a step depends on."""
    history = record.training.recipe.get("history", 1)
    span = (history - 1) * record.training.form.get("stride", 1) + 1
    return min(max(span, _fewest(record)), record.layout.frames)


def _given(
    layout: Layout, record: records.ModelRecord, shape: tuple[int, ...], last: Last
) -> int:
    most = layout.frames if last == "next" else min(last, layout.frames)
    if shape[2:] != layout.frame_shape or not 1 <= shape[1] <= most or not shape[0]:
        wanted = _shown("trajectory", f"1 to {most} frames", *layout.frame_shape)
        raise InputError(f"expected shape {wanted}, not {shape}")
    if shape[1] < _fewest(record):
        raise InputError(
            f"this direct model learned to start from {record.given_frames} frames, "
            f"not from {shape[1]}"
        )
    return shape[1]


def _fewest(record: records.ModelRecord) -> int:
    return record.given_frames if record.training.form.get("mode") == "direct" else 1


def _shown(*axes: Any) -> str:
    return f"({', '.join(map(str, axes))})"
