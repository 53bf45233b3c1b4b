"""The formats of an exported model: how each is made from a function, and run."""

import re
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn
from jax.lax import FftType

from jaxbreak.core.errors import InputError, cause
from jaxbreak.models.rewriting import replaced, rewritten
from jaxbreak.timing.throughput import equations

#: From one array for each input to one array. The first axis of each is the batch.
Function: TypeAlias = Callable[..., Any]
InputShapes: TypeAlias = Sequence[tuple[int, ...]]

_IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
]


class Format(NamedTuple):
    """A kind of file.

    Attributes:
        make: From a function of a batch of one, and each input's shape for one sample,
            to a file for any batch size.
        runtime: The package that opens it.
    """

    make: Callable[[Function, InputShapes], bytes]
    load: Callable[[bytes], Function]
    runtime: str

    @property
    def needs(self) -> str:
        return f"{self.runtime} {version(self.runtime)}"


def _stablehlo(function: Function, shapes: InputShapes) -> bytes:
    """The model sees a batch of one, so that its code may compare the batch's size."""
    _extra("flatbuffers")

    def one(sample: Sequence[jax.Array]) -> jax.Array:
        return function(*(x[None] for x in sample))[0]

    (batch,) = jax.export.symbolic_shape("batch")
    try:
        exported = _exported(lambda *x: jax.vmap(one)(x), shapes, batch)
    except Exception:  # an operation has no batched form for a size that is unknown
        exported = _exported(lambda *x: jax.lax.map(one, x), shapes, batch)
    return bytes(exported.serialize())


def _iree(function: Function, shapes: InputShapes) -> bytes:
    compiler = _extra("iree.compiler")
    one = _exported(lambda *x: rewritten(_without_fft, function, *x), shapes, 1)
    program = _in_a_loop(one.mlir_module(), shapes, one.out_avals[0].shape[1:])
    try:
        return compiler.compile_str(
            program, input_type="stablehlo", extra_args=_IREE_FLAGS
        )
    except compiler.CompilerToolError as error:
        first = re.search(r"error: (.{1,200})", str(error))
        raise InputError(
            f"IREE cannot compile this model ({first[1] if first else cause(error)}); "
            "export it as .stablehlo"
        ) from error


def _load_iree(content: bytes) -> Function:
    return _extra("iree.runtime").load_vm_flatbuffer(content, driver="local-sync").main


FORMATS = {
    ".stablehlo": Format(
        _stablehlo, lambda file: jax.export.deserialize(bytearray(file)).call, "jax"
    ),
    ".vmfb": Format(_iree, _load_iree, "iree-base-runtime"),
}


def _exported(
    function: Function, shapes: InputShapes, batch: Any
) -> jax.export.Exported:
    inputs = [jax.ShapeDtypeStruct((batch, *shape), np.float32) for shape in shapes]
    jitted = jax.jit(lambda *x: rewritten(_without_checks, function, *x))
    platforms = {"cpu", jax.export.default_export_platform()}
    for step in equations(jitted.trace(*inputs).jaxpr.jaxpr):
        if (name := step.primitive.name).endswith(("callback", "debug_print")):
            raise InputError(
                f"this model calls Python, by the operation {name}, so it cannot be "
                "exported; write that part in JAX"
            )
    try:
        return jax.export.export(jitted, platforms=sorted(platforms))(*inputs)
    except (ValueError, NotImplementedError) as error:
        raise InputError(f"JAX cannot export this model ({cause(error)})") from error


