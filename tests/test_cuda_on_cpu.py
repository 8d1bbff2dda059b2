"""The stand-in for CuPy computes what a GPU would, and catches the faults that its README lists."""

import importlib.util
import json
import os
from pathlib import Path

import numpy as np
import pytest
from cuda_on_cpu import cupy as stand_in  # under this name, fastkde cannot take it for a GPU
from helpers import STAND_IN_FOLDER, needs_compiler, needs_gpu, run_under_stand_in
from numpy.testing import assert_allclose, assert_array_equal

from fastkde._util import cuda


@pytest.fixture(
    params=[
        pytest.param("stand-in", marks=needs_compiler),
        pytest.param("cupy", marks=[needs_gpu, pytest.mark.gpu]),
    ]
)
def cupy(request):
    """A GPU takes the same tests, which shows that they ask for the right thing."""
    return stand_in if request.param == "stand-in" else cuda.cupy()


def run(cupy, source, *arguments, blocks=1, block=(32,)):
    """Launches the kernel `test`, and returns its last argument as it is afterwards."""
    arguments = [cupy.asarray(each) if isinstance(each, np.ndarray) else each for each in arguments]
    kernel = cupy.RawKernel(f'extern "C" __global__ {source}', "test", options=("--std=c++17",))
    kernel((blocks,), block, tuple(arguments))
    return arguments[-1].get()


def test_it_passes_for_cupy_only_when_asked_to():
    search_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    is_asked_for = STAND_IN_FOLDER in [Path(entry).resolve() for entry in search_path]
    found = importlib.util.find_spec("cupy")
    is_in_use = found is not None and Path(found.origin).resolve().is_relative_to(STAND_IN_FOLDER)
    assert is_in_use == is_asked_for


def test_arrays_stay_on_the_device(cupy):
    x = cupy.arange(4.0)
    for scalar in (x.sum(), x[1], cupy.allclose(x, x), cupy.count_nonzero(x), np.exp(x)[0]):
        assert isinstance(scalar, cupy.ndarray)
        assert scalar.shape == ()
    assert_allclose(cupy.fft.irfft(cupy.fft.rfft(x)).get(), np.arange(4.0), atol=1e-14)
    assert cupy.get_array_module(x) is cupy
    assert cupy.from_dlpack(x).data.ptr == x.data.ptr
    assert not hasattr(cupy, "nanquantile")


def test_host_and_device_arrays_do_not_mix(cupy):
    host = np.arange(4.0)
    device = cupy.arange(4.0)
    for mistake in (
        lambda: device + host,
        lambda: host * device,
        lambda: np.asarray(device),
        lambda: cupy.exp(host),
        lambda: cupy.add(device, [1]),
    ):
        with pytest.raises(TypeError):
            mistake()


def test_warps_and_barriers(cupy):
    source = """void __launch_bounds__(96) test(int* total, int* out) {
        const int t = threadIdx.y * 16 + threadIdx.x;
        out[t] = __shfl_sync(~0u, t, 11, 8);
        out[96 + t] = __shfl_up_sync(~0u, t, 3, 16);
        out[2 * 96 + t] = __shfl_down_sync(~0u, t, 3, 8);
        out[3 * 96 + t] = __shfl_xor_sync(~0u, t + 0.5, 9, 8);
        out[4 * 96 + t] = __ballot_sync(~0u, t % 4 == 0);
        out[5 * 96 + t] = __any_sync(~0u, t == 40);
        out[6 * 96 + t] = __all_sync(~0u, t < 40);
        if (t >= 64) return;
        atomicAdd(total, t);
        __syncthreads();
        out[7 * 96 + t] = atomicAdd(total, 0);
    }"""
    found = run(cupy, source, np.zeros(1, "i4"), np.zeros((8, 96), "i4"), block=(16, 6))
    t = np.arange(96)
    expected = [
        t // 8 * 8 + 3,
        np.where(t % 16 >= 3, t - 3, t),
        np.where(t % 8 < 5, t + 3, t),
        np.where(t & 8, t ^ 9, t),
        np.full(96, 0x11111111),
        t // 32 == 1,
        t < 32,
        np.where(t < 64, sum(range(64)), 0),
    ]
    assert_array_equal(found, expected)


def test_tensor_cores(cupy, rng):
    """A is stored by rows and B by columns, with two float16 to a word."""
    source = """void test(const unsigned* a, const unsigned* b, float2* out) {
        const int i = threadIdx.x / 4 * 8 + threadIdx.x % 4;
        float2 top = out[threadIdx.x];
        float2 bottom = out[threadIdx.x + 32];
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(top.x), "+f"(top.y), "+f"(bottom.x), "+f"(bottom.y)
            : "r"(a[i]), "r"(a[i + 64]), "r"(a[i + 4]), "r"(a[i + 68]), "r"(b[i]), "r"(b[i + 4]));
        out[threadIdx.x] = top;
        out[threadIdx.x + 32] = bottom;
    }"""
    a, b, c = (rng.integers(-32, 32, shape) / 8 for shape in [(16, 16), (8, 16), (16, 8)])  # exact
    found = run(cupy, source, a.astype("f2").view("u4"), b.astype("f2").view("u4"), c.astype("f4"))
    assert_array_equal(found, a @ b.T + c)


def test_only_float32_flushes_subnormals(cupy):
    source = "void test(REAL* x) { *x = *x * *x; }"
    single = run(cupy, source.replace("REAL", "float"), np.float32([1e-20]), block=(1,))
    double = run(cupy, source.replace("REAL", "double"), np.array([2.0**-520]), block=(1,))
    assert single == 0
    assert double == 2.0**-1040


