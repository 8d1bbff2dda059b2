"""JAX. `.ci/run` installs it; without it these tests skip."""

import numpy as np
import pytest
from helpers import run_python

from fastkde import KDE

jax = pytest.importorskip("jax")
LINE = [0.0, 0.25, 1.0]


def test_jax_arrays_come_back_in_kind(rng):
    data = rng.standard_normal((40, 2)).astype(np.float32)
    found = KDE(jax.numpy.asarray(data)).logpdf(jax.numpy.asarray(data))
    assert isinstance(found, jax.Array)
    np.testing.assert_allclose(found, KDE(data).logpdf(data), rtol=1e-6)


def test_jax_tracers_are_refused():
    takers = {
        "points": KDE(LINE, 1.0).logpdf,
        "data": lambda x: KDE([x, 0.0], 1.0).pdf(0.0),
        "bandwidth": lambda x: KDE(LINE, x).pdf(0.0),
    }
    for argument, take in takers.items():
        for transform in (jax.grad, jax.jit):
            with pytest.raises(TypeError, match=f"{argument}: is being traced by JAX"):
                transform(take)(0.5)


def test_jax_without_x64_keeps_coordinates_apart():
    seconds = 1_700_000_000 + np.array([0, 7, 9, 60], np.int32)

    def coordinates(kde):
        return kde.grid(64)[0][0], kde.sample(5, 0), kde.modes(), kde.ppf(0.3)

    kde = KDE(jax.numpy.asarray(seconds), 3.0)
    for found, expected in zip(coordinates(kde), coordinates(KDE(seconds, 3.0)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)
    assert isinstance(kde.grid(64)[1], jax.Array)


def test_a_sharded_jax_array():
    # In a process of its own, as JAX fixes its devices once.
    run_python("""
        import jax
        import numpy as np
        from fastkde import KDE

        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.sharding.Mesh(jax.devices("cpu"), "rows")
        sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
        data = np.arange(8, dtype=np.float32)
        sharded = jax.device_put(data, sharding)

        found = KDE(sharded, 1.0, weights=sharded).pdf(sharded)
        expected = KDE(data, 1.0, weights=data).pdf(data)
        np.testing.assert_allclose(found * sharded, expected * data, rtol=1e-6)

        from fastkde.jax import logpdf

        slopes = jax.grad(lambda x: logpdf(x, x, 1.0).sum())
        np.testing.assert_allclose(slopes(sharded), slopes(data), rtol=1e-6)
        np.testing.assert_allclose(jax.jit(slopes)(sharded), slopes(data), rtol=1e-6)
    """)
