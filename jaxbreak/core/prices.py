"""Costs that a user declares, and that may have been measured on other hardware."""

from typing import Self

from pydantic import PositiveFloat, model_validator

from jaxbreak.core.errors import InputError
from jaxbreak.core.settings import Settings


class Priced(Settings):
    """Prices that convert seconds from another machine into seconds of this one.

    Without them, declared seconds count as they are.

    Args:
        price: The price of an hour where the declared costs were measured.
        local_price: The price of an hour on this machine.
    """

    price: PositiveFloat | None = None
    local_price: PositiveFloat | None = None

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.price is None) != (self.local_price is None):
            raise InputError(
                "price, local_price: give both, to compare costs from two machines"
            )
        return self

    def local_s(self, declared_s: float) -> float:
        """Convert declared seconds to the seconds of this machine that cost as much."""
        return declared_s * (self.price or 1) / (self.local_price or 1)
