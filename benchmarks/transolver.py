"""Transolver at its authors' size for Elasticity, on 972 nodes, against eager PyTorch.

The peer has the same weights, and both sides use every core.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

from benchmarks.side_by_side import header, row, speed_up
from benchmarks.workloads import BareSteps
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, POINTS, PRESENT, Layout, Nodes
from jaxbreak.surrogates.registry import resolve
from jaxbreak.surrogates.spec import ModelSpec
from jaxbreak.surrogates.surrogate import SurrogateMethod
from jaxbreak.timing import throughput

# The authors train and test on one mesh at a time.
NODES, BATCHES = 972, (1, 8)
_SAMPLES, _STEPS = 16, 8


class Race:
    """Ours and a peer, on noise.

    Args:
        peer: Makes a PyTorch module from ours.
    """

    def __init__(self, spec: ModelSpec, peer: Callable[[Any], Any]) -> None:
        import torch

        self._spec, self._surrogate, self._peer = spec, spec.build(0), peer
        shapes = spec.layout.known | {FIELDS: spec.layout.shape}
        random = np.random.default_rng(0)
        self._arrays = arrays = {
            name: random.standard_normal((_SAMPLES, *shape), np.float32)
            for name, shape in shapes.items()
        }
        arrays[PRESENT] = np.ones_like(arrays[PRESENT])
        self._x, self._y = map(
            torch.tensor, (arrays[POINTS].mT, arrays[FIELDS][:, 0].mT)
        )

    def inference(self, batch: int) -> str:
        import torch

        network, method = self._network(), SurrogateMethod(self._surrogate)

        @torch.inference_mode()
        def peer() -> np.ndarray:
            return torch.cat(list(map(network, self._x.split(batch)))).numpy()

        # Each core takes one mesh at a time, which fits its cache.
        arguments, fills_cache = (
            method.arguments(self._arrays),
            throughput.micro_batch(1),
        )
        ours = partial(throughput.apply, method.function, arguments, fills_cache)
        distance = _distance(ours()[:, 0].mT, peer())
        assert distance < 1e-4, f"the outputs differ by {distance}"
        return row("Inference", batch, speed_up(peer, ours), f"{distance:.0e}")

    def training(self, batch: int) -> str:
        import torch

        recipe, network = self._spec.recipe.replace(batch_size=batch), self._network()
        one = InMemory({name: x[:1] for name, x in self._arrays.items()})
        steps = BareSteps(self._surrogate, recipe, one, _STEPS)
        x, y = (both[:1].repeat(batch, 1, 1) for both in (self._x, self._y))
        optimiser = torch.optim.AdamW(
            network.parameters(),
            recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            fused=True,
        )

        def step() -> Any:
            optimiser.zero_grad()
            ((network(x) - y).norm(dim=(1, 2)) / y.norm(dim=(1, 2))).mean().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.clip_norm or 0)
            return optimiser.step()

        step()
        before, after = map(_flat, (self._surrogate.weights.params, steps.weights()))
        theirs = _flat([weight.detach().numpy() for weight in network.parameters()])
        distance = _distance(after - before, theirs - before)
        assert distance < 1e-2, f"the steps differ by {distance}"
        ratio = speed_up(lambda: [step() for _ in range(steps.count)], steps)
        return row("Training step", batch, ratio, f"{distance:.0e}")

    def _network(self) -> Any:
        from benchmarks.torch_transolver import with_weights

        ours = self._surrogate.module()
        return with_weights(self._peer(ours), ours)


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def _distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def table(peer: Callable[[Any], Any] | None = None) -> Iterator[str]:
    if not find_spec("torch"):
        yield "Not run: this needs PyTorch (`pip install torch`)."
        return
    from benchmarks.torch_transolver import TorchTransolver

    yield header("Work", "Batch", "Speed-up (range)", "Outputs differ by")
    nodes = Nodes(ndim=2, vertices=0, connectivity="shared", are_inputs=True)
    layout = Layout(0, ("stress",), (NODES,), "open", mesh=nodes)
    race = Race(resolve("transolver", "paper", layout, {}, {}), peer or TorchTransolver)
    yield from map(race.inference, BATCHES)
    yield from map(race.training, BATCHES)
