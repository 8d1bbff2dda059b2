"""The contours of a mesh, as paths in the data's coordinates."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from fastkde._util.arrays import Array
from fastkde.plot._mesh import Mesh
from fastkde.plot._views import View

_LONGEST_SEGMENT = 1 / 256  # of the view
_MOST_HALVINGS = 64


def outlines(mesh: Mesh, levels: Array, view: View, *, filled: bool, extend: str) -> list[Path]:
    """The paths of a contour set with these levels. `extend` is as for `Axes.contour`."""
    indices, density, triangles = mesh.triangulation_above(levels[0])
    if not len(triangles):
        return []

    # Traced between whole numbers, where rounding cannot turn a thin triangle over.
    scratch = Figure().subplots()
    trace = scratch.tricontourf if filled else scratch.tricontour
    i, j = indices.T
    traced = trace(i, j, triangles, density, levels=levels, extend=extend)

    paths = [Path(mesh.lines.points(path.vertices), path.codes) for path in traced.get_paths()]
    if mesh.lines.shear.is_slanted:  # such lines cross the box's sides
        paths = [_clipped(path, view.outer_box) for path in paths]
    return [_subdivided(path, view) for path in paths]


def _clipped(path: Path, box: Array) -> Path:
    if not len(path):
        return path
    clipped = path.clip_to_bbox(Bbox(box.T))
    if not len(clipped):
        return clipped
    codes = np.array(clipped.codes)
    ends_a_ring = np.append(codes[1:] == Path.MOVETO, True)
    codes[ends_a_ring] = Path.CLOSEPOLY
    return Path(clipped.vertices, codes)


def _subdivided(path: Path, view: View) -> Path:
    """With long segments halved, as a line that is straight in the data bends on most scales."""
    if not len(path):
        return path
    vertices = np.asarray(path.vertices)
    codes = np.asarray(path.codes)
    for axis, axis_scale in enumerate(view.axis_scales):
        if axis_scale.is_linear:
            continue
        longest = _LONGEST_SEGMENT * np.ptp(axis_scale.positions(view.box[axis]))
        for _ in range(_MOST_HALVINGS):
            lengths = np.abs(np.diff(axis_scale.positions(vertices[:, axis])))
            is_segment = codes[1:] != Path.MOVETO
            ends = 1 + np.flatnonzero(is_segment & (lengths > longest))
            if not len(ends):
                break
            middles = (vertices[ends - 1] + vertices[ends]) / 2
            vertices = np.insert(vertices, ends, middles, axis=0)
            codes = np.insert(codes, ends, Path.LINETO)
    return Path(vertices, codes)
