"""Tensors of derivatives under a linear change of coordinates, on the host or on a device."""

from fastkde._model.kernel_derivatives import symmetric_tensor
from fastkde._util.arrays import Array, namespace


def change_axes(tensor: Array, jacobian: Array, order: int) -> Array:
    """The chain rule: from derivatives with respect to u = J x to those with respect to x.

    The last `order` axes are converted, as in T'_ab = sum_ij T_ij J_ia J_jb for order 2. Any axes
    before them count separate tensors.
    """
    xp = namespace(tensor)
    first_axis = tensor.ndim - order
    for _ in range(order):
        # Each turn converts the first of the axes, and moves it to the end.
        tensor = xp.tensordot(tensor, jacobian, (first_axis, 0))
    return tensor


def unwhitened_tensor(partial_derivatives: Array, whitening: Array, order: int) -> Array:
    """The tensor along the data's axes, from the partial derivatives with respect to u = W x.

    Their last axis, laid out as `kernel_derivatives.partials`, becomes `order` axes of length d.
    """
    tensor = symmetric_tensor(partial_derivatives, len(whitening), order)
    return change_axes(tensor, whitening, order)
