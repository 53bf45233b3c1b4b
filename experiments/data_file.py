"""Race a network on an HDF5 file of simulations, against coarse runs in another.

python3 go.py experiments.data_file
"""

from pathlib import Path

import h5py
import numpy as np

import jaxbreak

FOLDER = Path("runs/data_file")


def simulate(path: Path, points: int) -> None:
    """Stands for your own simulations: advected and damped waves, channels last."""
    random = np.random.default_rng(0)
    size, phase = random.uniform(0, [1, 2 * np.pi], (300, 3, 2)).T[..., None, None]
    speed = random.uniform(0.5, 1, 300)
    k, t = np.arange(1, 4)[:, None, None, None], np.linspace(0, 1, 6)[:, None]
    x = np.linspace(0, 2 * np.pi, points, endpoint=False) - speed[:, None, None] * t
    waves = size * np.exp(1j * (k * x + phase) - k**3 * t / points)
    with h5py.File(path, "w") as file:
        file["waves"] = np.stack([waves.real.sum(0), waves.imag.sum(0)], axis=-1)
        file["speed"] = speed


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    simulate(FOLDER / "fine.h5", 64)
    simulate(FOLDER / "coarse.h5", 16)

    jaxbreak.use_all_cores()
    problem = jaxbreak.DataProblem(
        path=FOLDER / "fine.h5",
        outputs="waves",
        inputs="speed",
        axes="sample frame x channel",
        boundary="periodic",
        cost_s=60,
        rungs=[{"name": "coarse", "path": FOLDER / "coarse.h5", "cost_s": 4}],
    )
    # The 276 training samples are paid for, and five seconds are left to train.
    budget = {"budgets": 276 * 60 + 5, "data_shares": 1}
    study = jaxbreak.Study(problems=problem, models="fno", **budget)
    print(jaxbreak.run_study(study, FOLDER / "study"))
