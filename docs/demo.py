"""`make demo`: times each backend on a large sample, and draws the spiral."""

import matplotlib.pyplot as plt

from fastkde import KDE, plot
from fastkde.cli._comparison import print_comparison
from fastkde.datasets import spiral

SAMPLES_TO_TIME = 10**6
PICTURE = "spiral.png"


def main() -> None:
    data = spiral(SAMPLES_TO_TIME, rng=0)
    points = spiral(SAMPLES_TO_TIME, rng=1)
    print_comparison(data, points)
    plot.contours(KDE(spiral(rng=0), "plugin"))
    plt.savefig(PICTURE, dpi=120)
    print(f"Drew {PICTURE}")


if __name__ == "__main__":
    main()
