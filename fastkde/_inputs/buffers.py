"""The buffers that a compiled JAX computation lends to a callback, as NumPy or CuPy arrays."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastkde._inputs.frameworks import DLPACK_CUDA, require_cupy
from fastkde._util.arrays import Array

_STREAM_PROTOCOL_VERSION = 0


@dataclass(frozen=True)
class _Stream:
    """The computation's stream, in the form in which CuPy takes another library's."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return _STREAM_PROTOCOL_VERSION, self.handle


@contextlib.contextmanager
def borrowed(context: Any, buffers: Sequence[Any]) -> Iterator[list[Array]]:
    """Arrays on the buffers' own memory, which must not outlive the block.

    A buffer orders no streams when it is exported. So on a GPU the block runs on the computation's
    own stream, after the work that fills the inputs and before any that reads the results.
    """
    kind, number = buffers[0].__dlpack_device__()
    if kind != DLPACK_CUDA:
        yield [np.asarray(buffer) for buffer in buffers]
        return
    cupy = require_cupy()
    with cupy.cuda.Device(number), cupy.cuda.Stream.from_external(_Stream(context.stream)):
        yield [cupy.asarray(buffer) for buffer in buffers]
