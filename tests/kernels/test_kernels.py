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
    """Calls the kernels of one element type, with tensors as pointers."""

    def __init__(self, library, dtype):
        self.library = library
        self.dtype = dtype

    def __call__(self, name, *args, returns=None):
        single = self.dtype == torch.float32
        function = getattr(self.library, f"rg_{name}_{'f32' if single else 'f64'}", None)
        if function is None:
            function = getattr(self.library, f"rg_{name}")
            args = (0 if single else 1, *(ctypes.c_double(a) if isinstance(a, float) else a for a in args))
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


def rows_with_specials(kernels, columns=37):
    """Ordinary rows, rows with one non-finite or denormal value at each position, and a row of -inf."""
    values = [math.nan, math.inf, -math.inf, torch.finfo(kernels.dtype).tiny / 64]
    x = torch.randn(len(values) * columns + 4, columns, dtype=kernels.dtype)
    for index, value in enumerate(values):
        x[index * columns : (index + 1) * columns].fill_diagonal_(value)
    x[-1] = -math.inf
    return x


@pytest.mark.parametrize("kind", range(3), ids=["softmax", "log_softmax", "safe_softmax"])
def test_softmax(kernels, kind):
    x = rows_with_specials(kernels).requires_grad_()
    expected = [torch.softmax, torch.log_softmax, torch.ops.aten._safe_softmax][kind](x, 1)
    grad, y, grad_x = torch.randn_like(x), torch.empty_like(x), torch.empty_like(x)
    kernels("softmax", kind, x, y, None, *x.shape)
    kernels.check(y, expected)
    kernels("softmax_grad", kind, grad, y, grad_x, *x.shape)
    kernels.check(grad_x, torch.autograd.grad(expected, x, grad)[0], atol=32 * torch.finfo(kernels.dtype).eps)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(kernels, approximate):
    x = torch.cat([kernels.specials().repeat(17), torch.randn(999, dtype=kernels.dtype) * 3]).requires_grad_()
    grad, y, grad_x = torch.ones_like(x), torch.empty_like(x), torch.empty_like(x)
    # oneDNN's GELU turns +inf into NaN on some CPUs only.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        expected = torch.nn.functional.gelu(x, approximate=approximate)
        (expected_grad,) = torch.autograd.grad(expected, x, grad)
    kernels("gelu", int(approximate == "tanh"), x, y, len(x))
    kernels("gelu_grad", int(approximate == "tanh"), grad, x, grad_x, len(x))
    kernels.check(y, expected, atol=16 * torch.finfo(kernels.dtype).eps)
    kernels.check(grad_x, expected_grad, atol=64 * torch.finfo(kernels.dtype).eps)


def test_layer_norm(kernels):
    x = rows_with_specials(kernels)
    weight, bias = torch.randn_like(x[:2])
    tolerance = 64 * torch.finfo(kernels.dtype).eps
    for rows in (x, x[-4:-1]):
        inputs = [tensor.clone().requires_grad_() for tensor in (rows, weight, bias)]
        expected = torch.nn.functional.layer_norm(inputs[0], weight.shape, *inputs[1:])
        y, grad, (mean, rstd) = torch.empty_like(rows), torch.randn_like(rows), rows.new_empty(2, len(rows))
        kernels("layer_norm", rows, weight, bias, 1e-5, y, mean, rstd, *rows.shape)
        kernels.check(y, expected, atol=tolerance)
        grads = [torch.empty_like(tensor) for tensor in inputs]
        kernels("layer_norm_grad", grad, rows, mean, rstd, weight, *grads, *rows.shape)
        kernels.check(grads, torch.autograd.grad(expected, inputs, grad), atol=tolerance)


def test_plane_statistics(kernels):
    tolerance = 256 * torch.finfo(kernels.dtype).eps
    for x in rows_with_specials(kernels)[::5]:
        grad, y = torch.randn_like(x), torch.empty_like(x)
        deviation = kernels("squared_deviation", x, 0.5, len(x), returns=ctypes.c_double)
        kernels.check(x.new_tensor(deviation), (x - 0.5).square().sum())
        dot = kernels("centered_dot", grad, x, 0.5, len(x), returns=ctypes.c_double)
        kernels.check(x.new_tensor(dot), (grad * (x - 0.5)).sum(), atol=tolerance)
        kernels("normalize", x, 0.5, 2.0, 3.0, y, len(x))
        kernels.check(y, (x - 0.5) * 2 + 3)
        kernels("normalize_grad", grad, 4.0, x, 0.5, 2.0, 3.0, y, len(x))
        kernels.check(y, grad * 4 + (x - 0.5) * 2 + 3)


@pytest.mark.parametrize(("groups", "stride", "padding", "dilation"), [(1, 1, 1, 1), (2, 2, 3, 2), (6, 3, 0, 1)])
def test_convolution(kernels, groups, stride, padding, dilation):
    x = torch.randn(3, 6, 5, 23, 19, dtype=kernels.dtype)
    x[0, 0, 0, 0, 0], x[2, 5, 3, 9, 9] = math.inf, math.nan
    inputs = [x.requires_grad_(), torch.randn(12, 6 // groups, 2, 3, 4, dtype=kernels.dtype, requires_grad=True)]
    expected = torch.conv3d(*inputs, None, stride, padding, dilation, groups)
    grad = torch.randn_like(expected)
    axes = zip(x.shape[2:], expected.shape[2:], inputs[1].shape[2:])
    sizes = [3, groups, 6 // groups, 12 // groups, *(n for axis in axes for n in (*axis, stride, padding, dilation))]
    shape = torch.tensor(sizes)
    results = [torch.empty_like(tensor) for tensor in (expected, *inputs)]
    kernels("convolution", shape, *inputs, results[0])
    kernels("convolution_grad_input", shape, grad, inputs[1], results[1])
    kernels("convolution_grad_weight", shape, grad, x, results[2])
    references = [expected, *torch.autograd.grad(expected, inputs, grad)]
    kernels.check(results, references, ulps=256, atol=8192 * torch.finfo(kernels.dtype).eps)
