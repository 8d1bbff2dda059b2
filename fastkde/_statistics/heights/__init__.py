"""Two ways to find how the mass is spread over the density's heights. Both work with log-densities."""
