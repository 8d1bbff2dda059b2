"""Two ways to find how the mass is spread over heights, which are log-densities."""
