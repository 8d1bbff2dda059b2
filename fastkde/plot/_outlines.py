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


def outlines(mesh: Mesh, levels: Array, filled: bool, extend: str, view: View) -> list[Path]:
    """The paths of a contour set with these levels."""
    indices, density, triangles = mesh.triangles_above(levels[0])
    if not len(triangles):
        return []
    # Traced between whole numbers, where rounding cannot turn a thin triangle over.
    scratch = Figure().subplots()
    trace = scratch.tricontourf if filled else scratch.tricontour
    traced = trace(indices[:, 0], indices[:, 1], triangles, density, levels=levels, extend=extend)
    paths = [Path(mesh.lattice.points(path.vertices), path.codes) for path in traced.get_paths()]
    if mesh.lattice.shear.slope != 0:  # slanted lines cross the box's sides
        paths = [_clipped(path, view.outer_box) if len(path) else path for path in paths]
    return [_bent(path, view) for path in paths]


def _clipped(path: Path, box: Array) -> Path:
    clipped = path.clip_to_bbox(Bbox(box.T))
    if not len(clipped):
        return clipped
    codes = np.array(clipped.codes)
    ends_a_ring = np.append(codes[1:] == Path.MOVETO, True)
    codes[ends_a_ring] = Path.CLOSEPOLY
    return Path(clipped.vertices, codes)


def _bent(path: Path, view: View) -> Path:
    """With its long segments halved, as a line that is straight in the data is curved on most scales."""
    vertices: Array = path.vertices
    codes: Array = path.codes
    for axis, scale in enumerate(view.scales):
        if scale.linear or not len(path):
            continue
        longest = _LONGEST_SEGMENT * np.ptp(scale.positions(view.box[axis]))
        for _ in range(_MOST_HALVINGS):
            lengths = np.abs(np.diff(scale.positions(vertices[:, axis])))
            ends = 1 + np.flatnonzero((lengths > longest) & (codes[1:] != Path.MOVETO))
            if not len(ends):
                break
            vertices = np.insert(vertices, ends, (vertices[ends - 1] + vertices[ends]) / 2, axis=0)
            codes = np.insert(codes, ends, Path.LINETO)
    return Path(vertices, codes)