def _in_a_loop(module: str, shapes: InputShapes, result: tuple[int, ...]) -> str:
    """Give a module of one sample a `main` for any number.

    IREE takes few of StableHLO's operations on arrays whose size is not known. Nor does
    it check a slice's bounds, so `main` compares the sizes of the batches itself.
    """

    def tensor(count: Any, shape: tuple[int, ...]) -> str:
        return f"tensor<{'x'.join(map(str, [count, *shape, 'f32']))}>"

    def row(shape: tuple[int, ...]) -> str:
        rank = len(shape)
        return f"[%i{', 0' * rank}] {[1, *shape]} {[1] * (rank + 1)}"

    inputs = ", ".join(f"%x{i}: {tensor('?', s)}" for i, s in enumerate(shapes))
    checks = "\n".join(
        f"%n{i} = tensor.dim %x{i}, %c0 : {tensor('?', s)}\n"
        f"%same{i} = arith.cmpi eq, %n{i}, %n : index\n"
        f'cf.assert %same{i}, "input {i} has another batch size than input 0"'
        for i, s in enumerate(shapes)
    )
    rows = "\n".join(
        f"%r{i} = tensor.extract_slice %x{i}{row(s)} : "
        f"{tensor('?', s)} to {tensor(1, s)}"
        for i, s in enumerate(shapes)
    )
    names = ", ".join(f"%r{i}" for i in range(len(shapes)))
    types = ", ".join(tensor(1, s) for s in shapes)
    whole, one = tensor("?", result), tensor(1, result)
    main = f"""func.func public @main({inputs}) -> {whole} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = tensor.dim %x0, %c0 : {tensor("?", shapes[0])}
      {checks}
      %empty = tensor.empty(%n) : {whole}
      %all = scf.for %i = %c0 to %n step %c1 iter_args(%y = %empty) -> {whole} {{
        {rows}
        %one = func.call @sample({names}) : ({types}) -> {one}
        %next = tensor.insert_slice %one into %y{row(result)} : {one} into {whole}
        scf.yield %next : {whole}
      }}
      return %all : {whole}
    }}
    func.func private @sample"""
    return module.replace("func.func public @main", main, 1)


def _without_checks(equation: JaxprEqn) -> JaxprEqn | None:
    """Equinox and Diffrax raise their errors by calling Python. Give NaN instead."""
    called = getattr(equation.params.get("callback"), "callback_func", None)
    if getattr(called, "__module__", "") != "equinox._errors":
        return None
    results: list[Any] = [variable.aval for variable in equation.outvars]

    def spoilt(*_: jax.Array) -> list[jax.Array]:
        return [
            jnp.full(x.shape, np.nan if x.dtype.kind in "fc" else 1, x.dtype)
            for x in results
        ]

    return replaced(equation, spoilt)


def _without_fft(equation: JaxprEqn) -> JaxprEqn | None:
    """IREE has only forward real FFTs of powers of two, so all become products."""
    if equation.primitive.name != "fft":
        return None
    kind, lengths = equation.params["fft_type"], equation.params["fft_lengths"]
    is_inverse = kind in (FftType.IFFT, FftType.IRFFT)
    rules: list[Any] = [np.fft.ifft if is_inverse else np.fft.fft] * len(lengths)
    rules[-1] = {FftType.RFFT: np.fft.rfft, FftType.IRFFT: np.fft.irfft}.get(
        kind, rules[-1]
    )
    steps = list(zip(range(-len(lengths), 0), rules, lengths, strict=True))

    def transform(x: Any) -> jax.Array:
        for axis, rule, length in steps if is_inverse else steps[::-1]:
            x, eye = x.swapaxes(axis, -1), np.eye(x.shape[axis])
            parts = [(x.real, rule(eye, length))]
            parts += [(x.imag, rule(1j * eye, length))] if jnp.iscomplexobj(x) else []
            real = sum(part @ matrix.real.astype("f4") for part, matrix in parts)
            imag = sum(part @ matrix.imag.astype("f4") for part, matrix in parts)
            x = real if rule is np.fft.irfft else jax.lax.complex(real, imag)
            x = x.swapaxes(axis, -1)
        return x

    return replaced(equation, transform)


def _extra(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"this export needs {module}; in the jaxbreak checkout, run: pip install "
            '".[export]"'
        ) from None
