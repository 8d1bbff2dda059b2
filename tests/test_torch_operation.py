"""`fastkde.torch.logpdf` in batches and under the compiler, and a `KDE` that tracks gradients."""

import copy
import math

import numpy as np
import pytest

from fastkde import KDE, Kernel

torch = pytest.importorskip("torch")
logpdf = pytest.importorskip("fastkde.torch").logpdf
# PyTorch's forward mode and its compiler use parts of itself that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
slow = pytest.mark.slow
BANDWIDTHS = {"h": 0.7, "each axis": [0.5, 0.9], "H": [[0.5, 0.2], [0.2, 0.3]]}


def plain_logpdf(points, data, bandwidth, weights=None):
    """The oracle: every pair, in operations that PyTorch differentiates itself."""
    d = data.shape[-1]
    if bandwidth.ndim < 2:
        bandwidth = torch.diag(bandwidth.expand(d).square())
    if weights is None:
        weights = torch.ones(data.shape[-2], dtype=data.dtype)
    matrix = (bandwidth + bandwidth.mT) / 2
    offsets = points[..., None, :] - data[..., None, :, :]
    squares = (offsets @ torch.linalg.inv(matrix)[..., None, :, :] * offsets).sum(-1)
    log_shares = (weights / weights.sum(-1, keepdim=True)).log()[..., None, :]
    log_volumes = torch.linalg.cholesky(2 * math.pi * matrix).diagonal(0, -2, -1).log().sum(-1)
    return (log_shares - squares / 2).logsumexp(-1) - log_volumes[..., None]


def leaves(*values, dtype=torch.float64):
    return [torch.tensor(value, dtype=dtype, requires_grad=True) for value in values]


def two_orders(function, tensors):
    """The values, a loss's gradients, and the gradients of a penalty on those."""
    logs = function(*tensors)
    first = torch.autograd.grad(logs.sin().sum(), tensors, create_graph=True)
    second = torch.autograd.grad(sum(each.square().sum() for each in first), tensors)
    return logs, first, second


def assert_close(found, expected, tolerance=1e-9):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


@pytest.fixture(params=list(BANDWIDTHS))
def tensors(request, rng):
    points, data = np.split(rng.standard_normal((14, 2)), [5])
    return leaves(points, data, BANDWIDTHS[request.param], rng.uniform(0.2, 1, 9))


@pytest.mark.parametrize(
    ("of_points", "of_data", "of_matrices", "of_weights"),
    [
        ((3,), (3,), (), ()),
        ((), (3,), (), (3,)),
        ((3, 2), (), (), ()),
        ((4, 1), (3,), (3,), ()),
        ((2, 3, 4), (2, 1, 1), (4,), (2, 1, 4)),
        ((0,), (1,), (), ()),
        ((), (0,), (), ()),
    ],
)
def test_batch_axes_broadcast(of_points, of_data, of_matrices, of_weights, rng):
    tensors = leaves(
        rng.standard_normal((*of_points, 5, 2)),
        rng.standard_normal((*of_data, 7, 2)),
        rng.uniform(0.5, 2, (*of_matrices, 1, 1)) * BANDWIDTHS["H"],
        rng.uniform(0.2, 1, (*of_weights, 7)),
    )
    assert_close(two_orders(logpdf, tensors), two_orders(plain_logpdf, tensors))


