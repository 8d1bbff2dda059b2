"""The choice between ways to place a picture's nodes, each of which resolves the kernels."""

MOST_EVEN_CURVE_NODES = 2**12  # beyond this, a curve gets extra nodes only on its peaks
MOST_GRID_NODES = 2**20  # beyond this, contours are traced on a mesh
RIDGE_CORRELATION = 0.9  # of the bandwidth, from which a mesh is sheared to run along it
MOST_MESH_FINENESS = 4  # times the lines that resolve a kernel, where there are nodes to spare
