"""Colours that set a picture apart from those already on its axes."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, to_rgba, to_rgba_array
from matplotlib.contour import ContourSet
from matplotlib.typing import ColorType

from fastkde._util.arrays import Array

Style: TypeAlias = dict[str, Any]  # keywords for one of matplotlib's functions

OVERLAY_ALPHA = 0.5  # what lies beneath shows through

_PALETTES = ("Blues", "Oranges", "Greens", "Purples", "Reds", "Greys")  # each of one hue
_DOT_COLOUR_MAPS = ("cool", "autumn", "copper", "winter", "spring", "gray")
_SHADES_TO_COMPARE = 8  # of each palette, to tell which one a colour is from

# Places along a palette.
_PALEST_FILL = 0.3
_PALEST_OUTLINE = 0.5
_LINE_SHADE = 0.85
_DARKEST = 0.9


def contour_sets_on(ax: Axes) -> list[ContourSet]:
    return [artist for artist in ax.collections if isinstance(artist, ContourSet)]


def colours_on(panels: Iterable[Axes]) -> Array:
    """(k, 4): those of the panels' lines and contours."""
    used: list[ColorType] = []
    for panel in panels:
        used.extend(line.get_color() for line in panel.lines)
        used.extend(_innermost_colour(contour_set) for contour_set in contour_sets_on(panel))
    return np.array([to_rgba(colour) for colour in used])


def least_used_palette(panels: Iterable[Axes]) -> Colormap:
    """The one whose shades the panels' contours and lines come nearest to least often."""
    palettes = [plt.get_cmap(name) for name in _PALETTES]
    shades = np.array([_shades(palette, _SHADES_TO_COMPARE, filled=False) for palette in palettes])
    uses = np.zeros(len(palettes))
    for colour in colours_on(panels):
        rgb_differences = (shades - colour)[..., :3]
        distances = np.linalg.norm(rgb_differences, axis=-1).min(axis=1)
        uses[distances.argmin()] += 1
    return palettes[uses.argmin()]


def with_contour_colours(style: Style, palette: Colormap, probs: Array, *, filled: bool) -> Style:
    """The style, with shades of the palette if it names no colours."""
    if "cmap" in style or "colors" in style:
        return style
    count = len(np.unique(probs))
    return {"colors": _shades(palette, count, filled=filled)} | style


def matching_colour(style: Style, palette: Colormap) -> ColorType:
    """A dark colour for lines or dots that go with contours of this style."""
    if style.get("colors") is not None:
        return tuple(to_rgba_array(style["colors"])[-1])
    colour_map = plt.get_cmap(style.get("cmap", palette))
    return colour_map(_LINE_SHADE)


def dot_colours(ax: Axes) -> Style:
    """Keywords for `Axes.scatter`: none for the first dots that are coloured by value."""
    mapped = [artist for artist in ax.collections if artist.get_array() is not None]
    used = [artist.get_cmap().name for artist in mapped if not isinstance(artist, ContourSet)]
    if not used:
        return {}
    return {"cmap": min(_DOT_COLOUR_MAPS, key=used.count), "alpha": OVERLAY_ALPHA}


def _innermost_colour(contour_set: Any) -> ColorType:
    # Untyped, as matplotlib's stubs lack `cvalues`.
    return contour_set.to_rgba(contour_set.cvalues)[-1]


def _shades(palette: Colormap, count: int, *, filled: bool) -> Array:
    """From pale to dark. A single shade is a dark one."""
    palest = _PALEST_FILL if filled else _PALEST_OUTLINE
    return palette(np.linspace(_DARKEST, palest, count)[::-1])