def test_one_point_and_one_dimension(rng):
    data = rng.standard_normal((3, 7, 1))
    expected = torch.tensor(np.array([KDE(each, 0.5).logpdf([0.0, 1.0]) for each in data]))
    assert_close(logpdf([0.0, 1.0], data, 0.5), expected)
    assert_close(logpdf(1.0, data.tolist(), 0.5), expected[:, 1])
    assert_close(logpdf(1.0, data[0], 0.5), expected[0, 1])
    assert logpdf([0.0, 1.0], data.repeat(2, axis=2), 0.5).shape == (3,)
    assert logpdf([], data[0], 0.5).shape == (0,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": torch.zeros(4, 5, 2)}, r"batch axes do not broadcast: points \(4,\), data"),
        ({"points": torch.zeros(5, 3)}, r"points: shape \(5, 3\)"),
        ({"data": torch.zeros(3, 0, 2)}, "data: is empty"),
        ({"data": torch.tensor([0.0, 0, np.inf]).expand(7, 2, 3).movedim(2, 0)}, r"data: .*\[2\]"),
        ({"bandwidth": torch.ones(3)}, r"bandwidth: shape \(3,\)"),
        ({"bandwidth": -1.0}, "bandwidth: h must be positive"),
        ({"bandwidth": torch.stack([torch.eye(2), torch.ones(2, 2), torch.eye(2)])}, r"H .*\[1\]"),
        ({"weights": torch.ones(3)}, r"weights: expected shape \(..., 7\)"),
        ({"weights": torch.arange(3.0).expand(7, 3).T}, r"weights: all are zero.*\[0\]"),
        ({"weights": -torch.ones(7)}, "weights: row 0 is negative"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"points": torch.zeros(5, 2), "data": torch.zeros(3, 7, 2), "bandwidth": 1.0}
    with pytest.raises(ValueError, match=message):
        logpdf(**arguments | change)


@pytest.mark.parametrize("batched", [(0,), (1,), (2,), (3,), (0, 1, 2, 3)])
def test_vmap_over_any_argument(batched, tensors):
    axes = tuple(-1 if place in batched else None for place in range(4))
    given = [
        each if axis is None else torch.stack([each, 1.3 * each, 0.8 * each], axis)
        for each, axis in zip(tensors, axes, strict=True)
    ]

    def routes(function):
        gradients = torch.func.grad(lambda *own: function(*own).sin().sum(), (0, 1, 2, 3))
        return torch.vmap(gradients, axes)(*given), two_orders(torch.vmap(function, axes), given)

    assert_close(routes(logpdf), routes(plain_logpdf))


def test_hessians_under_nested_vmap(tensors):
    points, data, *others = tensors

    def hessians(function):
        at_one = torch.func.hessian(lambda x, samples: function(x[None], samples, *others)[0])
        return torch.vmap(torch.vmap(at_one, (0, None)), (None, 0))(
            points, torch.stack([data, -data])
        )

    assert_close(hessians(logpdf), hessians(plain_logpdf))


def test_the_operators_pass_opcheck(rng):
    given = leaves(rng.random((3, 5, 2)), rng.random((1, 7, 2)), [[[0.5]]], dtype=torch.float32)
    options = (0, None, "auto")
    torch.library.opcheck(torch.ops.fastkde.logpdf.default, (*given, None, True, *options))

    given = [each.detach() for each in given]
    logs, values = torch.ops.fastkde.logpdf(*given, None, True, *options)
    for by_logs, tangent in [(logs, None), (None, given[0]), (logs, given[0])]:
        tangents = (tangent, None, None, None)
        operands = (*given, None, values, by_logs, *tangents, [True, False, True, False])
        torch.library.opcheck(
            torch.ops.fastkde.logpdf_derivative.default,
            (*operands, *options),
            test_utils=["test_schema", "test_faketensor"],
        )


@pytest.mark.parametrize(
    ("compiler", "dynamic"),
    [("aot_eager", True), pytest.param("inductor", None, marks=slow)],
)
def test_a_whole_graph_compiles(compiler, dynamic, rng):
    def loss(points, data, h):
        fixed = logpdf(points, data, 0.5, rtol=1e-9) + logpdf(points, data, [0.5, 1.0])
        return (logpdf(2 * points, data, h) + fixed).sin().sum()

    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend=compiler, dynamic=dynamic)
    for m, n in [(5, 9), (6, 11)]:
        given = leaves(rng.standard_normal((m, 2)), rng.standard_normal((3, n, 2)), 0.7)
        found = compiled(*given)
        expected = loss(*given)
        assert_close(found, expected)
        assert_close(torch.autograd.grad(found, given), torch.autograd.grad(expected, given))


