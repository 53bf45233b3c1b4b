"""Train neuraloperator's FNO in PyTorch, and race it on `darcy`.

.venv/bin/pip install neuraloperator
python3 go.py experiments.pytorch_darcy
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from neuralop.models import FNO

import jaxbreak

SECONDS = 30


class Model:
    """Stands for your own model and its training."""

    def __init__(self, a: np.ndarray, u: np.ndarray) -> None:
        self.fno = FNO((12, 12), in_channels=1, out_channels=1, hidden_channels=16)
        self.scale = float(u.std())
        optimiser = torch.optim.Adam(self.fno.parameters())
        start = time.perf_counter()
        while (left := 1 - (time.perf_counter() - start) / SECONDS) > 0:
            optimiser.param_groups[0]["lr"] = 0.01 * left
            rows = np.random.randint(len(a), size=4)
            error = (self(a[rows]) - torch.from_numpy(u[rows])) / self.scale
            optimiser.zero_grad()
            error.square().mean().backward()
            optimiser.step()

    def __call__(self, a: np.ndarray) -> torch.Tensor:
        return self.scale * self.fno(torch.from_numpy(a[:, None] - 7.5) / 4.5)


if __name__ == "__main__":
    jaxbreak.use_all_cores()
    with tempfile.TemporaryDirectory() as folder:
        jaxbreak.generate("darcy", 500, Path(folder, "train.npz"))
        with np.load(Path(folder, "train.npz")) as data:
            model, data_s = Model(data["a"], data["solution"]), data["cost_s"].sum()

    @torch.no_grad()
    def fno(batch: dict[str, np.ndarray]) -> torch.Tensor:
        return model(batch["a"])

    external = jaxbreak.ExternalModel(predict=fno, budget_s=data_s + SECONDS)
    study = jaxbreak.Study(problems="darcy", models=external)
    print(jaxbreak.run_study(study, "runs/pytorch_darcy"))
