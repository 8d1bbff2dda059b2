"""The CuPy backend. `programs` needs no CuPy; the other modules import it."""
