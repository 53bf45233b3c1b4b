"""The peer of `benchmarks.transolver`: Transolver in eager PyTorch, nodes first."""

import jax
import numpy as np
import torch
from torch import Tensor, nn

from jaxbreak.models.transolver import Transolver


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs)
    )


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int, slices: int) -> None:
        super().__init__()
        d = width // heads
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.to_assign, self.to_pool = (nn.Linear(width, width) for _ in range(2))
        self.slices = nn.Linear(d, slices)
        self.qkv = nn.ModuleList(nn.Linear(d, d, bias=False) for _ in range(3))
        self.join = nn.Linear(width, width)

    def forward(self, z: Tensor) -> Tensor:
        assign, pool = (
            layer(z).unflatten(-1, (len(self.temperature), -1)).transpose(1, 2)
            for layer in (self.to_assign, self.to_pool)
        )
        weights = (self.slices(assign) / self.temperature).softmax(-1)
        tokens = weights.mT @ pool / (weights.sum(2)[..., None] + 1e-5)
        query, key, value = (layer(tokens) for layer in self.qkv)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        return self.join((weights @ attended).transpose(1, 2).flatten(2))


class TorchTransolver(nn.Module):
    """The sizes of `ours`, with its parameters in the same order."""

    def __init__(self, ours: Transolver) -> None:
        super().__init__()
        (outputs, width), first = ours.head.weight.shape, ours.blocks[0]
        sizes = len(first.attention.temperature), len(first.attention.slices.weight)
        self.offset = nn.Parameter(torch.zeros(width))
        self.lift = _mlp(ours.lift.expand.weight.shape[1], 2 * width, width)
        self.branches = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), branch)
            for _ in ours.blocks
            for branch in (
                _Attention(width, *sizes),
                _mlp(width, len(first.mlp.expand.weight), width),
            )
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))

    def forward(self, x: Tensor) -> Tensor:
        h = self.lift(x) + self.offset
        for branch in self.branches:
            h = h + branch(h)
        return self.head(h)


def with_weights(peer: nn.Module, ours: Transolver) -> nn.Module:
    for theirs, leaf in zip(peer.parameters(), jax.tree.leaves(ours), strict=True):
        theirs.data = torch.tensor(np.asarray(leaf)).reshape(theirs.shape)
    return peer
