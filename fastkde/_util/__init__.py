"""Small tools that know nothing of densities."""
