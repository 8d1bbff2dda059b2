"""Colours that set a picture apart from those already on its axes."""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.contour import ContourSet

from fastkde._util.arrays import Array

OVERLAY_ALPHA = 0.5  # what lies beneath shows through

_FAMILIES = ("Blues", "Oranges", "Greens", "Purples", "Reds", "Greys")
_DOT_MAPS = ("cool", "autumn", "copper", "winter", "spring", "gray")
_PALEST_FILL = 0.3
_PALEST_LINE = 0.5
_DARKEST = 0.9
_LINE_SHADE = 0.85


def contour_sets(ax: Any) -> list[Any]:
    return [artist for artist in ax.collections if isinstance(artist, ContourSet)]


def fresh_family(panels: Iterable[Any]) -> Any:
    """The colour map whose shades the panels' contours and lines use least."""
    used: list[Any] = []
    for panel in panels:
        used.extend(line.get_color() for line in panel.lines)
        used.extend(drawn.to_rgba(drawn.cvalues)[-1] for drawn in contour_sets(panel))
    families = [plt.get_cmap(name) for name in _FAMILIES]
    shades = np.array([_shades(family, count=8, filled=False) for family in families])
    uses = np.zeros(len(families))
    for colour in to_rgba_array(used):
        distances = np.linalg.norm((shades - colour)[..., :3], axis=-1)
        uses[distances.min(axis=1).argmin()] += 1
    return families[uses.argmin()]


def contour_colours(
    family: Any, probabilities: Array, filled: bool, style: dict[str, Any]
) -> dict[str, Any]:
    """The style, with shades of the family if it names no colours."""
    if "cmap" in style or "colors" in style:
        return style
    return {"colors": _shades(family, len(np.unique(probabilities)), filled)} | style


def line_colour(family: Any, style: dict[str, Any]) -> Any:
    """A dark colour that matches contours of this style."""
    if style.get("colors") is not None:
        return tuple(to_rgba_array(style["colors"])[-1])
    return plt.get_cmap(style.get("cmap", family))(_LINE_SHADE)


def dot_colours(ax: Any) -> dict[str, Any]:
    """Keywords for `Axes.scatter`: none for the first dots that are coloured by value."""
    mapped = [artist for artist in ax.collections if artist.get_array() is not None]
    used = [artist.get_cmap().name for artist in mapped if not isinstance(artist, ContourSet)]
    if not used:
        return {}
    return {"cmap": min(_DOT_MAPS, key=used.count), "alpha": OVERLAY_ALPHA}


def _shades(family: Any, count: int, filled: bool) -> Array:
    """From pale to dark. A single shade is a dark one."""
    palest = _PALEST_FILL if filled else _PALEST_LINE
    return family(np.linspace(_DARKEST, palest, count)[::-1])
