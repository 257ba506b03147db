// The parts of PyTorch's interface that only rearrange arguments or combine ops, written in the subset itself.
// A name that starts with an underscore is private. These lines never show in the user's stacks.

#include "core/load/script/syntax/compile.h"
#include "core/load/script/torch/bindings.h"

namespace retrograde::script {
namespace {

constexpr const char* kCommon = R"py(
import math
import torch
aten = torch.ops.aten
)py";

constexpr const char* kTorch = R"py(
def is_tensor(obj): return isinstance(obj, torch.Tensor)
def is_floating_point(input): return input.is_floating_point()
def is_complex(input): return input.is_complex()
def is_inference(input): return input.is_inference()
def is_nonzero(input): return bool(input)
def numel(input): return input.numel()
def detach(input): return input.detach()
def detach_(input): return input.detach_()
def special__expit(input): return input.sigmoid()
def get_default_dtype(): return torch.float32

def as_tensor(data, dtype=None, device=None):
    return data.to(dtype=dtype, device=device) if is_tensor(data) else torch.tensor(data, dtype=dtype, device=device)

def _many(values):
    return values[0] if len(values) == 1 and isinstance(values[0], (list, tuple)) else values

def broadcast_tensors(*tensors): return aten.broadcast_tensors(tensors)
def meshgrid(*tensors, indexing=None): return aten.meshgrid(_many(tensors), indexing=indexing or "ij")
def einsum(equation, *operands): return aten.einsum(equation, _many(operands))

def split(tensor, split_size_or_sections, dim=0):
    return tensor.split(split_size_or_sections, dim)

def nonzero(input, *, as_tuple=False):
    return aten.nonzero(input).unbind(1) if as_tuple else aten.nonzero(input)

def where(condition, input=None, other=None):
    return nonzero(condition, as_tuple=True) if input is None else aten.where(condition, input, other)

def norm(input, p="fro", dim=None, keepdim=False, dtype=None):
    if p == "nuc":
        return aten.nuclear_norm(input, keepdim)
    return aten.linalg_vector_norm(input, 2 if p is None or p == "fro" else p, dim, keepdim, dtype=dtype)

def cdist(x1, x2, p=2.0, compute_mode="use_mm_for_euclid_dist_if_necessary"):
    modes = {"use_mm_for_euclid_dist_if_necessary": None, "use_mm_for_euclid_dist": 1, "donot_use_mm_for_euclid_dist": 2}
    return aten.cdist(x1, x2, p, modes[compute_mode])

def tensordot(a, b, dims=2):
    left, right = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    return aten.tensordot(a, b, list(left), list(right))

def unique(input, sorted=True, return_inverse=False, return_counts=False, dim=None):
    if dim is None:
        parts = aten._unique2(input, sorted, return_inverse, return_counts)
    else:
        parts = aten.unique_dim(input, dim, sorted, return_inverse, return_counts)
    return _asked_for(parts, return_inverse, return_counts)

def unique_consecutive(input, return_inverse=False, return_counts=False, dim=None):
    return _asked_for(aten.unique_consecutive(input, return_inverse, return_counts, dim), return_inverse, return_counts)

def _asked_for(parts, inverse, counts):
    return tuple(part for part, asked in zip(parts, (True, inverse, counts)) if asked) if inverse or counts else parts[0]

def equal(input, other):
    return input.shape == other.shape and bool((input == other).all())

def allclose(input, other, rtol=1e-5, atol=1e-8, equal_nan=False):
    with torch.no_grad():
        return bool(aten.isclose(input, other, rtol, atol, equal_nan).all())

def testing__assert_close(actual, expected, *, rtol=None, atol=None, equal_nan=False, msg=None, check_dtype=True):
    if isinstance(actual, (list, tuple)):
        for pair in zip(actual, expected, strict=True):
            testing__assert_close(*pair, rtol=rtol, atol=atol, equal_nan=equal_nan, msg=msg, check_dtype=check_dtype)
        return
    actual, expected = as_tensor(actual), as_tensor(expected)
    assert actual.shape == expected.shape, msg or f"the shapes differ: {actual.shape} and {expected.shape}"
    assert actual.dtype == expected.dtype or not check_dtype, msg or "the dtypes differ"
    if rtol is None:
        usual = {torch.half: (1e-3, 1e-5), torch.bfloat16: (1.6e-2, 1e-5), torch.float: (1.3e-6, 1e-5), torch.double: (1e-7, 1e-7)}
        rtol, atol = usual.get(actual.dtype, (0, 0))
    assert allclose(actual, expected.detach().to(actual.dtype), rtol, atol, equal_nan), msg or "the tensors are not close"

def autograd__Variable(data, requires_grad=False): return data.detach().requires_grad_(requires_grad)
def nn__Parameter(data, requires_grad=True): return data.detach().requires_grad_(requires_grad)

def function__once_differentiable(backward):
    class Guard(torch.autograd.Function):
        def forward(ctx, *gradients):
            return tuple(None if each is None else each.detach() for each in gradients)

