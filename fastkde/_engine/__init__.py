"""Chooses a device and a method for each job. The layers above need only these names."""

from fastkde._backends.cpu.task_times import timing_tasks
from fastkde._engine.batches import BatchEngine, across_cores, pair_operations
from fastkde._engine.devices import warn_of_fallback
from fastkde._engine.engine import Engine, Explanation
from fastkde._engine.passes import ON_THIS_THREAD, Passes
from fastkde._engine.pinning import CannotRun, pinned
from fastkde._engine.refusals import check_array_code
from fastkde._engine.series import Purpose, on_behalf_of, repeated
from fastkde._engine.shortcut import Shortcut
from fastkde._methods.boxes.terms import kernel_cdf
from fastkde._methods.image_products import has_image_products, image_products
from fastkde._methods.resampling import PADDING, Nodes, Resampler, resampled
from fastkde._methods.trace import Step, tracing

__all__ = [
    "ON_THIS_THREAD",
    "PADDING",
    "BatchEngine",
    "CannotRun",
    "Engine",
    "Explanation",
    "Nodes",
    "Passes",
    "Purpose",
    "Resampler",
    "Shortcut",
    "Step",
    "across_cores",
    "check_array_code",
    "has_image_products",
    "image_products",
    "kernel_cdf",
    "on_behalf_of",
    "pair_operations",
    "pinned",
    "repeated",
    "resampled",
    "timing_tasks",
    "tracing",
    "warn_of_fallback",
]
