"""In many dimensions a rounded product finds the few pairs that count, and those are summed."""
