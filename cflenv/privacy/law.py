"""How well the strongest real attack does on a link, as a formula."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

USUAL_UNITS = 16
# The range of the calibration. Leakage falls toward these ends, so past them the end is used.
_MIN_UNITS = 8
_MAX_SAMPLES = 128
_LAST_ROUND = 99


class Law(NamedTuple):
    """``leakage = ceiling / (1 + crowd + blur)``: either obstacle alone can stop an attack.

    The *crowd* is the other samples in the update, and the *blur* the error in the believed start::

        others = 1 / (1 / (samples − 1) + saturation)
        width = (units / 16)^(1 − fading · ln(1 + round) / ln 100)
        crowd = exp(level) · others^power · (1 + round)^aging / width^relief
        blur = exp(level) · (1 + others)^power · (1 + round)^aging / width^relief
               · (1 / clarity − 1)^sharpness

    Each obstacle has its own level, power, aging and relief. A wider layer tells more samples
    apart, and an untrained one does so best.
    """

    ceiling: float
    saturation: float
    sharpness: float
    fading: float
    crowd_level: float
    crowd_power: float
    crowd_aging: float
    crowd_relief: float
    blur_level: float
    blur_power: float
    blur_aging: float
    blur_relief: float

    def __call__(
        self, clarity: Tensor, num_samples: Tensor, round: Tensor, num_units: int
    ) -> Tensor:
        """``round`` counts from 0, and broadcasts against the others."""
        width = math.log(max(num_units, _MIN_UNITS) / USUAL_UNITS)
        age = round.clamp(max=_LAST_ROUND).to(clarity.dtype).log1p_()
        others = num_samples.clamp(1, _MAX_SAMPLES).sub_(1)
        others.reciprocal_().add_(self.saturation).reciprocal_()

        def scaled(obstacle: Tensor, level: float, aging: float, relief: float) -> Tensor:
            aging += relief * width * self.fading / math.log1p(_LAST_ROUND)
            return obstacle.add_(age, alpha=aging).add_(level - relief * width)

        # The width, the age and both obstacles are logarithms.
        blur = clarity.logit().mul_(-self.sharpness).add_(others.log1p(), alpha=self.blur_power)
        blur = scaled(blur, self.blur_level, self.blur_aging, self.blur_relief)
        crowd = others.log_().mul_(self.crowd_power)
        crowd = scaled(crowd, self.crowd_level, self.crowd_aging, self.crowd_relief)
        return crowd.logaddexp(blur).neg_().sigmoid_().mul_(self.ceiling)


# By learner, as `cflenv.experiments.leakage.calibration.calibrate` finds them.
LAWS = {
    "bayes": Law(
        1.0, 0.005, 1.623, 0.782, -6.464, 2.219, 0.222, 1.415, -1.059, 1.168, 0.069, 1.128
    ),
    "meta": Law(
        0.537, 0.005, 1.412, 0.923, -2.903, 1.174, 0.068, 0.607, -1.004, 0.892, 0.127, 0.216
    ),
    "sgd": Law(1.0, 0.021, 1.546, 0.707, -2.763, 1.553, 0.02, 1.074, -0.514, 1.138, 0.055, 0.553),
}


# With these, more samples or error never raise the score, and more units never lower it.
# A power of 0 would turn an infinite logarithm into NaN.
_LOWEST = Law(*[0.001] * len(Law._fields))._replace(crowd_level=-math.inf, blur_level=-math.inf)
_HIGHEST = Law(*[math.inf] * len(Law._fields))._replace(ceiling=1, fading=1)
_GUESS = Law(0.9, 0.01, 1.5, 0.5, -3, 1.5, 0.1, 0.5, -1, 1, 0.1, 0.5)


def fitted_law(errors: Callable[[Law], np.ndarray], stiffness: float = 0.0) -> Law:
    """By least squares. With few links, some ``stiffness`` holds the constants near usual ones.

    A robust loss would follow the typical link, and miss the mean where leakage is skewed.
    """
    # It takes a while to import, and a step never needs it.
    from scipy.optimize import least_squares

    def residuals(constants: np.ndarray) -> np.ndarray:
        return np.append(errors(Law(*constants)), stiffness * (constants - _GUESS))

    return Law(*least_squares(residuals, _GUESS, bounds=(_LOWEST, _HIGHEST)).x.round(3).tolist())
