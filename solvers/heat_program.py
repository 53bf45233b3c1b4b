"""A heat solver without JAX: `heat_program.py CELLS SEED OUT.npy SECONDS.txt`."""

import sys
import time
from pathlib import Path

import numpy as np


def main(cells: int, seed: int, out: Path, seconds: Path) -> None:
    modes, x = np.arange(1, 6), np.linspace(0, 1, cells + 1)
    amplitudes = np.random.default_rng(seed).standard_normal(5)
    u = amplitudes @ np.sin(np.pi * np.outer(modes, x))
    steps = cells**2 // 256  # per frame; the diffusion number is then 0.4 on every grid
    frames, start = [u.copy()], time.perf_counter()
    for _ in range(8):
        for _ in range(steps):
            u[1:-1] += 0.4 * np.diff(u, 2)
        frames.append(u.copy())
    seconds.write_text(str(time.perf_counter() - start))
    np.save(out, np.array(frames)[:, None, :: cells // 16])


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[4]))