    # The engine knows this name, and lets no gradient through.
    Guard.__name__ = "torch::autograd::DelayedError"

    def guard(gradients):
        return Guard.apply(*[None if each is None else each.detach().requires_grad_() for each in gradients])

    def wrapper(ctx, *gradients):
        with torch.no_grad():
            results = backward(ctx, *gradients)
        if not torch.is_grad_enabled() or not any(is_tensor(each) and each.requires_grad for each in gradients):
            return results
        return guard(results if isinstance(results, tuple) else (results,))

    return wrapper

def checkpoint__checkpoint_sequential(functions, segments, input, use_reentrant=None, preserve_rng_state=True):
    def run(value, stages):
        for stage in stages:
            value = stage(value)
        return value

    size = len(functions) // segments
    for index in range(segments - 1):
        stages = functions[index * size : (index + 1) * size]
        input = torch.utils.checkpoint.checkpoint(lambda value, stages=stages: run(value, stages), input,
                                                  use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state)
    return run(input, functions[(segments - 1) * size :])
)py";

constexpr const char* kTensor = R"py(
def norm(self, *args, **options): return torch.norm(self, *args, **options)
def nonzero(self, *, as_tuple=False): return torch.nonzero(self, as_tuple=as_tuple)
def unique(self, *args, **options): return torch.unique(self, *args, **options)
def unique_consecutive(self, *args, **options): return torch.unique_consecutive(self, *args, **options)
def equal(self, other): return torch.equal(self, other)
def allclose(self, *args, **options): return torch.allclose(self, *args, **options)
def is_nonzero(self): return bool(self)
def cpu(self): return self
def cuda(self, *args, **options): return self.to("cuda")
def __reversed__(self): return self.flip(0) if self.dim() else self

def split(self, split_size, dim=0):
    return (aten.split_with_sizes if isinstance(split_size, (list, tuple)) else aten.split)(self, split_size, dim)

def new_tensor(self, data, dtype=None, device=None, requires_grad=False):
    return torch.tensor(data, dtype=dtype or self.dtype, device=device, requires_grad=requires_grad)

def new(self, *sizes):
    if len(sizes) == 1 and not isinstance(sizes[0], (int, torch.Size)):
        return new_tensor(self, sizes[0])
    return self.new_zeros(*(sizes or (0,)))
)py";

constexpr const char* kActivations = R"py(
def _either(name, inplace): return getattr(aten, name + "_" if inplace else name)

def relu(input, inplace=False): return aten.relu_(input) if inplace else aten.relu(input)
def relu6(input, inplace=False): return _either("relu6", inplace)(input)
def selu(input, inplace=False): return _either("selu", inplace)(input)
def silu(input, inplace=False): return _either("silu", inplace)(input)
def mish(input, inplace=False): return _either("mish", inplace)(input)
def hardswish(input, inplace=False): return _either("hardswish", inplace)(input)
def hardsigmoid(input, inplace=False): return _either("hardsigmoid", inplace)(input)
def elu(input, alpha=1.0, inplace=False): return _either("elu", inplace)(input, alpha)
def celu(input, alpha=1.0, inplace=False): return _either("celu", inplace)(input, alpha)
def leaky_relu(input, negative_slope=0.01, inplace=False): return _either("leaky_relu", inplace)(input, negative_slope)
def threshold(input, threshold, value, inplace=False): return _either("threshold", inplace)(input, threshold, value)
def hardtanh(input, min_val=-1.0, max_val=1.0, inplace=False): return _either("hardtanh", inplace)(input, min_val, max_val)
def logsigmoid(input): return aten.log_sigmoid(input)
def softsign(input): return input / (input.abs() + 1)
def tanhshrink(input): return input - input.tanh()

