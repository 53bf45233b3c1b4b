"""A kind of problem that is built from the exported classes alone: decay by Euler."""

import inspect
import sys

import numpy as np

import jaxbreak

FRAMES = 3


class Steps(jaxbreak.Ladder):
    reference = jaxbreak.Rung("64_steps", 64, work=64)
    finer = None
    paper = (jaxbreak.Rung("2_steps", 2, work=2),)

    def candidates(self):
        return [jaxbreak.Rung("1_step", 1, work=1)]

    def search(self, trials):
        for rung in self.candidates():
            trials.solve(rung)


class Noise(jaxbreak.Sampler):
    def __call__(self, seeds):
        return np.stack([np.random.default_rng(s).normal(size=(1, 8)) for s in seeds])


class Euler(jaxbreak.Called):
    def __init__(self, rate, steps):
        self.factor = (1 - rate / steps) ** steps

    def arguments(self, inputs):
        return {"u": inputs["start"]}

    def function(self, batch):
        return np.stack([batch["u"] * self.factor**n for n in range(FRAMES + 1)], 1)

    def __call__(self, inputs):
        return {"fields": self.function(self.arguments(inputs)).astype(np.float32)}


class Decay(jaxbreak.Problem):
    rate: float = 0.1

    @property
    def layout(self):
        return jaxbreak.Layout(FRAMES, channels=("u",), grid=(8,))

    def facts(self):
        return {"equation": f"u' = −{self.rate} u"}

    def ladder(self):
        return Steps()

    def sampler(self):
        return Noise()

    def method(self, rung):
        return Euler(self.rate, rung.fidelity)

    def identity(self, rung):
        code = inspect.getsource(sys.modules[__name__])
        return jaxbreak.Identity(jaxbreak.digest(code, self.rate, rung.name), False)
