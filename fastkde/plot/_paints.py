"""How each estimate's regions are coloured: shades of a palette, or tints of one colour."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.typing import ColorType

from fastkde._util.arrays import Array
from fastkde.plot._colours import (
    OVERLAY_ALPHA,
    Style,
    contour_sets_on,
    least_used_palette,
    matching_colour,
    with_contour_colours,
)
from fastkde.plot._groups import Groups
from fastkde.plot._labels import record_variables
from fastkde.plot._legends import name_group
from fastkde.plot._limits import Side, limits_untouched
from fastkde.plot._looks import Look, looks_for
from fastkde.plot._regions import Regions
from fastkde.plot._subjects import Subject

MOST_FILLED_GROUPS = 6  # more fills would mix to one grey

# From a group's outermost region to its innermost.
_FILL_STRENGTHS = (0.3, 0.8)  # of the colour, mixed with the background
_LINE_WIDTHS = (0.8, 1.8)

# Paler colours in their own right, so that where groups overlap the upper one keeps its hue.
_FILL_ALPHA = 0.7
_FILL_LAYERS = (1.0, 1.4)  # z-orders, from matplotlib's own for the widest group to the narrowest's

_OUTLINE_STYLE: Style = {"fill": False, "linewidth": 1.1, "joinstyle": "round", "zorder": 2}
_OUTLINE_KEYWORDS = {"linewidths": "linewidth", "linestyles": "linestyle"}


@dataclass(frozen=True, kw_only=True)
class Paint:
    """For one estimate."""

    filled: bool
    contour_style: Style
    line_style: Style  # for a line that goes with the regions
    outline_style: Style | None = None  # for outlines that lie above every group's fills

    @property
    def colour(self) -> ColorType:
        return self.line_style["color"]

    def add_regions(
        self, ax: Axes, subject: Subject, probs: Array, size: int, levels: Array | None = None
    ) -> tuple[ContourSet, list[Side]]:
        """Returns also the sides of their view."""
        view = subject.view_along([ax.xaxis, ax.yaxis], probs).without_strays()
        regions = Regions(
            estimate=subject.estimate,
            probs=probs,
            view=view,
            units=subject.units,
            filled=self.filled,
            levels=levels,
        )
        with limits_untouched(ax):
            contour_set = regions.add_to(ax, size, self.contour_style)
        record_variables(contour_set, subject.given, x=0, y=1)
        if self.outline_style is not None:
            outlines = Path.make_compound_path(*contour_set.get_paths())
            ax.add_artist(PathPatch(outlines, **self.outline_style))
        return contour_set, subject.sides_of(view)

    def add_legend_entry(self, ax: Axes, label: object) -> None:
        """An empty artist stands in for the regions, as a legend cannot list a contour set."""
        stand_in = Line2D([], [], **self.line_style)
        ax.add_artist(stand_in)
        name_group(stand_in, label, self.swatch)

    @property
    def swatch(self) -> Patch | None:
        """What shows filled regions in a legend."""
        if self.outline_style is None:
            return None
        return Patch(
            facecolor=(self.contour_style["colors"][-1], self.contour_style["alpha"]),
            edgecolor=self.colour,
            linestyle=self.outline_style["linestyle"],
        )


def paints_for(
    groups: Groups,
    panels: list[Axes],
    probs: Array,
    style: Style,
    *,
    filled: bool | None,
    alpha_alone: float | None = None,
) -> list[Paint]:
    """`alpha_alone` is for the fills of a lone estimate, on panels that have no other."""
    if filled is None:
        filled = len(groups) <= MOST_FILLED_GROUPS
    if groups.are_compared or "color" in style:
        looks, style = looks_for(groups.labels, panels, style)
        count = len(np.unique(probs))
        if filled:
            return [_filled_group(look, count, style, panels[0].get_facecolor()) for look in looks]
        return [_outlined_group(look, count, style) for look in looks]

    palette = least_used_palette(panels)
    contour_style = with_contour_colours(style, palette, probs, filled=filled)
    if filled:
        is_overlay = any(contour_sets_on(panel) for panel in panels)
        contour_style = {"alpha": OVERLAY_ALPHA if is_overlay else alpha_alone} | contour_style
    line_style = {"color": matching_colour(style, palette)}
    return [Paint(filled=filled, contour_style=contour_style, line_style=line_style)]


def put_narrowest_on_top(contour_sets: list[ContourSet]) -> None:
    """So that no group's fills are lost under a wider one's, unless the user has set an order."""
    lowest, highest = _FILL_LAYERS
    if len(contour_sets) == 1 or any(each.zorder != lowest for each in contour_sets):
        return
    widest_first = sorted(contour_sets, key=lambda each: min(each.levels))
    layers = np.linspace(lowest, highest, len(contour_sets))
    for contour_set, layer in zip(widest_first, layers, strict=True):
        contour_set.set_zorder(layer)


def _filled_group(look: Look, count: int, style: Style, background: ColorType) -> Paint:
    style = dict(style)
    outline_style = _OUTLINE_STYLE | look.line_style
    for plural, singular in _OUTLINE_KEYWORDS.items():
        if plural in style:
            outline_style[singular] = style.pop(plural)

    if "zorder" in style:
        outline_style["zorder"] = style["zorder"] + 1

    strengths = _inwards(_FILL_STRENGTHS, count)
    tints = np.outer(strengths, to_rgb(look.colour)) + np.outer(1 - strengths, to_rgb(background))
    return Paint(
        filled=True,
        contour_style={"colors": tints.clip(0, 1), "alpha": _FILL_ALPHA} | style,
        line_style=look.line_style,
        outline_style=outline_style,
    )


def _outlined_group(look: Look, count: int, style: Style) -> Paint:
    defaults = {
        "colors": [look.colour],
        "linestyles": look.pattern,
        "linewidths": _inwards(_LINE_WIDTHS, count),
    }
    return Paint(filled=False, contour_style=defaults | style, line_style=look.line_style)


def _inwards(ends: tuple[float, float], count: int) -> Array:
    """A value for each of so many nested regions. A single one is an innermost one."""
    outermost, innermost = ends
    return np.linspace(innermost, outermost, count)[::-1]
