"""PyTorch and JAX. `.ci/run` installs both; without them these tests skip."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fastkde import KDE, select_bandwidth
from fastkde._inputs import frameworks

torch = pytest.importorskip("torch")
logpdf = pytest.importorskip("fastkde.torch").logpdf
forward_ad = torch.autograd.forward_ad
functional = torch.autograd.functional
# PyTorch's forward mode and its compiler use parts of itself that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
DEVICES = [
    "cpu",
    pytest.param(
        "cuda",
        marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")],
    ),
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
        np.testing.assert_allclose(
            found.cpu().numpy(), call(expected, data.cpu().numpy()), rtol=2e-4
        )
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
    given = (
        rng.standard_normal((2, 3, 2)),
        rng.standard_normal((7, 2)),
        bandwidth,
        rng.uniform(0.2, 1, 7),
    )
    tensors = [
        torch.tensor(each, dtype=torch.float64, device=device, requires_grad=True) for each in given
    ]
    np.testing.assert_allclose(
        logpdf(*tensors).detach().cpu(),
        KDE(given[1], bandwidth, weights=given[3]).logpdf(given[0]),
        rtol=1e-6,
    )
    assert torch.autograd.gradcheck(logpdf, tensors)
    assert torch.autograd.gradcheck(lambda data: logpdf(given[0], data, bandwidth), tensors[1:2])


@pytest.mark.parametrize("d", [2, 9])
def test_a_larger_job_with_far_points_against_plain_autograd(d, rng):
    given = [
        rng.standard_normal((900, d)),
        1e3 + rng.standard_normal((2000, d)),
        np.full(d, 0.4),
        rng.random(2000),
    ]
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


def leaves(*values):
    return [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values]


def gradients(function, values, loss=torch.sum):
    tensors = leaves(*values)
    return torch.autograd.grad(loss(function(*tensors)), tensors)


def assert_all_close(found, expected, rtol=1e-9, atol=1e-9):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.detach(), theirs, rtol=rtol, atol=atol, equal_nan=False)


@pytest.fixture
def job(rng):
    """Points, data, per-axis h and weights."""
    return [
        rng.standard_normal((5, 2)),
        rng.standard_normal((9, 2)),
        np.array([0.5, 0.8]),
        rng.uniform(0.2, 1, 9),
    ]


@pytest.fixture(params=["points", "data", "bandwidth", "weights", "KDE.logpdf"])
def of_one_argument(request, job):
    """Our log-densities and plain PyTorch's as functions of one argument, and a value for it."""
    position = {"data": 1, "bandwidth": 2, "weights": 3}.get(request.param, 0)
    tensors = [torch.tensor(value) for value in job]

    def holding_the_others(function):
        return lambda value: function(*tensors[:position], value, *tensors[position + 1 :])

    ours = holding_the_others(logpdf)
    if request.param == "KDE.logpdf":
        ours = KDE(job[1], job[2], weights=job[3], rtol=0).logpdf
    return ours, holding_the_others(plain_logpdf), tensors[position].clone()


def test_first_derivatives_by_every_reverse_route(of_one_argument):
    ours, plain, value = of_one_argument
    expected = functional.jacobian(plain, value)
    assert_all_close(
        [functional.jacobian(ours, value), torch.func.jacrev(ours)(value)], [expected, expected]
    )
    assert_all_close([torch.func.grad(lambda x: ours(x).sum())(value)], [expected.sum(0)])
    value.requires_grad_()
    assert_all_close(
        torch.autograd.grad(ours(value).sum(), value, create_graph=True), [expected.sum(0)]
    )


def test_second_derivatives_are_refused_by_every_route(of_one_argument):
    ours, _, value = of_one_argument

    def total(x):
        return ours(x).sum()

    def penalty(x):
        (slope,) = torch.autograd.grad(total(x), x, create_graph=True)
        return slope.square().sum() + x.sum()

    routes = [
        lambda x: functional.hessian(total, x),
        lambda x: functional.hvp(total, x, x),
        lambda x: functional.vhp(total, x, x),
        lambda x: penalty(x).backward(),
        lambda x: torch.autograd.grad(penalty(x), x, allow_unused=True),
        torch.func.hessian(total),
        torch.func.jacrev(torch.func.jacrev(total)),
        torch.func.jacrev(torch.func.jacfwd(total)),
        torch.func.jacfwd(torch.func.jacfwd(total)),
    ]
    for route in routes:
        with pytest.raises(RuntimeError, match="second"):
            route(value.clone().requires_grad_())


