import numpy as np
import pytest
from helpers import COMPILED, random_matrix
from hypothesis import given, settings
from hypothesis import strategies as st

from fastkde import KDE

pytestmark = pytest.mark.parametrize("name", ["numpy", *COMPILED])
quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@st.composite
def problems(draw):
    rng, d, n = (
        np.random.default_rng(draw(st.integers(0, 2**32))),
        draw(st.integers(1, 3)),
        draw(st.integers(12, 150)),
    )
    kernel = draw(st.sampled_from(["gaussian", "biweight", "exponential"]))
    return (
        rng,
        rng.standard_normal((n, d)),
        rng.standard_normal((11, d)),
        {"kernel": kernel, "rtol": 1e-10},
    )


@quick
@given(problems(), st.floats(-30, 30))
def test_affine_equivariance(name, problem, log_scale):
    rng, data, points, options = problem
    A = np.linalg.cholesky(
        random_matrix(rng, data.shape[1]) + 0.1 * np.eye(data.shape[1])
    ) * np.exp(log_scale)
    shift = A @ rng.uniform(-99, 99, len(A))
    moved = KDE(data @ A.T + shift, backend=name, **options).pdf(
        points @ A.T + shift
    ) * np.linalg.det(A)
    np.testing.assert_allclose(moved, KDE(data, backend=name, **options).pdf(points), rtol=1e-8)


@quick
@given(problems())
def test_permutation(name, problem):
    rng, data, points, options = problem
    rows, weights = rng.permutation(len(data)), rng.random(len(data))
    plain, shuffled = (
        KDE(data[at], weights=weights[at], backend=name, **options) for at in (slice(None), rows)
    )
    np.testing.assert_allclose(shuffled.pdf(points[::-1])[::-1], plain.pdf(points), rtol=1e-9)
    np.testing.assert_allclose(shuffled.logpdf_loo(), plain.logpdf_loo()[rows], rtol=0, atol=1e-9)


@quick
@given(problems())
def test_weights_are_repeats_under_a_fixed_bandwidth(name, problem):
    rng, data, points, options = problem
    counts, H = np.append(1, rng.integers(0, 5, len(data) - 1)), random_matrix(rng, data.shape[1])
    repeated = KDE(data.repeat(counts, axis=0), H, backend=name, **options).pdf(points)
    np.testing.assert_allclose(
        KDE(data, H, weights=counts, backend=name, **options).pdf(points), repeated, rtol=1e-9
    )
