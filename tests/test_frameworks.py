"""PyTorch. `.ci/run` installs it; without it these tests skip."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from torch_helpers import Job, assert_all_close, drawn_job, gradients, leaves, plain_logpdf

from fastkde import KDE, select_bandwidth
from fastkde._inputs import frameworks

torch = pytest.importorskip("torch")
logpdf = pytest.importorskip("fastkde.torch").logpdf
forward_ad = torch.autograd.forward_ad
# PyTorch's forward mode and its compiler use parts of itself that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_cuda])]
LINE = [0.0, 0.25, 1.0]


@pytest.fixture
def job(rng):
    return drawn_job(rng)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tensors_come_back_in_kind(dtype, device, rng):
    data = torch.tensor(rng.standard_normal((2, 80)), dtype=dtype, device=device).T[::2]
    on_host = data.cpu().numpy()
    kde = KDE(data, weights=data[:, 0].abs())
    reference = KDE(on_host, weights=abs(on_host[:, 0]), backend="numpy")
    for call in (
        lambda kde, points: kde.pdf(points),
        lambda kde, points: kde.gradient(points[0]),
        lambda kde, _: kde.logpdf_loo(),
        lambda kde, _: kde.grid(3)[1],
    ):
        found = call(kde, data)
        assert found.dtype == dtype
        assert found.device == data.device
        np.testing.assert_allclose(found.cpu().numpy(), call(reference, on_host), rtol=2e-4)
    assert isinstance(kde.pdf(np.zeros(2)), np.float64)
    assert kde.pdf(data.bfloat16()).shape == (40,)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bandwidth", [0.7, [0.5, 0.9], [[0.5, 0.2], [0.2, 0.3]]])
def test_gradcheck(bandwidth, device, rng):
    points = rng.standard_normal((2, 3, 2))
    data = rng.standard_normal((7, 2))
    weights = rng.uniform(0.2, 1, 7)
    tensors = leaves(points, data, bandwidth, weights, device=device)
    expected = KDE(data, bandwidth, weights=weights).logpdf(points)
    np.testing.assert_allclose(logpdf(*tensors).detach().cpu(), expected, rtol=1e-6)
    assert torch.autograd.gradcheck(logpdf, tensors, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(logpdf, tensors, check_fwd_over_rev=True, fast_mode=True)
    assert torch.autograd.gradcheck(
        lambda samples: logpdf(points, samples, bandwidth), leaves(data, device=device)
    )


@pytest.mark.parametrize("d", [2, pytest.param(9, marks=pytest.mark.slow)])
def test_a_larger_job_with_far_points_against_plain_autograd(d, rng):
    offsets = rng.standard_normal((900, d))
    offsets[0] *= 100
    data = 1e3 + rng.standard_normal((2000, d))
    job = Job(points=1e3 + offsets, data=data, h=np.full(d, 0.4), weights=rng.random(2000))
    coefficients = torch.tensor(rng.standard_normal(900))
    found = gradients(logpdf, job, coefficients.dot)
    assert_all_close(found, gradients(plain_logpdf, job, coefficients.dot), rtol=1e-4, atol=1e-5)


def test_logpdf_is_differentiable_in_points_that_ask_for_it(rng):
    kde = KDE(rng.random((30, 2)), bounds=[(0, 1), None], adaptive=True)
    points = torch.tensor(rng.random((4, 2)), requires_grad=True)
    kde.logpdf(points).sum().backward()
    np.testing.assert_allclose(points.grad, kde.log_gradient(points.detach()))
    with pytest.raises(ValueError, match="logpdf"):
        kde.pdf(points)


TAKERS = [
    ("data", lambda x: KDE([x, 0.0, 1.0], 1.0).pdf(0.0)),
    ("data", lambda x: KDE(x.expand(3), 1.0).pdf(0.0)),
    ("data", lambda x: KDE(x.expand(3), 1.0).data),
    ("data", lambda x: select_bandwidth([[x], [0.0], [1.0]], "scott")),
    ("bandwidth", lambda x: KDE(LINE, x).pdf(0.0)),
    ("bandwidth", lambda x: logpdf(LINE, LINE, [x])),
    ("weights", lambda x: KDE(LINE, 1.0, weights=(x, 1, 1)).pdf(0.0)),
    ("weights", lambda x: select_bandwidth(LINE, "scott", weights=x.expand(3))),
    ("adaptive", lambda x: KDE(LINE, 1.0, adaptive=x.expand(3)).pdf(0.0)),
    ("bounds", lambda x: KDE(LINE, 1.0, bounds=(-x, None)).pdf(0.0)),
    ("low", lambda x: KDE(LINE, 1.0).mass(x, None)),
    ("high", lambda x: KDE(LINE, 1.0).mass(0, [x, None])),
    ("values", lambda x: KDE(np.eye(2), 1.0).conditional({0: x}).pdf(0.0)),
    ("q", lambda x: KDE(LINE, 1.0).ppf(x)),
    ("probs", lambda x: KDE(LINE, 1.0).levels([x])),
    ("extent", lambda x: KDE(LINE, 1.0).grid(3, [(0, x)])[1]),
    ("points", lambda x: KDE(LINE, 1.0).cdf(x)),
    ("points", lambda x: KDE(LINE, 1.0).logpdf([x])),
]


@pytest.mark.parametrize(("argument", "take"), TAKERS)
def test_no_argument_cuts_a_gradient(argument, take):
    (leaf,) = leaves(0.5)
    half = leaf.detach()

    def with_a_tangent():
        with torch.no_grad(), forward_ad.dual_level():
            take(forward_ad.make_dual(half, half))

    def beneath_another_transform(x):
        return torch.func.grad(lambda y: y * float(np.sum(take(1 * x))))(half)

    for attempt in (
        lambda: take(leaf),
        with_a_tangent,
        lambda: torch.func.jvp(take, (half,), (half,)),
        lambda: beneath_another_transform(leaf),
        lambda: torch.func.grad(beneath_another_transform)(half),
        lambda: torch.func.jvp(beneath_another_transform, (half,), (half,)),
    ):
        with pytest.raises(ValueError, match=f"^{argument}: .*gradient.*[Dd]etach"):
            attempt()

    expected = take(half)
    with torch.no_grad():
        np.testing.assert_allclose(take(leaf), expected, rtol=1e-6)
    found = torch.func.grad(lambda x: x * torch.as_tensor(take(x.detach())).sum())(half)
    np.testing.assert_allclose(found, expected.sum(), rtol=1e-6)


def test_a_series_of_tensors_keeps_its_labels_and_cuts_no_gradient():
    frame = pd.DataFrame(np.eye(2), columns=["a", "b"])
    widths = pd.Series([None, None], index=["b", "a"], dtype=object)
    for position, leaf in enumerate(leaves(2.0, 3.0)):
        widths.array[position] = leaf
    with pytest.raises(ValueError, match=r"bandwidth: .*gradient"):
        KDE(frame, widths)
    with torch.no_grad():
        np.testing.assert_allclose(KDE(frame, widths).H, np.diag([9, 4]))


def test_a_named_tuple_of_tensors_keeps_its_labels():
    frame = pd.DataFrame(np.eye(2), columns=["a", "b"])
    kde = KDE(frame, [1.0, 2.0], backend="numpy")
    point = namedtuple("Point", "b a")(torch.tensor(2.0), torch.tensor(3.0))
    assert kde.pdf(point) == kde.pdf([3.0, 2.0])


def test_samples_of_no_weight(job):
    job.weights[:2] = 0

    def plain(points, data, h, weights):
        kernels = (-((points[:, None] - data) / h).square().sum(-1) / 2).exp()
        return (kernels @ weights / weights.sum() / h.prod()).log()

    assert_all_close(gradients(logpdf, job), gradients(plain, job))


def test_weights_whose_sum_overflows(job):
    expected = gradients(plain_logpdf, job)
    job.weights[:] *= 1e308
    *found, by_weights = gradients(logpdf, job)
    assert_all_close([*found, by_weights * 1e308], expected)


@pytest.mark.parametrize("distance", [1e3, 1e6, 1e10, 1e17])
def test_a_far_point_pulls_only_the_nearest_sample_that_has_weight(distance):
    h = 0.3
    job = Job(points=[distance], data=[0.0, 1.0, -2.0], h=h, weights=[1.0, 3.0, 0.0])
    pull = (distance - 1) / h**2
    expected = Job(
        points=[-pull],
        data=[0, pull, 0],
        h=pull * (distance - 1) / h - 1 / h,
        weights=[-1 / 4, 1 / 3 - 1 / 4, -1 / 4],
    )
    assert_all_close(gradients(logpdf, job), expected, rtol=1e-7)


@pytest.mark.parametrize("gap", [1e4, 1e7, 1e13])
def test_clusters_far_apart(gap, job):
    job.points[:2] += gap
    job.data[:4] += gap
    assert_all_close(
        gradients(lambda *given: logpdf(*given, rtol=1e-6), job),
        gradients(plain_logpdf, job),
        atol=1e-5,
    )


def test_the_bandwidths_gradient_in_a_larger_job_with_a_wide_spread(rng):
    def two_clusters(n):
        return rng.standard_normal((n, 2)) + 1e6 * rng.integers(2, size=(n, 1))

    job = Job(
        points=two_clusters(900), data=two_clusters(2000), h=[0.3, 0.3], weights=np.ones(2000)
    )
    assert_all_close(gradients(logpdf, job), gradients(plain_logpdf, job), rtol=1e-6, atol=1e-5)


def test_integer_clock_readings_keep_every_digit():
    ticks = torch.tensor([0, 3, 4])
    start = 1_700_000_000_000_000_123
    found = gradients(lambda h: logpdf(start + ticks + 1, start + ticks, h), [2.0])
    assert_all_close(found, gradients(lambda h: logpdf(ticks + 1.0, ticks.double(), h), [2.0]))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_point_that_is_not_finite_counts_only_if_the_loss_uses_it(bad, job):
    job.points[0, 0] = bad
    by_points, *by_others = gradients(logpdf, job, lambda logs: logs[1:].sum())
    assert not by_points[0].any()
    expected = gradients(plain_logpdf, job._replace(points=job.points[1:]))
    assert_all_close([by_points[1:], *by_others], expected)
    assert all(gradient.isnan().any() for gradient in gradients(logpdf, job))


def test_a_loss_that_is_nan_shows_in_every_gradient(job):
    found = gradients(logpdf, job, lambda logs: logs.sum() * np.nan)
    assert all(gradient.isnan().all() for gradient in found)


def test_an_unsymmetric_matrix_acts_as_its_symmetric_part(job):
    def plain(points, data, matrix, weights):
        laws = torch.distributions.MultivariateNormal(data, (matrix + matrix.T) / 2)
        return (laws.log_prob(points[:, None]) + (weights / weights.sum()).log()).logsumexp(1)

    job = job._replace(h=[[0.5, 0.3], [-0.1, 0.4]])
    assert_all_close(gradients(logpdf, job), gradients(plain, job))
    job.points[0] = 1e6
    assert_all_close(gradients(logpdf, job), gradients(plain, job))


def test_changes_in_place_after_the_forward_pass(job):
    tensors = leaves(*job)
    logs = logpdf(*tensors)
    logs += 1
    with torch.no_grad():
        for tensor in tensors:
            tensor *= 2
    assert_all_close(torch.autograd.grad(logs.sum(), tensors), gradients(plain_logpdf, job))


def test_slopes_between_walls_and_across_a_seam(rng):
    kde = KDE(
        rng.random((9, 2)), 0.2, bounds=[(0, 1), (0, 1)], periodic=[1], rtol=1e-12, backend="numpy"
    )
    assert torch.autograd.gradcheck(kde.logpdf, leaves([[0.01, 0.999], [0.9, -3.2]]))
    (by_points,) = gradients(kde.logpdf, [[[-1.0, 0.5], [0.3, 0.5]]], lambda logs: logs.exp().sum())
    assert_all_close([by_points], [kde.gradient([[-1.0, 0.5], [0.3, 0.5]])])


def test_logpdf_matches_labelled_values_by_name(job):
    data = pd.DataFrame(job.data, columns=["a", "b"])
    points = pd.DataFrame(job.points, columns=["a", "b"])[["b", "a"]]
    found = logpdf(points, data, pd.Series({"b": 0.8, "a": 0.5}), pd.Series(job.weights)[::-1])
    assert_all_close([found], [logpdf(*job)])


def test_logpdf_takes_a_tolerance_and_a_backend(job):
    found = gradients(lambda *given: logpdf(*given, rtol=1e-10, backend="numpy"), job)
    assert_all_close(found, gradients(plain_logpdf, job))
    with pytest.raises(ValueError, match="rtol"):
        logpdf(*job, rtol=2)
    with pytest.raises(ValueError, match="backend"):
        logpdf(*job, backend="abacus")


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # PyTorch's own, at any graph break
def test_a_caller_under_torch_compile(job):
    def step(points, data, h, weights):
        kde = KDE(data.detach() * 2, "scott")
        loss = logpdf(points, data, h, weights).sum() + kde.logpdf(points).sum()
        loss.backward()
        return (
            loss.detach(),
            kde.pdf(points.detach()),
            kde.grid(3)[1],
            kde.logpdf(np.zeros((1, 2))),
            kde.H,
        )

    plain = leaves(*job)
    compiled = leaves(*job)
    results = torch.compile(step, backend="eager")(*compiled)
    for found, expected in zip(results, step(*plain), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    for found, expected in zip(compiled, plain, strict=True):
        assert_all_close([found.grad], [expected.grad], rtol=1e-6)


def test_a_device_with_no_float64_gets_float32_values_and_no_coordinates(monkeypatch):
    metal = SimpleNamespace(type="mps")
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: (tensor.dtype, device))
    assert frameworks.to_torch(metal, np.ones(2)) == (torch.float32, metal)
    assert frameworks.to_torch(metal, np.array([1.7e9 + 1]), coordinates=True).item() == 1.7e9 + 1