def _class_dim(input, dim):
    return dim if dim is not None else 0 if input.dim() in (0, 1, 3) else 1

def softmax(input, dim=None, _stacklevel=3, dtype=None): return input.softmax(_class_dim(input, dim), dtype)
def log_softmax(input, dim=None, _stacklevel=3, dtype=None): return input.log_softmax(_class_dim(input, dim), dtype)
def softmin(input, dim=None, _stacklevel=3, dtype=None): return softmax(-input, dim, dtype=dtype)

def gumbel_softmax(logits, tau=1, hard=False, eps=1e-10, dim=-1):
    soft = ((logits + -torch.empty_like(logits).exponential_().log()) / tau).softmax(dim)
    if not hard:
        return soft
    return torch.zeros_like(logits).scatter_(dim, soft.max(dim, True).indices, 1.0) - soft.detach() + soft

def _drop(name, input, p, training, inplace):
    if not 0 <= p <= 1:
        raise ValueError(f"a dropout probability is between 0 and 1, not {p}")
    return _either(name, inplace)(input, p, training)

def _drop_channels(rank, input, p, training, inplace):
    if input.dim() == rank:
        return _drop("feature_dropout", input, p, training, inplace)
    dropped = _drop("feature_dropout", _either("unsqueeze", inplace)(input, 0), p, training, inplace)
    return _either("squeeze", inplace)(dropped, 0)

def dropout(input, p=0.5, training=True, inplace=False): return _drop("dropout", input, p, training, inplace)
def dropout1d(input, p=0.5, training=True, inplace=False): return _drop_channels(3, input, p, training, inplace)
def dropout2d(input, p=0.5, training=True, inplace=False): return _drop("feature_dropout", input, p, training, inplace)
def dropout3d(input, p=0.5, training=True, inplace=False): return _drop_channels(5, input, p, training, inplace)
def alpha_dropout(input, p=0.5, training=False, inplace=False): return _drop("alpha_dropout", input, p, training, inplace)
)py";

constexpr const char* kLayers = R"py(
def _max_pool(name):
    def pool(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False):
        op = getattr(aten, name + "_with_indices" if return_indices else name)
        return op(input, kernel_size, () if stride is None else stride, padding, dilation, ceil_mode)
    return pool

def _avg_pool(name):
    def pool(input, kernel_size, stride=None, *args, **options):
        return getattr(aten, name)(input, kernel_size, () if stride is None else stride, *args, **options)
    return pool

max_pool1d, max_pool2d, max_pool3d = map(_max_pool, ("max_pool1d", "max_pool2d", "max_pool3d"))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, ("avg_pool1d", "avg_pool2d", "avg_pool3d"))

def _pooled_size(input, size):
    if isinstance(size, int):
        return size
    return [whole if part is None else part for part, whole in zip(size, input.shape[-len(size) :])]

def adaptive_avg_pool2d(input, output_size): return aten.adaptive_avg_pool2d(input, _pooled_size(input, output_size))

def adaptive_max_pool1d(input, output_size, return_indices=False):
    both = aten.adaptive_max_pool1d(input, output_size)
    return both if return_indices else both[0]

def adaptive_max_pool2d(input, output_size, return_indices=False):
    both = aten.adaptive_max_pool2d(input, _pooled_size(input, output_size))
    return both if return_indices else both[0]

def batch_norm(input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
    if training and input.numel() == input.size(1):
        raise ValueError(f"training needs more than 1 value per channel, and the input has shape {list(input.shape)}")
    return aten.batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps, False)

def instance_norm(input, running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True, momentum=0.1, eps=1e-5):
    return aten.instance_norm(input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps, False)

def normalize(input, p=2.0, dim=1, eps=1e-12):
    return input / input.norm(p, dim, True).clamp_min(eps).expand_as(input)