def test_a_mixed_second_derivative_is_refused(job):
    points, data, h, weights = leaves(*job)
    for first, second in ((points, h), (h, data), (data, weights), (weights, points)):
        (slope,) = torch.autograd.grad(
            logpdf(points, data, h, weights).sum(), first, create_graph=True
        )
        with pytest.raises(RuntimeError, match="second"):
            torch.autograd.grad(slope.sum(), second, allow_unused=True)


@pytest.mark.parametrize("recording", [True, False])
def test_forward_mode_is_refused(of_one_argument, recording):
    ours, _, value = of_one_argument
    with torch.set_grad_enabled(recording):
        with pytest.raises(RuntimeError, match="forward-mode"), forward_ad.dual_level():
            ours(forward_ad.make_dual(value, value))
        with pytest.raises(RuntimeError, match="forward-mode"):
            torch.func.jvp(ours, (value,), (value,))


def test_directional_derivatives_through_two_backward_passes(job):
    points, data, h, weights = map(torch.tensor, job)
    found = functional.jvp(lambda x: logpdf(x, data, h, weights), points, points)
    assert_all_close(
        found, functional.jvp(lambda x: plain_logpdf(x, data, h, weights), points, points)
    )
    with pytest.raises(RuntimeError, match="second"):
        functional.jvp(lambda x: logpdf(points, x, h, weights), data, data)


def test_vmap_serves_points_and_refuses_the_rest(job):
    points, data, h, weights = map(torch.tensor, job)

    def for_each_point(function):
        at_one = torch.func.grad(
            lambda point, h: function(point[None], data, h, weights).sum(), argnums=(0, 1)
        )
        return torch.vmap(at_one, in_dims=(0, None))(points, h)

    assert_all_close(for_each_point(logpdf), for_each_point(plain_logpdf))
    kde = KDE(data, h, weights=weights)
    assert_all_close([torch.vmap(kde.logpdf, in_dims=1)(points.T)], [kde.logpdf(points)], rtol=1e-6)
    with pytest.raises(RuntimeError, match="second"):
        torch.vmap(torch.func.hessian(kde.logpdf))(points)
    with pytest.raises(ValueError, match=r"bandwidth: .*vmap"):
        torch.vmap(lambda h: logpdf(points, data, h))(h)


