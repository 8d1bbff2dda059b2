"""What a compiled backend must do. Backends hold inner loops only."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from fastkde._backends.lattice_loops import LatticeLoops
from fastkde._backends.pair_loops import PairLoops
from fastkde._backends.screen_loops import ScreenLoops
from fastkde._backends.tree_loops import TreeLoops
from fastkde._backends.wall_loops import WallLoops
from fastkde._util.arrays import Namespace

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Speeds:
    """Seconds per unit of work. They never depend on the thread count, so that plans do not."""

    call: float  # one task, however small
    operation: dict[int, float]  # one arithmetic operation on one pair, by the dtype's size
    element: float  # one pass of array code over one number
    sort: float  # one round of spatial ordering, per sample or point
    node: float  # testing one box against one point
    stencil: tuple[float, float, float]  # spreading a sample or reading a point, for d = 1, 2, 3
    tap: float  # one tap of a filter at one node
    task: float  # how long a task should last, so that Ctrl-C is felt


class Backend(PairLoops, LatticeLoops, ScreenLoops, TreeLoops, WallLoops, Protocol):
    """One device's loops, and what the planner needs to know of it."""

    name: str
    xp: Namespace
    speeds: Speeds
    block_bytes: int  # how much array code should take on at a time

    @property
    def workers(self) -> int:
        """How many tasks run at once."""

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """The results in order, with only a few tasks in flight."""

    def free_bytes(self) -> float:
        """How much memory a job may take."""