@slow
def test_transforms_inside_a_compiled_function(tensors):
    points, *others = (each.detach() for each in tensors)
    point = points[0].clone()

    def derivatives(function):
        def at_one(x):
            return function(x[None], *others)[0]

        _, rate = torch.func.jvp(at_one, (point,), (point.cos(),))
        return (
            rate,
            torch.vmap(torch.func.grad(at_one))(points),
            torch.func.hessian(at_one)(point),
        )

    torch.compiler.reset()
    compiled = torch.compile(derivatives, fullgraph=True, backend="aot_eager")
    assert_close(compiled(logpdf), derivatives(plain_logpdf))


@slow
@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_a_compiled_backward_pass_records_no_graph(compiler, rng):
    # It keeps no input as it came, so PyTorch alone would take the next derivative for zero.
    def loss(points):
        return logpdf(2 * points, data, 0.5).sum()

    data = torch.tensor(rng.standard_normal(9))
    (points,) = leaves(rng.standard_normal(4))
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend=compiler)
    with pytest.raises(NotImplementedError, match="create_graph"):
        torch.autograd.grad(compiled(points), points, create_graph=True)
    found = torch.autograd.grad(compiled(points), points, retain_graph=True)
    assert_close(found, torch.autograd.grad(loss(points), points))


@slow
def test_a_compiled_gradient_penalty_trains(tensors):
    def penalty(function, points, *others):
        slopes = torch.func.grad(lambda x: function(x, *others).sum())(points)
        return slopes.square().sum()

    torch.compiler.reset()
    compiled = torch.compile(penalty, fullgraph=True, backend="aot_eager")
    expected = torch.autograd.grad(penalty(plain_logpdf, *tensors), tensors)
    assert_close(torch.autograd.grad(compiled(logpdf, *tensors), tensors), expected)


@slow
def test_a_compiled_graph_keeps_its_tangents(rng):
    points, data = leaves(rng.standard_normal((4, 1)), rng.standard_normal((9, 1)))
    torch.compiler.reset()
    compiled = torch.compile(logpdf, fullgraph=True, backend="aot_eager")
    (slopes,) = torch.autograd.grad(compiled(points, data, 0.5).sum(), points)
    forward_ad = torch.autograd.forward_ad
    with torch.no_grad(), forward_ad.dual_level():
        dual = forward_ad.make_dual(points.detach(), torch.ones_like(points))
        assert_close(forward_ad.unpack_dual(compiled(dual, data, 0.5)).tangent, slopes[:, 0])


def test_the_older_vmap_serves_a_jacobian_but_records_no_graph(tensors):
    def jacobians(function, **options):
        return torch.autograd.functional.jacobian(function, tuple(tensors), **options)

    assert_close(jacobians(logpdf, vectorize=True), jacobians(plain_logpdf))
    with pytest.raises(NotImplementedError, match="vectorize"):
        jacobians(logpdf, vectorize=True, create_graph=True)
    with pytest.raises(NotImplementedError, match="vectorize"):
        jacobians(lambda points, data, *_: KDE(data, 0.5).logpdf(points), vectorize=True)


@slow
def test_an_exported_program_has_gradients(tensors):
    class Model(torch.nn.Module):
        def forward(self, *given):
            return logpdf(*given)

    exported = torch.export.export(Model(), tuple(tensors)).module()
    assert_close(two_orders(exported, tensors), two_orders(plain_logpdf, tensors))