def embedding(input, weight, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, sparse=False):
    if padding_idx is not None:
        assert -len(weight) <= padding_idx < len(weight), "padding_idx must be within the table"
    if max_norm is not None:
        aten.embedding_renorm_(weight.detach(), input.contiguous(), max_norm, norm_type)
    return aten.embedding(weight, input, -1 if padding_idx is None else padding_idx % len(weight), scale_grad_by_freq, sparse)

def unfold(input, kernel_size, dilation=1, padding=0, stride=1):
    return aten.im2col(input, kernel_size, dilation, padding, stride)

def fold(input, output_size, kernel_size, dilation=1, padding=0, stride=1):
    return aten.col2im(input, output_size, kernel_size, dilation, padding, stride)

def embedding_bag(input, weight, offsets=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, mode="mean", sparse=False,
                  per_sample_weights=None, include_last_offset=False, padding_idx=None):
    if (input.dim() == 2) == (offsets is not None):
        raise ValueError("embedding_bag() takes offsets with a flat input, and none with one bag a row")
    if offsets is None:
        offsets, input, include_last_offset = torch.arange(0, input.numel(), input.size(1)), input.view(-1), False
        per_sample_weights = None if per_sample_weights is None else per_sample_weights.view(-1)
    if max_norm is not None:
        aten.embedding_renorm_(weight.detach(), input, max_norm, norm_type)
    return aten.embedding_bag(weight, input, offsets, scale_grad_by_freq, ("sum", "mean", "max").index(mode), sparse,
                              per_sample_weights, include_last_offset, padding_idx)[0]

def grid_sample(input, grid, mode="bilinear", padding_mode="zeros", align_corners=None):
    return aten.grid_sampler(input, grid, ("bilinear", "nearest", "bicubic").index(mode),
                             ("zeros", "border", "reflection").index(padding_mode), bool(align_corners))

def affine_grid(theta, size, align_corners=None):
    return aten.affine_grid_generator(theta, size, bool(align_corners))

def bilinear(input1, input2, weight, bias=None):
    rows = [each.reshape(-1, each.size(-1)) for each in (input1, input2)]
    output = aten._trilinear(rows[0], weight, rows[1], [1, 3], [0], [1, 2], [2, 3]).reshape(*input1.shape[:-1], len(weight))
    return output if bias is None else output + bias

def interpolate(input, size=None, scale_factor=None, mode="nearest", align_corners=None, recompute_scale_factor=None, antialias=False):
    rank = input.dim() - 2
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate() takes either size or scale_factor")
    size, scale_factor = [each if each is None or isinstance(each, (list, tuple)) else [each] * rank for each in (size, scale_factor)]
    if scale_factor and (recompute_scale_factor or mode == "area"):
        size, scale_factor = [math.floor(old * scale) for old, scale in zip(input.shape[2:], scale_factor)], None
    if mode == "area":
        return getattr(aten, f"adaptive_avg_pool{rank}d")(input, size)
    if mode in ("nearest", "nearest-exact"):
        name = f"upsample_nearest{rank}d" if mode == "nearest" else f"_upsample_nearest_exact{rank}d"
        return getattr(aten, name).vec(input, size, scale_factor)
    name = f"_upsample_{mode}{rank}d_aa" if antialias else f"upsample_{mode}{rank}d"
    return getattr(aten, name).vec(input, size, bool(align_corners), scale_factor)
)py";

constexpr const char* kLosses = R"py(
def _reduction(name, size_average=None, reduce=None):
    if size_average is not None or reduce is not None:
        name = "none" if reduce is False else "sum" if size_average is False else "mean"
    if name not in ("none", "mean", "sum"):
        raise ValueError(f"{name} is not a valid value for reduction")
    return ("none", "mean", "sum").index(name)

def _same_shape(input, target):
    if input.shape != target.shape:
        raise ValueError(f"the target's size {list(target.shape)} must be the input's, {list(input.shape)}")

def mse_loss(input, target, size_average=None, reduce=None, reduction="mean"):
    return aten.mse_loss(*torch.broadcast_tensors(input, target), _reduction(reduction, size_average, reduce))

def l1_loss(input, target, size_average=None, reduce=None, reduction="mean"):
    return aten.l1_loss(*torch.broadcast_tensors(input, target), _reduction(reduction, size_average, reduce))

