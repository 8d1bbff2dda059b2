"""The spectra behind the selectors give the sums over pairs, and ask little of a GPU."""

import json

import numpy as np
import pytest
from helpers import needs_compiler, random_matrix, run_under_stand_in
from scipy import stats
from selector_helpers import ratio, slow

from fastkde import KDE, select_bandwidth
from fastkde._api.access import estimate_of
from fastkde._bandwidth.lattice_spectrum import LatticeSpectra
from fastkde._bandwidth.mirrors import KernelPair
from fastkde._bandwidth.spectrum import Spectrum
from fastkde._engine import tracing


def spectra_of(data, bandwidth, **options):
    return LatticeSpectra(estimate_of(KDE(data, bandwidth, **options)))


@pytest.mark.parametrize("backend", ["numpy", slow("numba")])
@pytest.mark.parametrize(("d", "n"), [(1, 100), (2, 200), slow(3, 800)])
def test_a_spectrum_gives_the_sums_over_pairs(d, n, backend, rng):
    covariance = random_matrix(rng, d) + 3
    data = rng.multivariate_normal(np.zeros(d), covariance, n)
    shares = rng.dirichlet(np.ones(n))
    spectra = spectra_of(data, covariance, weights=shares, backend=backend)
    offsets = data[:, None] - data
    for scale in (1, 0.7, 0.3, 30):  # the first lattice cannot serve them all
        matrix = scale * covariance
        ((_, (value, second)),) = spectra.sums(KernelPair(matrix / 2, matrix / 2), (0, 2))
        terms = stats.multivariate_normal(cov=matrix).pdf(offsets) * np.outer(shares, shares)
        directions = offsets @ np.linalg.inv(matrix)
        exact = np.einsum("ij,ija,ijb->ab", terms, directions, directions)
        exact -= terms.sum() * np.linalg.inv(matrix)
        assert value == pytest.approx(terms.sum(), rel=1e-7)
        np.testing.assert_allclose(second, exact, atol=1e-6 * abs(exact).max())


@pytest.mark.parametrize("periodic", [(), (0,), (0, 1)])
@pytest.mark.parametrize("width", [0.06, 0.4])
def test_a_spectrum_gives_the_overlap_of_folded_estimates(periodic, width, rng):
    data = rng.beta(1, 2, (50, 2))
    options = {"bounds": [(0, 1)] * 2, "periodic": periodic, "backend": "numpy"}
    kernels = KernelPair(random_matrix(rng, 2, width), random_matrix(rng, 2, width))
    nodes, weights = np.polynomial.legendre.leggauss(60)
    points = np.stack(np.meshgrid(nodes + 1, nodes + 1), axis=-1) / 2
    first, second = (KDE(data, matrix, **options).pdf(points) for matrix in kernels)
    found = spectra_of(data, 1.0, **options).sums(kernels, (0,))
    exact = weights @ (first * second) @ weights / 4
    assert sum(its.tensors[0] for its in found) == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("order", [0, 6])
@pytest.mark.parametrize("width", [1e-3, 0.05, 0.3])
def test_a_line_counts_the_images(periodic, order, width, rng):
    values = np.sort(np.append(rng.beta(1, 2, 60), [0, 0.9999]))
    shares = rng.dirichlet(np.ones(62))
    shifts = np.arange(-6, 7)[:, None]
    images = values + shifts if periodic else np.vstack([2 * shifts + values, 2 * shifts - values])
    u = ((values[:, None, None] - images) / width).clip(-50, 50)
    terms = np.polynomial.HermiteE.basis(order)(u) * stats.norm.pdf(u) / width ** (order + 1)
    exact = abs(shares @ terms.sum(axis=1) @ shares)
    found = Spectrum(values, shares, (0, 1), periodic).functional(order, width)
    assert found == pytest.approx(exact, rel=1e-6)


def test_data_too_wide_for_a_lattice_go_to_the_engine(rng):
    data = rng.standard_normal((400, 2))
    with tracing() as steps:
        compact = select_bandwidth(data, "lscv", backend="numpy")
    assert not steps
    with tracing() as steps:
        wide = select_bandwidth(np.vstack([data, [400, -400]]), "lscv", backend="numpy")
    assert steps
    assert ratio(wide, compact) < 1.05


@needs_compiler
@pytest.mark.parametrize(("method", "operations", "reads"), [("plugin", 40, 6), ("lscv", 60, 15)])
def test_a_selector_asks_little_of_the_device(method, operations, reads):
    code = f"""
        import json, cupy, numpy as np
        from count import count
        from fastkde import KDE, select_bandwidth
        data = np.random.default_rng(0).standard_normal((100_000, 2))
        on_device = cupy.asarray(data)
        KDE(on_device[:50], 1.0).pdf(on_device[:10])  # the first use tries the device out
        found = []
        counts = count(lambda: found.append(select_bandwidth(on_device, {method!r})))
        print(json.dumps([counts.operations, counts.reads, found[0].tolist()]))
    """
    printed = run_under_stand_in(code, CUDA_ON_CPU_MULTIPROCESSORS="132")
    operations_made, reads_made, matrix = json.loads(printed)
    assert 0 < operations_made <= operations
    assert reads_made <= reads
    data = np.random.default_rng(0).standard_normal((100_000, 2))
    assert ratio(matrix, select_bandwidth(data, method, backend="numpy")) < 1.001
