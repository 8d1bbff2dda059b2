"""The polynomial from which both backends build their exponentials."""

import functools
import itertools

import numpy as np
from numpy.polynomial import chebyshev, polynomial

_FITTING_POINTS = 65


@functools.cache
def exp2_polynomial(error: float, fraction_bits: int) -> tuple[float, ...]:
    """The shortest polynomial that is 1 at 0, and within a relative `error` of 2^t.

    A loop rounds its argument to `fraction_bits` binary places, and t is what that leaves:
    |t| <= 2^-(fraction_bits + 1). The lowest coefficient comes first.
    """
    t = chebyshev.chebpts2(_FITTING_POINTS) / 2 ** (fraction_bits + 1)
    for degree in itertools.count(1):
        powers = range(1, degree + 1)
        coefficients = polynomial.polyfit(t, np.expm1(t * np.log(2)), powers, w=2**-t)
        coefficients[0] = 1
        ratios = polynomial.polyval(t, coefficients) * 2**-t
        if np.max(np.abs(ratios - 1)) <= error:
            break
    return tuple(coefficients.tolist())
