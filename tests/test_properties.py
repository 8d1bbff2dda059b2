"""Symmetries that every estimate has, on random problems."""

from typing import NamedTuple

import numpy as np
import pytest
from helpers import COMPILED, random_matrix
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastkde import KDE

RTOL = 1e-10
KERNELS = [
    "gaussian",
    pytest.param("biweight", marks=pytest.mark.slow),
    pytest.param("exponential", marks=pytest.mark.slow),
]

# Hypothesis does not take fixtures that are made anew for each test.
pytestmark = [
    pytest.mark.parametrize("backend", ["numpy", *COMPILED]),
    pytest.mark.parametrize("kernel", KERNELS),
]
quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


class Problem(NamedTuple):
    rng: np.random.Generator
    data: np.ndarray
    points: np.ndarray


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    d = draw(st.integers(1, 3))
    n = draw(st.integers(12, 150))
    return Problem(rng, data=rng.standard_normal((n, d)), points=rng.standard_normal((11, d)))


@quick
@given(problems(), st.floats(-30, 30))
def test_affine_equivariance(backend, kernel, problem, log_scale):
    rng, data, points = problem
    d = data.shape[1]
    matrix = np.linalg.cholesky(random_matrix(rng, d) + 0.1 * np.eye(d)) * np.exp(log_scale)
    shift = matrix @ rng.uniform(-99, 99, d)
    options = {"bandwidth": "scott", "kernel": kernel, "rtol": RTOL, "backend": backend}

    moved = KDE(data @ matrix.T + shift, **options).pdf(points @ matrix.T + shift)
    assert_allclose(moved * np.linalg.det(matrix), KDE(data, **options).pdf(points), rtol=1e-8)


@quick
@given(problems())
def test_permutation(backend, kernel, problem):
    rng, data, points = problem
    order = rng.permutation(len(data))
    weights = rng.random(len(data))
    options = {"kernel": kernel, "rtol": RTOL, "backend": backend}

    plain = KDE(data, weights=weights, **options)
    shuffled = KDE(data[order], weights=weights[order], **options)
    assert_allclose(shuffled.pdf(points[::-1])[::-1], plain.pdf(points), rtol=1e-9)
    assert_allclose(shuffled.logpdf_loo(), plain.logpdf_loo()[order], rtol=0, atol=1e-9)


@quick
@given(problems())
def test_weights_are_repeats_under_a_fixed_bandwidth(backend, kernel, problem):
    rng, data, points = problem
    counts = np.append(1, rng.integers(0, 5, len(data) - 1))
    H = random_matrix(rng, data.shape[1])
    options = {"kernel": kernel, "rtol": RTOL, "backend": backend}

    weighted = KDE(data, H, weights=counts, **options)
    repeated = KDE(data.repeat(counts, axis=0), H, **options)
    assert_allclose(weighted.pdf(points), repeated.pdf(points), rtol=1e-9)
