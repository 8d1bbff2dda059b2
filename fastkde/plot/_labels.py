"""Which variable goes along which axis, and labels that stay true as pictures are added.

A picture's artist carries the names of its variables. So the record is not lost when the user
rewrites a label, and it goes when the artist is removed or the axes are cleared.
"""

from matplotlib.artist import Artist
from matplotlib.axis import Axis

from fastkde._api.kde import KDE

# Attributes that are set on matplotlib's objects.
_NAME_ALONG = {"x": "fastkde_x_name", "y": "fastkde_y_name"}  # on a picture's artist
_OWN_TEXT = "fastkde_text"  # on a label, to tell whether the user has changed it


def variable_order(kde: KDE, slots: list[list[Axis]]) -> list[int]:
    """Which of the estimate's variables goes in each slot: the axes that must all show the same.

    A named variable goes where its name is already shown, or is the user's label. The others fill
    the remaining slots in their own order.

    Raises:
        ValueError: If the variables have names, and a slot already shows only others.
    """
    unplaced = list(range(kde.d))
    if kde.names is None:
        return unplaced
    names = [str(name) for name in kde.names]

    placed: dict[int, int] = {}
    for slot, axes in enumerate(slots):
        shown = [name for axis in axes for name in _names_along(axis)]
        wanted = shown or [_users_label(axis) for axis in axes]
        matches = [variable for name in wanted for variable in unplaced if names[variable] == name]
        if matches:
            placed[slot] = matches[0]
            unplaced.remove(matches[0])
        elif shown:
            raise ValueError(
                f"ax: already shows the column {shown[0]!r}, and this picture's are {names}. "
                "Use other axes or, to overlay them, give the columns the same names."
            )
    empty_slots = [slot for slot in range(len(slots)) if slot not in placed]
    placed.update(zip(empty_slots, unplaced, strict=True))
    return [placed[slot] for slot in range(len(slots))]


def record_variables(artist: Artist, kde: KDE, **variables: int) -> None:
    """Note which of the estimate's variables the artist shows along `x`, and along `y` if any."""
    if kde.names is None:
        return
    for direction, variable in variables.items():
        setattr(artist, _NAME_ALONG[direction], str(kde.names[variable]))


def label(axis: Axis, stand_in: str) -> None:
    """With every name that is shown along the axis, unless the user has labelled it.

    `stand_in` is for an axis that has neither a name nor a label.
    """
    if _users_label(axis):
        return
    text = ", ".join(_names_along(axis)) or axis.get_label_text() or stand_in
    axis.set_label_text(text, parse_math=False)
    setattr(axis.label, _OWN_TEXT, text)


def made_up_name(variable: int) -> str:
    return f"x{variable}"


def _users_label(axis: Axis) -> str:
    """Empty if there is none."""
    text = axis.get_label_text()
    return "" if text == getattr(axis.label, _OWN_TEXT, None) else text


def _names_along(axis: Axis) -> list[str]:
    """Those that pictures show along an axis, each once and the earliest first."""
    ax = axis.axes
    artists = ax.get_children()
    direction = "x" if axis is ax.xaxis else "y"
    if direction == "x":
        # A corner plot may have put its curve on an inset.
        for inset in ax.child_axes:
            if ax.get_shared_x_axes().joined(ax, inset):
                artists.extend(inset.lines)
    attribute = _NAME_ALONG[direction]
    names = [getattr(artist, attribute) for artist in artists if hasattr(artist, attribute)]
    return list(dict.fromkeys(names))
