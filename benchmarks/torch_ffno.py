"""The peer of `benchmarks.ffno`: FFNO as one would write it in eager PyTorch."""

import numpy as np
import torch

from jaxbreak.models.ffno import FFNO
from jaxbreak.models.layers import Linear
from jaxbreak.models.recipe import Recipe


class TorchFFNO(torch.nn.Module):
    """With the weights of `ours`.

    It maps `[batch, *grid, frame]` to `[batch, *grid, 1]`.
    """

    def __init__(self, ours: FFNO) -> None:
        super().__init__()
        self.lift = _linear(ours.lift)
        self.head = torch.nn.Sequential(*map(_linear, ours.head))
        self.spectral = torch.nn.ParameterList(
            # In, out, mode, part.
            torch.tensor(np.asarray(weights)).permute(2, 3, 0, 1).contiguous()
            for layer in ours.layers
            for weights in layer.spectral
        )
        self.feed_forward = torch.nn.ModuleList(
            torch.nn.Sequential(
                _linear(mlp.expand), torch.nn.ReLU(inplace=True), _linear(mlp.contract)
            )
            for mlp in (layer.feed_forward for layer in ours.layers)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h, ndim = self.lift(x), x.ndim - 2
        for i, feed_forward in enumerate(self.feed_forward):
            first, *others = (
                _convolve(h.movedim(-1, 1), self.spectral[ndim * i + axis], 2 + axis)
                for axis in range(ndim)
            )
            branch = feed_forward(sum(others, first).movedim(1, -1))
            h = h + branch
        return self.head(branch)

    @torch.inference_mode()
    def rollout(self, first: np.ndarray, frames: int) -> np.ndarray:
        """Frames 1..`frames` from frame 0, both `[batch, frame, 1, *grid]`."""
        history = torch.from_numpy(first[:, 0, 0, ..., None]).repeat(
            *[1] * (first.ndim - 2), self.lift.in_features
        )
        predicted = []
        for _ in range(frames):
            predicted.append(self(history))
            history = torch.cat([history[..., 1:], predicted[-1]], dim=-1)
        return torch.stack(predicted, dim=1).movedim(-1, 2).numpy()

    def optimiser(self, recipe: Recipe) -> torch.optim.Optimizer:
        return torch.optim.Adam(
            self.parameters(),
            recipe.learning_rate,
            eps=recipe.epsilon,
            weight_decay=recipe.l2_penalty,
            fused=True,
        )

    def step(self, optimiser: torch.optim.Optimizer, windows: np.ndarray) -> None:
        """On the mean relative L2 error of `[batch, history + 1, 1, *grid]`."""
        frames = torch.tensor(windows[:, :, 0]).movedim(1, -1)
        error, true = self(frames[..., :-1]) - frames[..., -1:], frames[..., -1:]
        optimiser.zero_grad()
        (error.flatten(1).norm(dim=1) / true.flatten(1).norm(dim=1)).mean().backward()
        optimiser.step()


def _convolve(h: torch.Tensor, weights: torch.Tensor, axis: int) -> torch.Tensor:
    spectrum = torch.fft.rfft(h, dim=axis).narrow(axis, 0, weights.shape[2])
    grid = "xyz"[: h.ndim - 2]
    mixed = torch.einsum(
        f"bi{grid},io{grid[axis - 2]}->bo{grid}",
        spectrum,
        torch.view_as_complex(weights),
    )
    return torch.fft.irfft(mixed, h.shape[axis], dim=axis)


def _linear(ours: Linear) -> torch.nn.Linear:
    outputs, inputs = ours.weight.shape
    layer = torch.nn.Linear(inputs, outputs)
    layer.load_state_dict(
        {
            name: torch.tensor(np.asarray(getattr(ours, name)))
            for name in ("weight", "bias")
        }
    )
    return layer