def test_an_estimate_passes_gradients_to_its_arguments(tensors):
    counts = torch.arange(1, 10)

    def ours(points, data, bandwidth, weights):
        kde = KDE(data, bandwidth, weights=weights, counts=counts, adjust=2)
        return kde.logpdf(points) + kde.logpdf([0.0, 1.0]) + KDE(data, 0.4).logpdf(data).sum()

    def plain(points, data, bandwidth, weights):
        parameters = (data, bandwidth * (4 if bandwidth.ndim == 2 else 2), weights * counts)
        at_one = plain_logpdf(torch.tensor([[0.0, 1.0]]), *parameters)
        own = plain_logpdf(data, data, torch.tensor(0.4, dtype=torch.float64))
        return plain_logpdf(points, *parameters) + at_one + own.sum()

    assert_close(two_orders(ours, tensors), two_orders(plain, tensors))
    by_data = [torch.func.grad(lambda *x, f=f: f(*x).sum(), 1)(*tensors) for f in (ours, plain)]
    assert_close(*by_data)


def test_an_estimate_keeps_the_values_that_it_was_made_from():
    (h,) = leaves(0.5)
    kde = KDE([0.0], h)
    with torch.no_grad():
        h *= 2
        assert not kde.logpdf(torch.ones(1)).requires_grad
    for _ in range(2):
        kde.logpdf(np.ones(1)).sum().backward()
    assert h.grad == pytest.approx(12)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bandwidth": "scott"}, "the rule 'scott'"),
        ({"kernel": "biweight"}, "other than the Gaussian"),
        ({"kernel": Kernel("gaussian", vanishing_moments=3)}, "other than the Gaussian"),
        ({"bounds": (0, None)}, "bounds"),
        ({"log": 0}, "log axes"),
        ({"adaptive": True}, "adaptive"),
        ({"dropna": True, "weights": [1, np.nan, 1]}, "dropna"),
    ],
)
def test_options_that_would_cut_a_gradient_are_refused(options, cause):
    (data,) = leaves([1.0, 2.0, 4.0])
    with pytest.raises(ValueError, match=f"^data: tracks a gradient.*{cause}"):
        KDE(data, **{"bandwidth": 1.0} | options)


@pytest.mark.parametrize(
    "use",
    [
        lambda kde: kde.pdf(np.zeros(1)),
        lambda kde: kde.log_gradient(0.0),
        lambda kde: kde.mass(0, 1),
        lambda kde: kde.regress([1, 2, 3], 0.0),
        lambda kde: kde.marginal(0),
        lambda kde: kde.sample(1),
        lambda kde: kde.weights,
        KDE.logpdf_loo,
        KDE.entropy,
        KDE.grid,
        copy.copy,
    ],
)
def test_other_methods_refuse_to_cut_a_gradient(use):
    kde = KDE([1.0, 2.0, 4.0], *leaves(1.0), backend="numpy")
    with pytest.raises(ValueError, match=r"^bandwidth: .*only logpdf"):
        use(kde)
    with torch.no_grad():
        use(kde)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "triweight", "bandwidth": 2.0},
        {"bounds": [(0, 1), (0, 1)], "periodic": [1]},
        {"log": [0], "adaptive": True},
    ],
)
def test_second_derivatives_of_other_estimates(options, rng):
    kde = KDE(rng.random((9, 2)), **{"bandwidth": 0.3} | options, backend="numpy")
    points = leaves(rng.uniform(0.1, 0.9, (3, 2)))
    assert torch.autograd.gradgradcheck(kde.logpdf, points, check_fwd_over_rev=True)


def test_second_derivatives_that_other_estimates_lack():
    def curvature(x, **options):
        kde = KDE([0.0, 1.0], 1.0, backend="numpy", **options)
        return torch.func.hessian(kde.logpdf)(torch.tensor(x, dtype=torch.float64))

    assert curvature(100.0, bounds=(-1, None)) == pytest.approx(-1, rel=1e-6)
    with pytest.raises(ValueError, match=r"points: .*bounds"):
        curvature(1e6, bounds=(-1, None))
    with pytest.raises(ValueError, match=r"kernel: a second derivative .*epanechnikov"):
        curvature(0.5, kernel="epanechnikov")
