"""Every benchmark, or those that are named: `python -m benchmarks [NAME ...]`.

Run nothing else meanwhile.
"""

import importlib
import sys

import jax

from jaxbreak.core.errors import unknown
from jaxbreak.timing import devices

NAMES = (
    "solvers",
    "challenge",
    "plate",
    "ffno",
    "transolver",
    "loop",
    "micro_batch",
    "models",
    "transforms",
    "growth",
    "streaming",
    "files",
    "meshes",
    "latency",
    "repeats",
    "search",
    "study",
)

if __name__ == "__main__":
    for name in set(sys.argv[1:]) - set(NAMES):
        sys.exit(unknown("benchmark", name, NAMES))
    devices.use_all_cores()
    print(f"{devices.hardware()}, jax {jax.__version__}")
    for name in sys.argv[1:] or NAMES:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{benchmark.__doc__}\n")
        for line in benchmark.table():
            print(line, flush=True)
