"""Methods for regular grids."""