REVERSAL = """void test(const float4* in, float4* out) {
    __shared__ float4 tile[64];
    const int first = blockIdx.x * 64;
    const unsigned own = __cvta_generic_to_shared(tile + threadIdx.x);
    const float4* from = in + first + threadIdx.x;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(own), "l"(from));
    asm volatile("cp.async.commit_group;");
    asm volatile("cp.async.wait_group 0;" ::: "memory");
    __syncthreads();
    out[first + threadIdx.x] = tile[63 - threadIdx.x];
}"""
TWO_TILES = np.arange(512, dtype="f4").reshape(2, 64, 4)


def test_copies_through_shared_memory(cupy):
    found = run(cupy, REVERSAL, TWO_TILES, np.zeros_like(TWO_TILES), blocks=2, block=(64,))
    assert_array_equal(found, TWO_TILES[:, ::-1])


@needs_compiler
@pytest.mark.parametrize(
    ("right", "wrong"), [("__syncthreads();", ""), ("wait_group 0", "wait_group 1")]
)
def test_a_missing_wait_shows(right, wrong):
    source = REVERSAL.replace(right, wrong)
    found = run(stand_in, source, TWO_TILES, np.zeros_like(TWO_TILES), blocks=2, block=(64,))
    assert np.isnan(found).any()


def test_memory_that_was_never_written_shows():
    assert stand_in.isnan(stand_in.empty(3)).all()


def kernel_with(body):
    source = f'extern "C" __global__ void test(float* x, int n) {{ int t = threadIdx.x;\n{body} }}'
    return stand_in.RawKernel(source, "test")


@needs_compiler
def test_wrong_launches_are_refused():
    kernel = kernel_with("")
    x = stand_in.zeros(64, "f4")
    n = np.int32(64)
    for arguments, message in [
        ((x, 64), "got int64 for int32"),
        ((x, np.float32(1)), "got float32 for int32"),
        ((x,), "takes 2 arguments"),
        ((x.get(), n), "host array"),
        ((x[::2], n), "contiguous"),
        ((stand_in.zeros(64), n), "float64 for a pointer to float32"),
    ]:
        with pytest.raises(TypeError, match=message):
            kernel((1,), (64,), arguments)
    for grid, block in [((1,), (64, 17)), ((1, 65536), (64,)), ((0,), (64,))]:
        with pytest.raises(RuntimeError, match="invalid launch"):
            kernel(grid, block, (x, n))


@needs_compiler
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[t + 1] = 0;", r"out-of-bounds write.*thread \(63.*source.cu:2"),
        ("__shared__ float s[63]; x[t] = s[t];", "source.cu:2: out-of-bounds index 63"),
        ("*(float4*)x = *(float4*)(x + t % 4);", "misaligned"),
        ("if (t % 2) __syncwarp(); __syncthreads();", "never converges"),
        ("if (t < 32) __syncthreads();\nelse __syncthreads();", "__syncthreads at lines 2 and 3"),
        ("while (*(volatile float*)x == 0);", "deadlock or too much work"),
        ('asm volatile("wgmma.fence.sync.aligned;");', "not emulated: wgmma"),
    ],
)
def test_faults_are_named(body, message, monkeypatch):
    monkeypatch.setenv("CUDA_ON_CPU_BLOCK_SECONDS", "1")
    with pytest.raises(RuntimeError, match=message):
        kernel_with(body)((1,), (64,), (stand_in.zeros(64, "f4"), np.int32(64)))


# Operations and reads, for a (4, 4) array x, its indices i and a mask of its rows
COSTS = {
    "x[1:, 0]; x.T; x.reshape(-1); x[None].squeeze(); list(x); cupy.moveaxis(x, 0, 1)": (0, 0),
    "cupy.asarray(x); x.astype(float, copy=False); cupy.empty(3); cupy.zeros(0)": (0, 0),
    "x.data.ptr; len(x); int(x.device); cupy.cuda.get_current_stream().record()": (0, 0),
    "x + 1; 2 * x; np.exp(x); np.float64(2) * x; np.sum(x)": (5, 0),
    "x += 1; cupy.exp(x, out=x); cupy.add(x, 1, x); x.clip(0, 1, out=x); x[0] = 1": (5, 0),
    "x.T.ravel(); x.astype('f4'); x.copy(); cupy.asarray([1.0]); cupy.zeros(2)": (5, 0),
    "i.sort(); cupy.argsort(i); cupy.searchsorted(i, i); x.take(i); x[i]; x[i] = 0": (6, 0),
    "x[[0, 1]]; x[np.arange(2)]": (4, 0),
    "x[mask]; x[mask] = 0; mask.nonzero(); cupy.flatnonzero(mask); cupy.where(mask)": (5, 5),
    "x.get(); float(x[0, 0]); x.tolist(); cupy.cuda.get_current_stream().synchronize()": (0, 4),
}


@needs_compiler
def test_the_counter_counts_what_a_gpu_would_do():
    code = f"""
        import json, cupy, numpy as np
        from count import count
        x = cupy.ones((4, 4))
        i = cupy.arange(4)
        mask = i > 1
        print(json.dumps({{code: count(exec, code, globals())[:2] for code in {list(COSTS)}}}))
    """
    found = json.loads(run_under_stand_in(code))
    assert {code: tuple(cost) for code, cost in found.items()} == COSTS
