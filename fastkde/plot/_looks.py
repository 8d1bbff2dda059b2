"""A colour and a pattern of dashes for each of several groups, so that no two are alike."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.typing import ColorType

from fastkde._util.arrays import Array
from fastkde.plot._colours import Style, colours_on

# Thin lines show only so many colours apart, so each further set of that many is dashed anew.
_GROUPS_PER_PATTERN = 10
_PATTERNS = ("solid", "dashed", "dashdot", "dotted")

_COLOUR_KEYWORDS = ("color", "colors", "c", "cmap")
_COLOUR_MAP_ENDS = (0.05, 0.95)  # beyond these, many are nearly white or black

# Distances and lightnesses are in Oklab, where the eye just notices about 0.02.
_ALIKE = 0.08
_LIGHTNESSES = (0.35, 0.82)  # of lines that show on white, and are not taken for black
_STEPS_PER_CHANNEL = 12  # among the colours to choose from

_SCREEN_GAMMA = 2.2
_RGB_TO_CONES = np.array(
    [[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]]
)
_CONES_TO_OKLAB = np.array(
    [[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]
)


class Look(NamedTuple):
    colour: ColorType
    pattern: str

    @property
    def line_style(self) -> Style:
        return {"color": self.colour, "linestyle": self.pattern}


def looks_for(
    labels: list[Hashable], panels: Iterable[Axes], style: Style
) -> tuple[list[Look], Style]:
    """One for each label, and the style without its keywords for colours."""
    if "label" in style:
        raise ValueError("label: would give every group the same one. Pass labels.")
    named = [keyword for keyword in _COLOUR_KEYWORDS if style.get(keyword) is not None]
    if len(named) > 1:
        raise ValueError(f"{', '.join(named)}: each sets the groups' colours. Keep one of them.")
    if not named:
        colours = unused_colours(len(labels), panels)
    elif named == ["cmap"]:
        colour_map = mpl.colormaps.get_cmap(style["cmap"])
        colours = colour_map(np.linspace(*_COLOUR_MAP_ENDS, len(labels)))
    else:
        colours = _given_colours(style[named[0]], labels, named[0])

    looks = []
    for position, colour in enumerate(colours.tolist()):
        pattern = _PATTERNS[position // _GROUPS_PER_PATTERN % len(_PATTERNS)]
        looks.append(Look(tuple(colour), pattern))
    rest = {keyword: value for keyword, value in style.items() if keyword not in _COLOUR_KEYWORDS}
    return looks, rest


def unused_colours(count: int, panels: Iterable[Axes]) -> Array:
    """(count, 4): those of matplotlib's cycle that the panels lack, then the most unlike any."""
    used = colours_on(panels)
    cycle = to_rgba_array(mpl.rcParams["axes.prop_cycle"].by_key().get("color", []))
    chosen = list(cycle[_distances_from(used, cycle) > _ALIKE][:count])
    if len(chosen) == count:
        return np.array(chosen)

    candidates = _legible_colours()
    distances = _distances_from(np.array([*used, *chosen]), candidates)
    while len(chosen) < count:
        farthest = candidates[distances.argmax()]
        chosen.append(farthest)
        distances = np.minimum(distances, _distances_from(farthest[np.newaxis], candidates))
    return np.array(chosen)


def _given_colours(given: Any, labels: list[Hashable], keyword: str) -> Array:
    """From one for all, a list, or a mapping from the labels."""
    if isinstance(given, Mapping):
        missing = [str(label) for label in labels if label not in given]
        if missing:
            raise ValueError(f"{keyword}: has no colour for the groups {missing}.")
        given = [given[label] for label in labels]
    colours = to_rgba_array(given)
    if len(colours) == 1:
        return colours.repeat(len(labels), axis=0)
    if len(colours) < len(labels):
        raise ValueError(
            f"{keyword}: expected a colour for each of the {len(labels)} groups; "
            f"got {len(colours)}."
        )
    return colours[: len(labels)]


def _legible_colours() -> Array:
    steps = np.linspace(0, 1, _STEPS_PER_CHANNEL)
    colours = to_rgba_array(np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(-1, 3))
    lightness = _in_oklab(colours)[:, 0]
    darkest, lightest = _LIGHTNESSES
    return colours[(lightness > darkest) & (lightness < lightest)]


def _distances_from(others: Array, colours: Array) -> Array:
    """From each colour to the nearest of the others, as the eye judges it."""
    differences = _in_oklab(colours)[:, np.newaxis] - _in_oklab(others)
    return np.linalg.norm(differences, axis=-1).min(axis=1, initial=np.inf)


def _in_oklab(colours: Array) -> Array:
    """Ottosson's lightness, red against green, and yellow against blue."""
    if not len(colours):
        return np.empty((0, 3))
    light = colours[:, :3] ** _SCREEN_GAMMA
    return np.cbrt(light @ _RGB_TO_CONES.T) @ _CONES_TO_OKLAB.T
