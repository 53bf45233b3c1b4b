"""Exponax's Kuramoto-Sivashinsky stepper, made faster, and the paper's form of it."""

import exponax
from jaxtyping import Array, Complex


class _GradientNorm(exponax.nonlin_fun.GradientNormNonlinearFun):
    """The nonlinear term −½‖∇u‖², less its mean.

    It avoids two reductions in Exponax's version, which cost more than the FFTs on
    large grids.
    """

    def __call__(self, u_hat: Complex[Array, "1 *modes"]) -> Complex[Array, "1 *modes"]:
        squares = [
            self.ifft(derivative * u_hat) ** 2
            for derivative in self.derivative_operator
        ]
        not_the_mean = (self.derivative_operator != 0).any(axis=0)
        return -0.5 * self.scale * not_the_mean * self.fft(sum(squares[1:], squares[0]))


class KuramotoSivashinsky(exponax.stepper.KuramotoSivashinsky):
    """∂u/∂t = −Δu − Σ ∂ᵢ⁴u − ½‖∇u‖², equal to Exponax's stepper to rounding."""

    def _build_nonlinear_fun(self, derivative_operator: Array) -> _GradientNorm:
        return _GradientNorm(
            self.num_spatial_dims,
            self.num_points,
            derivative_operator=derivative_operator,
            dealiasing_fraction=self.dealiasing_fraction,
            scale=self.gradient_norm_scale,
        )


class Biharmonic(KuramotoSivashinsky):
    """The equation with Δ²u, as the paper writes it.

    Exponax has Σ ∂ᵢ⁴u instead, which lacks the mixed derivatives.
    """

    def _build_linear_operator(self, derivative_operator: Array) -> Array:
        laplace = exponax.spectral.build_laplace_operator(derivative_operator, order=2)
        return -self.second_order_scale * laplace - self.fourth_order_scale * laplace**2
