"""The Gaussian family and its derivatives as sums of products, with one function for each axis."""

import functools
import itertools
import math
from typing import TypeAlias

import numpy as np
from numpy.polynomial import hermite_e

from fastkde._methods.features import MOST_LOW_DIMENSIONS
from fastkde._model.kernel_derivatives import partials
from fastkde._model.kernels import KernelSpec
from fastkde._util.arrays import Array

AxisFunction: TypeAlias = tuple[float, ...]  # entry k multiplies exp(-u^2 / 2)'s k-th derivative
Product: TypeAlias = tuple[AxisFunction, ...]  # of one function for each axis
Output: TypeAlias = tuple[Product, ...]  # their sum: the kernel, or one of its partial derivatives
SeparableOutputs: TypeAlias = tuple[Output, ...]  # one for each column of a job's answer

GAUSSIAN: AxisFunction = (1.0,)


@functools.cache
def separable_outputs(
    kernel: KernelSpec, d: int, derivatives: tuple[int, ...]
) -> SeparableOutputs | None:
    """The kernel, or each of its derivatives of these orders. None if no lattice can serve them."""
    if not kernel.in_gaussian_family or kernel.is_square or d > MOST_LOW_DIMENSIONS:
        return None
    products = _kernel_products(kernel, d)
    if derivatives and len(products) > 1:
        return None  # a sum of products has no separable lower envelope
    return tuple(
        tuple(_differentiated(product, axes) for product in products)
        for axes in partials(d, derivatives or (0,))
    )


def plain_gaussian(d: int) -> Output:
    return ((GAUSSIAN,) * d,)


def by_first_function(outputs: SeparableOutputs) -> list[list[Output]]:
    """Runs of derivatives that share their function of the first axis. Each is one product."""
    return [list(run) for _, run in itertools.groupby(outputs, key=lambda output: output[0][0])]


def dimension_of(outputs: SeparableOutputs) -> int:
    return len(outputs[0][0])


def derivative_order(function: AxisFunction) -> int:
    """How often one of the kernel's functions with a constant term has been differentiated."""
    return function.index(1.0)


def evaluate(function: AxisFunction, u: Array) -> Array:
    return hermite_e.hermeval(-u, function) * np.exp(-u * u / 2)


def _kernel_products(kernel: KernelSpec, d: int) -> Output:
    """The Gaussian of order K has the spectrum exp(-s) (1 + s + ... + s^(K-1) / (K-1)!).

    Here s = |frequency|^2 / 2 is a sum over the axes, so the series is a sum over the powers that
    each axis takes. The last axis takes all those that the others leave, in one function. A product
    kernel has the whole series on each axis.
    """
    if kernel.product:
        return ((_series_terms(0, kernel.order),) * d,)
    products = []
    for powers in itertools.product(range(kernel.order), repeat=d - 1):
        powers_left = kernel.order - sum(powers)
        if powers_left > 0:
            leading = [_series_terms(power, power + 1) for power in powers]
            products.append((*leading, _series_terms(0, powers_left)))
    return tuple(products)


def _series_terms(first: int, stop: int) -> AxisFunction:
    """The sum over first <= j < stop of (-1/2)^j / j! times the Gaussian's 2j-th derivative."""
    coefficients = [0.0] * (2 * stop - 1)
    for j in range(first, stop):
        coefficients[2 * j] = (-0.5) ** j / math.factorial(j)
    return tuple(coefficients)


def _differentiated(product: Product, axes: tuple[int, ...]) -> Product:
    """Once along each of `axes`, which may repeat."""
    return tuple((0.0,) * axes.count(axis) + function for axis, function in enumerate(product))
