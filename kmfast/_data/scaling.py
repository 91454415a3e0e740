"""Working units, in which squares and sums stay finite for any finite input.

Squared distances, sums and inertia are in working units: the rows times `scale` and the weights
times `weight_scale`, both powers of two. Centers are in the user's units and the result dtype.
"""

import math
from typing import NamedTuple

import numpy as np

from .._runtime.types import Array

MAX_CENTER_MAGNITUDE_RATIO = 256  # to the rows' magnitude, without rescaling
MAX_USER_WEIGHT = 1e300
MAX_WORKING_WEIGHT = 2.0**100  # no batch can move a center of this weight, nor overflow its sum


class Scaling(NamedTuple):
    cosine: bool  # rows are read at unit length, and the inertia is 1 - cos = |x - c|^2 / 2
    magnitude: float  # at least the largest absolute value, in the user's units
    scale: float
    weight_scale: float

    @staticmethod
    def from_magnitude(cosine: bool, magnitude: float, max_weight: float = 1) -> "Scaling":
        # Under 2 ** 470, the squares of 2 ** 60 values can be added without overflow.
        scale = 1.0 if cosine else _choose_scale(magnitude, -100, 470)
        return Scaling(cosine, magnitude, scale, _choose_scale(max_weight, -10, 10))

    def with_magnitude(self, magnitude: float) -> "Scaling":
        scaling = Scaling.from_magnitude(self.cosine, magnitude)
        return scaling._replace(weight_scale=self.weight_scale)

    def rescale_for_centers(self, magnitude: float) -> "Scaling":
        """Return units that also suit centers of this `magnitude`."""
        is_in_range = self.cosine or magnitude <= MAX_CENTER_MAGNITUDE_RATIO * self.magnitude
        return self if is_in_range else self.with_magnitude(magnitude)

    @property
    def may_underflow(self) -> bool:
        """Whether the squared distances between ordinary rows can underflow in working units."""
        return self.scale <= 2.0**-300

    @property
    def working_magnitude(self) -> float:
        return 1.0 if self.cosine else self.magnitude * self.scale

    def to_user_sq_distance(self, sq_distance: float) -> float:
        return sq_distance / self.scale / self.scale

    def to_user_inertia(self, inertia: float, magnify: float = 1) -> float:
        exponent = -2 * math.log2(self.scale * magnify) - math.log2(self.weight_scale)
        try:
            return math.ldexp(inertia, round(exponent) - self.cosine)
        except OverflowError:
            return math.inf

    def to_user_mean(self, mean: float) -> float:
        """Convert an inertia that has been divided by a weight."""
        return self.to_user_inertia(mean * self.weight_scale)

    def to_user_weights(self, weights: Array) -> Array:
        return np.minimum(weights, MAX_USER_WEIGHT * self.weight_scale) / self.weight_scale

    def scale_weights(self, weights: Array | None) -> Array | None:
        """Convert the weights of the rows that this scaling was made for to working units."""
        return None if weights is None else np.multiply(weights, self.weight_scale, order="C")

    def to_working_weights(self, weights: Array) -> Array:
        return np.minimum(weights, MAX_WORKING_WEIGHT / self.weight_scale) * self.weight_scale


def _choose_scale(magnitude: float, min_exponent: int, max_exponent: int) -> float:
    """Return the power of two that brings the exponent of `magnitude` into this range, or 1."""
    exponent = math.frexp(magnitude)[1]
    if exponent > max_exponent:
        return math.ldexp(1, max_exponent - exponent)
    return 1.0 if exponent >= min_exponent else math.ldexp(1, min(-exponent, 1000))
