"""One device, like an H100 with few multiprocessors. Its work is done when a call returns."""

import os
import shutil
import sys
from typing import ClassVar

_MEMORY_BYTES = 2 * 2**30
_MULTIPROCESSORS = int(os.environ.get("CUDA_ON_CPU_MULTIPROCESSORS", 4))


class CUDARuntimeError(RuntimeError):
    pass


class _Idle:
    """A device, a stream or an event, none of which ever has anything to wait for."""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def synchronize(self):
        pass


class Device(_Idle):
    id = 0
    compute_capability = "90"
    mem_info = (_MEMORY_BYTES, _MEMORY_BYTES)  # free, and in all
    attributes: ClassVar = {"MultiProcessorCount": _MULTIPROCESSORS}

    def __init__(self, device=None):
        if device is not None and int(device) != self.id:
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device)

    def __hash__(self):
        return self.id


class Event(_Idle):
    pass


class Stream(_Idle):
    ptr = 0

    def __init__(self, null=False, non_blocking=False, ptds=False):
        pass

    @classmethod
    def from_external(cls, obj):
        version, handle = obj.__cuda_stream__()
        if version != 0:
            raise TypeError(f"version {version} of the stream protocol is not known")
        stream = cls()
        stream.ptr = handle
        return stream

    def record(self, event=None):
        return event or Event()

    def wait_event(self, event):
        if not isinstance(event, Event):
            raise TypeError(f"an event is needed, not {type(event)}")


def get_current_stream():
    return Stream()


class MemoryPool:
    """It holds nothing, and has no limit."""

    def free_bytes(self):
        return 0

    def used_bytes(self):
        return 0

    def get_limit(self):
        return 0

    def free_all_blocks(self):
        pass


class _Runtime:
    def getDeviceCount(self):
        if sys.platform != "linux" or shutil.which("g++") is None:
            raise CUDARuntimeError("the CPU stand-in needs Linux and g++")
        return 1

    def getDeviceProperties(self, device):
        return {"name": b"CPU stand-in (not a GPU)"}


runtime = _Runtime()