LINE = [0.0, 0.25, 1.0]
TAKERS = [
    ("data", lambda x: KDE([x, 0.0, 1.0], 1.0).pdf(0.0)),
    ("data", lambda x: KDE(x.expand(3), 1.0).pdf(0.0)),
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
    widths.array[0], widths.array[1] = leaves(2.0, 3.0)
    with pytest.raises(ValueError, match=r"bandwidth: .*gradient"):
        KDE(frame, widths)
    with torch.no_grad():
        np.testing.assert_allclose(KDE(frame, widths).H, np.diag([9, 4]))


def test_samples_of_no_weight(job):
    job[3][:2] = 0

    def plain(points, data, h, weights):
        kernels = (-((points[:, None] - data) / h).square().sum(-1) / 2).exp()
        return (kernels @ weights / weights.sum() / h.prod()).log()

    assert_all_close(gradients(logpdf, job), gradients(plain, job))


def test_weights_whose_sum_overflows(job):
    expected = gradients(plain_logpdf, job)
    job[3] *= 1e308
    *found, by_weights = gradients(logpdf, job)
    assert_all_close([*found, by_weights * 1e308], expected)


@pytest.mark.parametrize("distance", [1e3, 1e6, 1e10, 1e17])
def test_a_far_point_pulls_only_the_nearest_sample_that_has_weight(distance):
    h = 0.3
    found = gradients(logpdf, [[distance], [0.0, 1.0, -2.0], h, [1.0, 3.0, 0.0]])
    pull = (distance - 1) / h**2
    expected = [
        [-pull],
        [0, pull, 0],
        pull * (distance - 1) / h - 1 / h,
        [-1 / 4, 1 / 3 - 1 / 4, -1 / 4],
    ]
    assert_all_close(found, expected, rtol=1e-7)


@pytest.mark.parametrize("gap", [1e4, 1e7, 1e13])
def test_clusters_far_apart(gap, job):
    job[0][:2] += gap
    job[1][:4] += gap
    assert_all_close(
        gradients(lambda *given: logpdf(*given, rtol=1e-6), job),
        gradients(plain_logpdf, job),
        atol=1e-5,
    )


def test_the_bandwidths_gradient_in_a_larger_job_with_a_wide_spread(rng):
    points, data = (
        rng.standard_normal((n, 2)) + 1e6 * rng.integers(2, size=(n, 1)) for n in (900, 2000)
    )
    job = [points, data, [0.3, 0.3], np.ones(2000)]
    assert_all_close(gradients(logpdf, job), gradients(plain_logpdf, job), rtol=1e-6, atol=1e-5)


def test_integer_clock_readings_keep_every_digit():
    ticks = torch.tensor([0, 3, 4])
    start = 1_700_000_000_000_000_123
    found = gradients(lambda h: logpdf(start + ticks + 1, start + ticks, h), [2.0])
    assert_all_close(found, gradients(lambda h: logpdf(ticks + 1.0, ticks.double(), h), [2.0]))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_point_that_is_not_finite_counts_only_if_the_loss_uses_it(bad, job):
    job[0][0, 0] = bad
    by_points, *by_others = gradients(logpdf, job, lambda logs: logs[1:].sum())
    assert not by_points[0].any()
    assert_all_close([by_points[1:], *by_others], gradients(plain_logpdf, [job[0][1:], *job[1:]]))
    assert all(gradient.isnan().any() for gradient in gradients(logpdf, job))


def test_a_loss_that_is_nan_shows_in_every_gradient(job):
    assert all(
        gradient.isnan().all()
        for gradient in gradients(logpdf, job, lambda logs: logs.sum() * np.nan)
    )


def test_an_unsymmetric_matrix_acts_as_its_symmetric_part(job):
    def plain(points, data, matrix, weights):
        laws = torch.distributions.MultivariateNormal(data, (matrix + matrix.T) / 2)
        return (laws.log_prob(points[:, None]) + (weights / weights.sum()).log()).logsumexp(1)

    job[2] = [[0.5, 0.3], [-0.1, 0.4]]
    assert_all_close(gradients(logpdf, job), gradients(plain, job))
    job[0][0] = 1e6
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
    data = pd.DataFrame(job[1], columns=["a", "b"])
    points = pd.DataFrame(job[0], columns=["a", "b"])[["b", "a"]]
    found = logpdf(points, data, pd.Series({"b": 0.8, "a": 0.5}), pd.Series(job[3])[::-1])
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

    plain, compiled = leaves(*job), leaves(*job)
    for found, expected in zip(
        torch.compile(step, backend="eager")(*compiled), step(*plain), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert_all_close(
        [tensor.grad for tensor in compiled], [tensor.grad for tensor in plain], rtol=1e-6
    )


def test_a_device_with_no_float64_gets_float32_values_and_no_coordinates(monkeypatch):
    metal = SimpleNamespace(type="mps")
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: (tensor.dtype, device))
    assert frameworks.to_torch(metal, np.ones(2)) == (torch.float32, metal)
    assert frameworks.to_torch(metal, np.array([1.7e9 + 1]), coordinates=True).item() == 1.7e9 + 1


def test_jax_tracers_are_refused():
    jax = pytest.importorskip("jax")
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
    jax = pytest.importorskip("jax")
    seconds = 1_700_000_000 + np.array([0, 7, 9, 60], np.int32)

    def coordinates(kde):
        return kde.grid(64)[0][0], kde.sample(5, 0), kde.modes(), kde.ppf(0.3)

    kde = KDE(jax.numpy.asarray(seconds), 3.0)
    for found, expected in zip(coordinates(kde), coordinates(KDE(seconds, 3.0)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)
    assert isinstance(kde.grid(64)[1], jax.Array)


SHARDED = """
import jax, numpy as np, fastkde
jax.config.update("jax_num_cpu_devices", 2)
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "rows"), jax.sharding.PartitionSpec("rows"))
data = np.arange(8, dtype=np.float32)
sharded = jax.device_put(data, sharding)
found = fastkde.KDE(sharded, 1.0, weights=sharded).pdf(sharded)
np.testing.assert_allclose(found * sharded, fastkde.KDE(data, 1.0, weights=data).pdf(data) * data, rtol=1e-6)
"""


def test_a_sharded_jax_array():
    pytest.importorskip("jax")
    subprocess.run([sys.executable, "-c", SHARDED], check=True)  # JAX fixes its devices once
