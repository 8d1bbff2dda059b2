"""What the tests of `fastkde.plot` share."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path


def new_axes(count=1, **sharing):
    """One pair of axes or a square array of them, on a figure that pyplot does not hold open."""
    return Figure().subplots(count, count, **sharing)


def normal_frame(rng, n, columns):
    return pd.DataFrame(rng.standard_normal((n, len(columns))), columns=columns)


def labels_of(ax):
    return ax.get_xlabel(), ax.get_ylabel()


def texts_of(legend):
    return [text.get_text() for text in legend.get_texts()]


def tick_texts(axis):
    """Of the ticks in view."""
    lower, upper = sorted(axis.get_view_interval())
    ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=True)
    return [text.get_text() for place, text in ticks if lower <= place <= upper]


def assert_shows_density(line, kde):
    x, y = line.get_data()
    np.testing.assert_allclose(y, kde.pdf(x), rtol=1e-5, atol=1e-8)


def share_inside(paths, points):
    """By the even-odd rule, so that holes and the bands of filled contours count rightly."""
    crossings = np.zeros(len(points), int)
    for path in paths:
        starts = np.flatnonzero(path.codes == Path.MOVETO)
        for ring in np.split(path.vertices, starts[1:]):
            near = ((points >= ring.min(axis=0)) & (points <= ring.max(axis=0))).all(axis=1)
            crossings[near] += Path(ring).contains_points(points[near])
    return np.mean(crossings % 2)


def assert_holds_shares(contour_set, kde, probs, placed=np.asarray):
    """`placed` takes draws to where the picture would show them."""
    draws = placed(kde.sample(4000, 1))
    paths = contour_set.get_paths()
    for number, share in enumerate(sorted(probs, reverse=True)):
        outline = paths[number:] if contour_set.filled else [paths[number]]
        assert share_inside(outline, draws) == pytest.approx(share, abs=0.03)


def assert_spans(limits, lower, upper):
    assert min(limits) <= lower
    assert max(limits) >= upper
