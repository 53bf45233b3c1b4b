"""Independent integrations in float64: complex FFTs and classical Runge-Kutta with tiny
steps, not ETDRK.
"""

import numpy as np


class Grid:
    def __init__(self, ndim, extent, points, dealiasing):
        modes = np.stack(
            np.meshgrid(*[np.fft.fftfreq(points, 1 / points)] * ndim, indexing="ij")
        )
        self.k = 2 * np.pi / extent * modes
        self.k2 = (self.k**2).sum(axis=0)
        self.mask = (np.abs(modes) <= dealiasing * (points // 2) - 1 + 1e-9).all(axis=0)
        self.axes = tuple(range(-ndim, 0))

    def physical(self, spectrum):
        return np.fft.ifftn(self.mask * spectrum, axes=self.axes).real

    def spectral(self, field):
        return self.mask * np.fft.fftn(field, axes=self.axes)

    def integrate(self, rate, state, horizon, frames, dt):
        u, trajectory = np.fft.fftn(state.astype(float), axes=self.axes), [state]
        for _ in range(frames):
            for _ in range(round(horizon / frames / dt)):
                a = rate(u)
                b = rate(u + dt / 2 * a)
                c = rate(u + dt / 2 * b)
                u = u + dt / 6 * (a + 2 * b + 2 * c + rate(u + dt * c))
            trajectory.append(np.fft.ifftn(u, axes=self.axes).real)
        return np.stack(trajectory)


def kuramoto_sivashinsky(grid, biharmonic=False):
    fourth = grid.k2**2 if biharmonic else (grid.k**4).sum(axis=0)

    def rate(u):
        slope = (grid.physical(1j * grid.k * u) ** 2).sum(axis=0)
        return (grid.k2 - fourth) * u - grid.spectral(slope - slope.mean()) / 2

    return rate


def navier_stokes(grid, viscosity):
    """Exponax's vorticity is Δψ with velocity (ψ_y, −ψ_x): the negative of the usual
    one.
    """

    def rate(w):
        psi = -w / np.where(grid.k2 == 0, 1, grid.k2)
        (psi_x, psi_y), (w_x, w_y) = (
            grid.physical(1j * grid.k * psi),
            grid.physical(1j * grid.k * w),
        )
        return -viscosity * grid.k2 * w - grid.spectral(psi_y * w_x - psi_x * w_y)

    return rate


def gray_scott(grid, feed=0.029, kill=0.057, diffusivities=(2.1e-5, 1.1e-5)):
    def rate(state):
        u, v = grid.physical(state)
        reaction = np.stack([feed * (1 - u) - u * v**2, u * v**2 - (feed + kill) * v])
        return (
            grid.spectral(reaction) - np.multiply.outer(diffusivities, grid.k2) * state
        )

    return rate
