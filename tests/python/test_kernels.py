"""Every kernel against PyTorch, special values included, in each build that this CPU can run."""

import ctypes
import math
import os
from pathlib import Path

import pytest
import torch

CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
LEVELS = {
    "baseline": set(),
    "x86-64-v3": {"avx2", "fma", "bmi2"},
    "x86-64-v4": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
}
UNARY = ["exp", "log", "tanh", "sigmoid", "sqrt", "rsqrt", "erf", "sin", "cos", "relu"]
BINARY = [torch.add, torch.sub, torch.mul, torch.div, lambda a, b: torch.ops.aten.threshold_backward(a, b, 0)]


class Strides(ctypes.Structure):
    _fields_ = [("row", ctypes.c_int64), ("column", ctypes.c_int64)]


class Kernels:
    """Calls rg_NAME_f32 or _f64, turning tensors into pointers and floats into the element type."""

    def __init__(self, library, dtype):
        self.library = library
        self.dtype = dtype

    def __call__(self, name, *args, returns=None):
        single = self.dtype == torch.float32
        function = getattr(self.library, f"rg_{name}_{'f32' if single else 'f64'}")
        function.restype = returns

        def convert(value):
            if isinstance(value, torch.Tensor):
                return ctypes.c_void_p(value.data_ptr())
            if isinstance(value, float):
                return ctypes.c_float(value) if single else ctypes.c_double(value)
            return ctypes.c_int64(value) if isinstance(value, int) else value

        return function(*map(convert, args))

    def specials(self):
        info = torch.finfo(self.dtype)
        sizes = [0.0, math.inf, info.tiny, info.tiny / 64, info.max, 1e-30, 1.0, 3.5, 4.0, 8.0, 9.5, 20.0]
        sizes += [87.0, 88.5, 89.0, 100.0, 103.5, 105.0, 705.0, 709.5, 710.0, 740.0, 750.0, 1e10]
        return torch.tensor([math.nan, *sizes, *(-size for size in sizes)], dtype=self.dtype)

    def check(self, actual, expected, ulps=8, atol=0.0):
        info = torch.finfo(self.dtype)
        smallest = info.tiny * info.eps
        torch.testing.assert_close(actual, expected, rtol=ulps * info.eps, atol=atol + smallest, equal_nan=True)


@pytest.fixture(scope="module", params=LEVELS)
def library(request):
    level = request.param
    if not LEVELS[level] <= CPU_FLAGS:
        pytest.skip(f"this CPU cannot run {level}")
    folder = Path(os.environ.get("RETROGRADE_BINARY", "build/bin/retrograde")).parent.parent / "lib"
    if level != "baseline":
        folder = folder / "glibc-hwcaps" / level
    loaded = ctypes.CDLL(str((folder / "libretrograde_kernels.so").resolve()))
    loaded.rg_instruction_set.restype = ctypes.c_char_p
    assert loaded.rg_instruction_set().decode() == level
    loaded.rg_set_thread_count(3)
    return loaded


@pytest.fixture(params=[torch.float32, torch.float64], ids=["f32", "f64"])
def kernels(library, request):
    torch.manual_seed(0)
    return Kernels(library, request.param)


@pytest.mark.parametrize("name", UNARY)
def test_unary(kernels, name):
    # The odd period puts each special value in every lane; the size reaches the threads and leaves a tail.
    period = torch.cat([kernels.specials(), torch.randn(50, dtype=kernels.dtype)])
    x = torch.cat([torch.randn(140_000, dtype=kernels.dtype) * 4, period.repeat(17)])
    y = x.clone()
    kernels("unary", UNARY.index(name), y, y, len(y))
    expected = getattr(torch, name)(x)
    kernels.check(y, expected, atol=2e-7 if name in ("sin", "cos") and kernels.dtype == torch.float32 else 0.0)
    zeros = expected == 0
    assert torch.equal(y[zeros].signbit(), expected[zeros].signbit())

    alone = torch.empty_like(period)
    for index in range(len(period)):
        kernels("unary", UNARY.index(name), period[index:], alone[index:], 1)
    torch.testing.assert_close(y[140_000:], alone.repeat(17), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", ["tanh", "erf", "sigmoid"])
def test_saturation_is_exact(kernels, name):
    x = torch.linspace(40, 200, 99, dtype=kernels.dtype)
    kernels("unary", UNARY.index(name), x, x, len(x))
    assert x.eq(1).all()


@pytest.mark.parametrize("function", range(len(BINARY)))
def test_binary(kernels, function):
    a, b = torch.cartesian_prod(kernels.specials(), kernels.specials()).t().contiguous()
    for a_step, b_step in [(1, 1), (1, 0), (0, 1), (0, 0)]:
        left = a if a_step else torch.full_like(a, 2.5)
        right = b if b_step else torch.full_like(b, 1.5)
        y = torch.empty_like(a)
        kernels("binary", function, left, a_step, right, b_step, y, len(y))
        kernels.check(y, BINARY[function](left, right), ulps=0)


def test_sum(kernels):
    x = torch.rand(1_000_003, dtype=kernels.dtype)
    assert kernels("sum", x, len(x), returns=ctypes.c_double) == pytest.approx(x.double().sum().item(), rel=1e-7)
    x[77] = math.inf
    assert kernels("sum", x, len(x), returns=ctypes.c_double) == math.inf
    x[-1] = -math.inf
    assert math.isnan(kernels("sum", x, len(x), returns=ctypes.c_double))


def test_non_finite(kernels):
    def scan(x):
        return kernels("non_finite", x, len(x), returns=ctypes.c_int)

    specials = kernels.specials()
    finite = specials[specials.isfinite()].repeat(3)
    assert scan(finite) == 0
    for position in range(len(finite)):
        for value, flag in [(math.nan, 1), (math.inf, 2), (-math.inf, 2)]:
            x = finite.clone()
            x[position] = value
            assert scan(x) == flag
    large = torch.zeros(900_000, dtype=kernels.dtype)
    large[5], large[-500] = math.nan, math.inf
    assert scan(large) == 3


@pytest.mark.parametrize("size", [(3, 4, 5), (1, 70, 33), (70, 1, 33), (40, 30, 1), (67, 35, 50), (130, 410, 200)])
def test_gemm(kernels, size):
    def layouts(rows, columns):
        wide = torch.randn(rows, 2 * columns, dtype=kernels.dtype)
        return [wide[:, :columns].clone(), wide[:, :columns].t().contiguous().t(), wide[:, ::2]]

    m, n, k = size
    for a in [*layouts(m, k), torch.tensor(0.5, dtype=kernels.dtype).expand(m, k)]:
        for b in layouts(k, n):
            b[0, -1], b[-1, 0] = math.inf, math.nan
            for c, beta in zip(layouts(m, n), [0.0, 0.5, 1.0]):
                c[0, n // 2] = math.nan
                expected = torch.addmm(c, a, b, beta=beta, alpha=2)
                operands = [a, Strides(*a.stride()), b, Strides(*b.stride())]
                kernels("gemm", m, n, k, 2.0, *operands, beta, c, Strides(*c.stride()))
                kernels.check(c, expected, atol=8 * k * torch.finfo(kernels.dtype).eps)
