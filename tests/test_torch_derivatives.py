"""Every route to a derivative in PyTorch either agrees with plain PyTorch or raises."""

import itertools

import pytest
from torch_helpers import Job, assert_all_close, drawn_job, plain_logpdf

from fastkde import KDE

torch = pytest.importorskip("torch")
logpdf = pytest.importorskip("fastkde.torch").logpdf
forward_ad = torch.autograd.forward_ad
functional = torch.autograd.functional
# PyTorch's forward mode uses parts of itself that it has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")


@pytest.fixture(params=[*Job._fields, "KDE.logpdf"])
def of_one_argument(request, rng):
    """Our log-densities and plain PyTorch's as functions of one argument, and a value for it."""
    job = drawn_job(rng)
    is_method = request.param == "KDE.logpdf"
    field = "points" if is_method else request.param
    tensors = Job._make(map(torch.tensor, job))

    def holding_the_others(function):
        return lambda value: function(*tensors._replace(**{field: value}))

    if is_method:
        ours = KDE(job.data, job.h, weights=job.weights, rtol=0).logpdf
    else:
        ours = holding_the_others(logpdf)
    return ours, holding_the_others(plain_logpdf), getattr(tensors, field).clone()


def test_first_derivatives_by_every_reverse_route(of_one_argument):
    ours, plain, value = of_one_argument
    expected = functional.jacobian(plain, value)
    assert_all_close([functional.jacobian(ours, value)], [expected])
    assert_all_close([torch.func.jacrev(ours)(value)], [expected])
    assert_all_close([torch.func.grad(lambda x: ours(x).sum())(value)], [expected.sum(0)])
    value.requires_grad_()
    assert_all_close(
        torch.autograd.grad(ours(value).sum(), value, create_graph=True), [expected.sum(0)]
    )


def test_second_derivatives_by_every_route(of_one_argument):
    ours, plain, value = of_one_argument

    def routes(function):
        def total(x):
            return function(x).sin().sum()

        def penalty(x):
            x = x.clone().requires_grad_()
            (slope,) = torch.autograd.grad(total(x.tanh() + 1), x, create_graph=True)
            return torch.autograd.grad(slope.square().sum(), x)[0]

        return [
            functional.hessian(total, value),
            functional.hvp(total, value, value)[1],
            functional.vhp(total, value, value)[1],
            penalty(value),
            torch.func.hessian(total)(value),
            torch.func.jacrev(torch.func.jacrev(function))(value),
            torch.func.jacrev(torch.func.jacfwd(total))(value),
        ]

    assert_all_close(routes(ours), routes(plain))


def test_other_derivatives_are_refused(of_one_argument):
    ours, _, value = of_one_argument
    forward = torch.func.jacfwd
    reverse = torch.func.jacrev
    with pytest.raises(NotImplementedError, match="inner one in reverse"):
        forward(forward(ours))(value)
    for first, second, third in itertools.product([forward, reverse], repeat=3):
        with pytest.raises(NotImplementedError, match=r"no third|inner one in reverse"):
            third(second(first(lambda x: ours(x).sum())))(value)

    derivative = ours(value.requires_grad_())
    for _ in range(2):
        (derivative,) = torch.autograd.grad(derivative.sum(), value, create_graph=True)
    with pytest.raises(NotImplementedError, match="no third"):
        torch.autograd.grad(derivative.sum(), value, allow_unused=True)


@pytest.mark.parametrize("recording", [True, False])
def test_forward_mode(of_one_argument, recording):
    ours, plain, value = of_one_argument
    step = value.cos()
    _, expected = torch.func.jvp(plain, (value,), (step,))
    with torch.set_grad_enabled(recording):
        with forward_ad.dual_level():
            by_duals = forward_ad.unpack_dual(ours(forward_ad.make_dual(value, step))).tangent
        _, by_transform = torch.func.jvp(ours, (value,), (step,))
    _, by_two_backward_passes = functional.jvp(ours, value, step)
    assert_all_close([by_duals, by_transform, by_two_backward_passes], [expected] * 3)


def test_tangents_of_tangents_are_not_dropped(of_one_argument):
    ours, plain, value = of_one_argument

    def through_tangents(function):
        def rate(step):
            return torch.func.jvp(function, (value,), (step,))[1]

        def gradient_rate(step):
            gradient = torch.func.grad(lambda x: function(x).sin().sum())
            return torch.func.jvp(gradient, (value,), (step,))[1]

        return [torch.func.jacfwd(each)(value) for each in (rate, gradient_rate)]

    assert_all_close(through_tangents(ours), through_tangents(plain))
