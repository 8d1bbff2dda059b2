"""Every method. One is added by a module and a line here."""

from typing import Any

from fastkde._methods import folded_pairs, in_parts, outskirts, reference
from fastkde._methods.base import Method
from fastkde._methods.boxes import pairs, table, tree
from fastkde._methods.direct import all_pairs, pruned
from fastkde._methods.expansions import moments, series
from fastkde._methods.grid import bins, nodes, scan_lines
from fastkde._methods.lattice import adaptive, exponential, fixed
from fastkde._methods.screen import method as screen

# They are planned in this order, and a good plan spares the later ones their planning.
# So those that are quickest to plan come first.
METHODS: tuple[Method[Any], ...] = (
    # Points
    reference.METHOD,
    all_pairs.METHOD,
    fixed.METHOD,
    adaptive.METHOD,
    screen.METHOD,
    outskirts.METHOD,
    pruned.METHOD,
    moments.METHOD,
    series.METHOD,
    exponential.METHOD,
    folded_pairs.METHOD,
    in_parts.METHOD,
    # Grids
    bins.METHOD,
    scan_lines.METHOD,
    nodes.METHOD,
    # Boxes
    pairs.METHOD,
    tree.METHOD,
    table.METHOD,
)
