"""Steer a rod to a target temperature through a surrogate, and ask the true solver.

Three heaters warm a rod that radiates, and whose ends are cold. The model learns from
random heating. The heating is then planned through the model's gradients, and one
step of the model is exported for a controller.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxbreak

FRAMES, INTERVAL, CELLS, STORED, MOST_POWER = 12, 0.1, 128, 16, 8.0
CONDUCTIVITY, HEATERS = 0.05, np.array([0.25, 0.5, 0.75])


def initial(key: jax.Array, cells: int) -> jax.Array:
    x = jnp.linspace(0, 1, cells + 1)
    return jax.random.uniform(key) * jnp.sin(jnp.pi * x)


def heating(power: jax.Array, cells: int) -> dict[str, jax.Array]:
    """From `[interval, heater]` to a field, which shows a network where they are."""
    x = jnp.linspace(0, 1, cells + 1)
    return {"heat": power @ jnp.exp(-jnp.square((x - HEATERS[:, None]) / 0.1))}


def controls(key: jax.Array, cells: int) -> dict[str, jax.Array]:
    """Each heater's power scatters around a level of its own."""
    level, noise = jnp.split(jax.random.uniform(key, (1 + FRAMES, 3)), [1])
    return heating(MOST_POWER * jnp.clip(level + noise - 0.5, 0, 1), cells)


def solve(u: jax.Array, cells: int, inputs: Mapping[str, jax.Array]) -> jax.Array:
    steps = max(8, int(3 * CONDUCTIVITY * INTERVAL * cells**2))

    def frame(u: jax.Array, heat: jax.Array) -> tuple[jax.Array, jax.Array]:
        def step(_: int, u: jax.Array) -> jax.Array:
            rate = CONDUCTIVITY * cells**2 * jnp.diff(u, 2) - u[1:-1] ** 4 / 2
            return u + INTERVAL / steps * jnp.pad(rate + heat[1:-1], 1)

        u = jax.lax.fori_loop(0, steps, step, u)
        return u, u

    frames = jnp.concatenate([u[None], jax.lax.scan(frame, u, inputs["heat"])[1]])
    return frames[:, None, :: cells // STORED]


problem = jaxbreak.FunctionProblem(
    initial=initial,
    controls=controls,
    solver=solve,
    fidelities=[CELLS, 64, 32, 16],
    interval=INTERVAL,
    boundary="wall",
    equation="∂u/∂t = 0.05 ∂²u/∂x² − u⁴/2 + q(x, t), with u = 0 at both ends",
)

if __name__ == "__main__":
    jaxbreak.use_all_cores()
    study = jaxbreak.Study(
        problems={"name": problem, "label": "rod"},
        models="ffno",
        budgets=10,
        data_shares=0.05,
        cost="latency",
    )
    report = jaxbreak.run_study(study, "runs/rod")
    print(report)
    model = jaxbreak.load_model("runs/rod", report.results.checkpoint.iloc[0])

    def true_end(power: jax.Array) -> jax.Array:
        return solve(jnp.zeros(CELLS + 1), CELLS, heating(power, CELLS))[-1]

    # A profile that the heaters can hold. The planner is not told how.
    target = true_end(jnp.tile(jnp.array([6.0, 2, 3]), (FRAMES, 1)))

    def miss(power: jax.Array) -> jax.Array:
        """The squared error of the last three frames, as the model predicts them."""
        cold = jnp.zeros((1, 1, *target.shape))
        frames = model.rollout(cold, inputs=heating(power[None], CELLS))
        return jnp.square(frames[0, -3:] - target).mean()

    slope, adam = jax.jit(jax.grad(miss)), optax.adam(0.1)
    power = guess = jnp.full((FRAMES, 3), MOST_POWER / 2)
    state = adam.init(power)
    for _ in range(300):
        change, state = adam.update(slope(power), state)
        power = jnp.clip(power + change, 0, MOST_POWER)

    for name, plan in {"Half power": guess, "The model's plan": power}.items():
        error = np.linalg.norm(true_end(plan) - target) / np.linalg.norm(target)
        print(f"{name} misses the target by {error:.1%} in the true solver.")

    model.export("runs/rod/step.stablehlo", step=True)
    print("One step of the model is in runs/rod/step.stablehlo.")