def smooth_l1_loss(input, target, size_average=None, reduce=None, reduction="mean", beta=1.0):
    if beta == 0:
        return l1_loss(input, target, size_average, reduce, reduction)
    return aten.smooth_l1_loss(*torch.broadcast_tensors(input, target), _reduction(reduction, size_average, reduce), beta)

def huber_loss(input, target, reduction="mean", delta=1.0):
    return aten.huber_loss(*torch.broadcast_tensors(input, target), _reduction(reduction), delta)

def cross_entropy(input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, reduction="mean", label_smoothing=0.0):
    return aten.cross_entropy_loss(input, target, weight, _reduction(reduction, size_average, reduce), ignore_index, label_smoothing)

def nll_loss(input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, reduction="mean"):
    return aten.nll_loss_nd(input, target, weight, _reduction(reduction, size_average, reduce), ignore_index)

def binary_cross_entropy(input, target, weight=None, size_average=None, reduce=None, reduction="mean"):
    _same_shape(input, target)
    weight = None if weight is None else weight.expand(target.shape)
    return aten.binary_cross_entropy(input, target, weight, _reduction(reduction, size_average, reduce))

def binary_cross_entropy_with_logits(input, target, weight=None, size_average=None, reduce=None, reduction="mean", pos_weight=None):
    _same_shape(input, target)
    return aten.binary_cross_entropy_with_logits(input, target, weight, pos_weight, _reduction(reduction, size_average, reduce))

def kl_div(input, target, size_average=None, reduce=None, reduction="mean", log_target=False):
    if reduction != "batchmean":
        return aten.kl_div(input, target, _reduction(reduction, size_average, reduce), log_target=log_target)
    total = kl_div(input, target, reduction="sum", log_target=log_target)
    return total / len(input) if input.dim() else total

def ctc_loss(log_probs, targets, input_lengths, target_lengths, blank=0, reduction="mean", zero_infinity=False):
    return aten.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, _reduction(reduction), zero_infinity)

def multi_margin_loss(input, target, p=1, margin=1.0, weight=None, size_average=None, reduce=None, reduction="mean"):
    return aten.multi_margin_loss(input, target, p, margin, weight, _reduction(reduction, size_average, reduce))

def soft_margin_loss(input, target, size_average=None, reduce=None, reduction="mean"):
    return aten.soft_margin_loss(input, target, _reduction(reduction, size_average, reduce))

def hinge_embedding_loss(input, target, margin=1.0, size_average=None, reduce=None, reduction="mean"):
    return aten.hinge_embedding_loss(input, target, margin, _reduction(reduction, size_average, reduce))

def margin_ranking_loss(input1, input2, target, margin=0, size_average=None, reduce=None, reduction="mean"):
    return aten.margin_ranking_loss(input1, input2, target, margin, _reduction(reduction, size_average, reduce))

def cosine_embedding_loss(input1, input2, target, margin=0, size_average=None, reduce=None, reduction="mean"):
    return aten.cosine_embedding_loss(input1, input2, target, margin, _reduction(reduction, size_average, reduce))

def triplet_margin_loss(anchor, positive, negative, margin=1.0, p=2, eps=1e-6, swap=False, size_average=None, reduce=None, reduction="mean"):
    return aten.triplet_margin_loss(anchor, positive, negative, margin, p, eps, swap, _reduction(reduction, size_average, reduce))

def poisson_nll_loss(input, target, log_input=True, full=False, size_average=None, eps=1e-8, reduce=None, reduction="mean"):
    return aten.poisson_nll_loss(input, target, log_input, full, eps, _reduction(reduction, size_average, reduce))
)py";

class Library {
public:
    explicit Library(const std::string& text) : module(kCommon + text) {
        compile(module, static_cast<int>(Limits().nesting));
    }

    Module module;
};

} // namespace

const Module& torchLibrary() {
    static const Library kLibrary(kTorch);
    return kLibrary.module;
}

const Module& tensorLibrary() {
    static const Library kLibrary(kTensor);
    return kLibrary.module;
}

const Module& functionalLibrary() {
    static const Library kLibrary(std::string(kActivations) + kLayers + kLosses);
    return kLibrary.module;
}

} // namespace retrograde::script
