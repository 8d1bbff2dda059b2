"""Thirty groups in one picture, from a frame to pixels."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn
from processes import limit_of
from race import Entry, Race, Workload, normal, racing

from fastkde import plot

GROUPS = 30
ROWS_IN_GROUP = 10**5
MOST_SECONDS = 3

# Seaborn's time is proportional to the rows, and its contours of them all would take minutes.
SEABORNS_ROWS_IN_GROUP = {plot.curve: ROWS_IN_GROUP, plot.contours: 1000}


def survey(data):
    """Shuffled rows, with a column of text that says which site each is from."""
    rng = np.random.default_rng(0)
    sites = rng.permutation(len(data)) % GROUPS
    centres = 3 * rng.standard_normal((GROUPS, data.shape[1]))
    frame = pd.DataFrame(data + centres[sites], columns=["x", "y"][: data.shape[1]])
    return frame.assign(site=np.array([f"site {k}" for k in range(GROUPS)])[sites])


def drawing(name, draw, **entry_fields):
    def set_up(workload):
        frame = survey(workload.data)

        def call():
            draw(frame)
            plt.gcf().canvas.draw()
            plt.close("all")

        return call

    return Entry(name, set_up, error=None, **entry_fields)


def by_seaborn(frame):
    seaborn.kdeplot(frame, x="x", y="y" if "y" in frame else None, hue="site", common_norm=False)


def groups_race(picture, d):
    limit = limit_of(MOST_SECONDS)
    entries = [drawing("fastkde", lambda frame: picture(frame, by="site")), limit]
    if picture in SEABORNS_ROWS_IN_GROUP:
        rows = SEABORNS_ROWS_IN_GROUP[picture]
        fewer = Workload(normal(d), n=GROUPS * rows, m=1)
        name = f"seaborn, on {rows:,} rows a group"
        entries.append(drawing(name, by_seaborn, workload=fewer, once=True))
    work = f"{picture.__name__}, {GROUPS} groups of 10^5 rows, d = {d}"
    workload = Workload(normal(d), n=GROUPS * ROWS_IN_GROUP, m=1)
    return Race(work, workload, entries, {(limit.name,): 1})


test_plots = racing(
    [groups_race(plot.curve, 1), groups_race(plot.contours, 2), groups_race(plot.corner, 2)]
)
