"""A reference implementation's inputs and outputs, under weights seeded by name."""

import json
import zlib
from pathlib import Path

import jax
import numpy as np


def load(name):
    folder = Path(__file__).parents[1] / "data" / "parity" / name
    case = json.loads((folder / "case.json").read_text())
    weights = {tensor["name"]: weight(**tensor) for tensor in case["weights"]}
    return case, weights, np.load(folder / "io.npz")


def weight(name, shape, mean, std):
    random = np.random.RandomState(zlib.crc32(name.encode()))
    return (mean + std * random.standard_normal(shape)).astype(np.float32)


def count(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def distance(ours, theirs):
    return np.linalg.norm(np.asarray(ours) - theirs) / np.linalg.norm(theirs)
