"""PyTorch and JAX. `.ci/run` installs both; without them these tests skip."""

import numpy as np
import pytest

from fastkde import KDE

torch = pytest.importorskip("torch")
logpdf = pytest.importorskip("fastkde.torch").logpdf
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]),
]


def plain_logpdf(points, data, h, weights):
    exponents = weights.log() - ((points[:, None] - data) / h).square().sum(-1) / 2
    return exponents.logsumexp(1) - weights.sum().log() - (h * np.sqrt(2 * np.pi)).log().sum()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tensors_come_back_in_kind(dtype, device, rng):
    data = torch.tensor(rng.standard_normal((2, 80)), dtype=dtype, device=device).T[::2]
    kde, expected = (
        KDE(data, weights=data[:, 0].abs()),
        KDE(data.cpu().numpy(), weights=data[:, 0].abs().cpu().numpy()),
    )
    for call in (
        lambda k, x: k.pdf(x),
        lambda k, x: k.gradient(x[0]),
        lambda k, _: k.logpdf_loo(),
        lambda k, _: k.grid(3)[1],
    ):
        found = call(kde, data)
        assert (found.dtype, found.device) == (dtype, data.device)
        np.testing.assert_allclose(found.cpu().numpy(), call(expected, data.cpu().numpy()), rtol=2e-4)
    assert isinstance(kde.pdf(np.zeros(2)), np.float64)
    assert kde.pdf(data.bfloat16()).shape == (40,)


def test_jax_arrays_come_back_in_kind(rng):
    jax = pytest.importorskip("jax")
    data = rng.standard_normal((40, 2)).astype(np.float32)
    found = KDE(jax.numpy.asarray(data)).logpdf(jax.numpy.asarray(data))
    assert isinstance(found, jax.Array)
    np.testing.assert_allclose(found, KDE(data).logpdf(data), rtol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bandwidth", [0.7, [0.5, 0.9], [[0.5, 0.2], [0.2, 0.3]]])
def test_gradcheck(bandwidth, device, rng):
    given = rng.standard_normal((2, 3, 2)), rng.standard_normal((7, 2)), bandwidth, rng.uniform(0.2, 1, 7)
    tensors = [torch.tensor(each, dtype=torch.float64, device=device, requires_grad=True) for each in given]
    np.testing.assert_allclose(
        logpdf(*tensors).detach().cpu(), KDE(given[1], bandwidth, weights=given[3]).logpdf(given[0]), rtol=1e-6
    )
    assert torch.autograd.gradcheck(logpdf, tensors)
    assert torch.autograd.gradcheck(lambda data: logpdf(given[0], data, bandwidth), tensors[1:2])


@pytest.mark.parametrize("d", [2, 9])
def test_a_larger_job_with_far_points_against_plain_autograd(d, rng):
    given = [rng.standard_normal((900, d)), 1e3 + rng.standard_normal((2000, d)), np.full(d, 0.4), rng.random(2000)]
    given[0] = 1e3 + given[0] * np.append(100, np.ones(899))[:, None]
    signs, gradients = torch.tensor(rng.standard_normal(900)), []
    for function in (logpdf, plain_logpdf):
        tensors = [torch.tensor(each, requires_grad=True) for each in given]
        gradients.append(torch.autograd.grad(function(*tensors) @ signs, tensors))
    for found, exact in zip(*gradients, strict=True):
        np.testing.assert_allclose(found, exact, rtol=1e-4, atol=1e-5)


def test_logpdf_is_differentiable_in_points_that_ask_for_it(rng):
    kde = KDE(rng.random((30, 2)), bounds=[(0, 1), None], adaptive=True)
    points = torch.tensor(rng.random((4, 2)), requires_grad=True)
    kde.logpdf(points).sum().backward()
    np.testing.assert_allclose(points.grad, kde.log_gradient(points.detach()))
    with pytest.raises(ValueError, match="logpdf"):
        kde.pdf(points)
