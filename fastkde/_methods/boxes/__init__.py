"""Methods for the mass in boxes."""
