"""The one place that compiles and launches. A raw kernel checks nothing, so this does."""

import functools
from typing import Any

import cupy
import numpy as np

from fastkde._backends.gpu.programs import OPTIONS, Parameter, Program
from fastkde._tuning.backends import THREADS


def launch(program: Program, name: str, grid: tuple[int, ...], /, **arguments: Any) -> None:
    """Runs a kernel on the current device's current stream.

    Arguments go by the names in its declaration. Numbers are converted to the declared types, and
    None is a null pointer, for an array that this variant never reads.
    """
    kernel, parameters = _compiled(program, name)
    if arguments.keys() != parameters.keys():
        missing = sorted(parameters.keys() - arguments.keys())
        unknown = sorted(arguments.keys() - parameters.keys())
        raise TypeError(f"{name}: missing arguments {missing}, unknown arguments {unknown}")
    values = [_checked(name, parameter, arguments[key]) for key, parameter in parameters.items()]
    kernel(grid, (THREADS,), tuple(values))


@functools.cache
def _compiled(program: Program, name: str) -> tuple[Any, dict[str, Parameter]]:
    """The kernel, which CuPy compiles once per device, and its parameters in order."""
    parameters = {parameter.name: parameter for parameter in program.parameters(name)}
    return cupy.RawKernel(program.source, name, options=OPTIONS), parameters


def _checked(kernel: str, parameter: Parameter, argument: Any) -> Any:
    if not parameter.is_pointer:
        return parameter.dtype.type(argument)
    if argument is None:
        return np.uintp(0)
    is_on_device = isinstance(argument, cupy.ndarray)
    if not (is_on_device and argument.dtype == parameter.dtype and argument.flags.c_contiguous):
        raise TypeError(
            f"{kernel}: {parameter.name} must be a contiguous device array of {parameter.dtype}"
        )
    return argument
