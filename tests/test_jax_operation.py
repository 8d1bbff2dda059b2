"""`fastkde.jax.logpdf`. `.ci/run` installs JAX; without it these tests skip."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastkde import KDE

jax = pytest.importorskip("jax")
jnp = jax.numpy
logpdf = pytest.importorskip("fastkde.jax").logpdf
slow = pytest.mark.slow
EVERY_ARGUMENT = (0, 1, 2, 3)


def plain_logpdf(points, data, h, weights):
    """The oracle: every pair, in operations that JAX differentiates itself."""
    exponents = jnp.log(weights) - jnp.square((points[:, None] - data) / h).sum(-1) / 2
    log_volume = jnp.log(h * np.sqrt(2 * np.pi)).sum()
    return jax.nn.logsumexp(exponents, 1) - jnp.log(weights.sum()) - log_volume


def loss_of(function):
    return lambda *given: jnp.sin(function(*given)).sum()


def assert_close(found, expected, tolerance=1e-9):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, equal_nan=False)


@pytest.fixture
def x64():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.fixture
def job(rng):
    points, data = np.split(rng.standard_normal((14, 2)), [5])
    return points, data, np.array([0.5, 0.8]), rng.uniform(0.2, 1, 9)


def test_values_and_gradients_in_float32(job):
    ours = jax.value_and_grad(loss_of(logpdf), EVERY_ARGUMENT)
    expected = jax.jit(jax.value_and_grad(loss_of(plain_logpdf), EVERY_ARGUMENT))(*job)
    assert_close(ours(*job), expected, 1e-5)
    assert_close(jax.jit(ours)(*job), expected, 1e-5)


def test_a_far_point_keeps_its_gradient_without_x64():
    by_data = jax.jit(jax.grad(lambda data: logpdf(900.0, data, 1.0)))(jnp.array([0.0, 1.0]))
    np.testing.assert_allclose(by_data, [0, 899], rtol=1e-6)


@pytest.mark.usefixtures("x64")
def test_dtypes_and_batch_axes_with_x64(rng):
    data = rng.standard_normal((3, 9, 2))
    points = rng.standard_normal((4, 1, 5, 2))
    matrix = np.array([[0.5, 0.2], [0.2, 0.3]])
    expected = np.stack([KDE(each, matrix, rtol=0).logpdf(points[:, 0]) for each in data], axis=1)
    assert_close(jax.jit(logpdf)(points, data, matrix), expected, 1e-12)
    assert logpdf(np.float32(points), np.float32(data), 0.5).dtype == np.float32
    start = 1_700_000_000_000_000_123
    ticks = np.array([0, 3, 4])
    assert_close(jax.jit(logpdf)(start + ticks, start + ticks, 2), logpdf(ticks, ticks, 2))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "batched", [(0,), (1, 2), *(pytest.param(each, marks=slow) for each in [(3,), EVERY_ARGUMENT])]
)
def test_nested_vmap_inside_and_outside_grad(batched, job):
    axes = tuple(0 if place in batched else None for place in EVERY_ARGUMENT)
    factors = np.array([[1.0, 1.3, 0.8], [0.9, 1.1, 1.2]])
    given = [
        each if axis is None else np.multiply.outer(factors, each)
        for each, axis in zip(job, axes, strict=True)
    ]

    def twice_mapped(function):
        return jax.vmap(jax.vmap(function, axes), axes)

    def routes(function):
        inside = twice_mapped(jax.grad(loss_of(function), EVERY_ARGUMENT))
        outside = jax.grad(loss_of(twice_mapped(function)), EVERY_ARGUMENT)
        return jax.jit(lambda *own: (inside(*own), outside(*own)))(*given)

    assert_close(routes(logpdf), routes(plain_logpdf))


def test_a_gradient_of_vmap_holds_nothing_for_each_pair():
    def loss(data):
        return jax.vmap(lambda point: logpdf(point, data, 0.5))(data).sum()

    assert "3001,3001" not in str(jax.make_jaxpr(jax.grad(loss))(jnp.zeros((3001, 2))))


@pytest.mark.usefixtures("x64")
def test_forward_mode_and_second_derivatives(job):
    def routes(function):
        gradients = jax.grad(loss_of(function), EVERY_ARGUMENT)

        def penalty(*given):
            return sum(jnp.square(each).sum() for each in gradients(*given))

        return (
            jax.jvp(function, job, job),
            jax.hessian(loss_of(function), (0, 2))(*job),
            jax.grad(penalty, EVERY_ARGUMENT)(*job),
        )

    assert_close(jax.jit(lambda: routes(logpdf))(), jax.jit(lambda: routes(plain_logpdf))())


def test_other_derivatives_are_refused():
    def at(x):
        return logpdf(x, jnp.zeros(2), 1.0)

    with pytest.raises(NotImplementedError, match="no third"):
        jax.grad(jax.grad(jax.grad(at)))(1.0)
    for outer in (jax.jacfwd, jax.jacrev):
        with pytest.raises(NotImplementedError, match="inner one in reverse"):
            outer(jax.jacfwd(at))(1.0)


def test_bad_input_is_named(job):
    points, data, *_ = job
    with pytest.raises(ValueError, match="bandwidth: h must be positive"):
        logpdf(points, data, -1.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="bandwidth: h must be positive"):
        jax.jit(logpdf)(points, data, -1.0).block_until_ready()
    with pytest.raises(ValueError, match="points: shape"):
        jax.jit(logpdf)(points.T, data, 1.0)
    with pytest.raises(TypeError, match="bandwidth: expected real numbers"):
        logpdf(points, data, "scott")
    with pytest.raises(TypeError, match="bandwidth: is being traced"):
        jax.grad(lambda h: logpdf(points, data, [h, h]).sum())(1.0)


def test_loops_on_several_threads_do_not_wait_for_each_other(rng):
    data = jnp.asarray(rng.standard_normal((200, 2)))
    slopes = jax.checkpoint(jax.grad(lambda x: logpdf(x, data, 0.5, backend="numpy").sum()))

    @jax.jit
    def climb(points):
        return jax.lax.fori_loop(0, 5, lambda _, x: x + 0.1 * slopes(x), points)

    expected = data
    for _ in range(5):
        expected += 0.1 * slopes(expected)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: np.asarray(climb(x)), [data] * 8, timeout=120))
    assert_close(found, [expected] * 8, 1e-5)
