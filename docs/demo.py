"""`make demo`: times each backend on a large sample, and draws the spiral."""

import matplotlib.pyplot as plt

from fastkde import KDE, plot
from fastkde.cli._comparison import print_comparison
from fastkde.datasets import spiral


def main() -> None:
    print_comparison(spiral(10**6, rng=0), spiral(10**6, rng=1))
    plot.contours(KDE(spiral(rng=0), "plugin"))
    plt.savefig("spiral.png", dpi=120)
    print("Drew spiral.png")


if __name__ == "__main__":
    main()
