"""An own problem and model that are small enough for a study to take seconds."""

from jaxbreak.storage import formats
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.manifest import Entry

PROBLEM = """
import jax, jax.numpy as jnp, jaxbreak

def solve(u, steps):
    return u * (1 - 0.3 / steps) ** (steps * jnp.arange(4.0))[:, None, None]

problem = jaxbreak.FunctionProblem(
    initial=lambda key, steps: jax.random.normal(key, (1, 64)), solver=solve, fidelities=[64, 2], tuned=[1], finer=128
)
"""
MODEL = """
import equinox as eqx, jax

class Gain(eqx.Module):
    gain: jax.Array

    def __init__(self, key):
        self.gain = 0.01 * jax.random.normal(key)

    def __call__(self, history):
        return self.gain * history[-1]
"""
STUDY = """
problems = "decay:problem"
models = "gain:Gain"
budgets = 0.1
data_shares = 0.5
max_trajectories = 20
test_trajectories = 3
validation_trajectories = 2
"""


def write(home, study=STUDY):
    for name, text in {
        "decay.py": PROBLEM,
        "gain.py": MODEL,
        "study.toml": study,
    }.items():
        (home / name).write_text(text)
    return home / "study.toml"


def comparison(out):
    (only,) = formats.comparisons(RunFolder(out))
    return only


def entry(out):
    (only,) = RunFolder(out).manifest().entries
    return Entry(**only)


def records(out):
    """Enough to tell whether any was lost or written again."""
    return {
        path.name: (path.stat().st_mtime_ns, path.read_bytes())
        for path in out.glob("records/*.json")
    }
