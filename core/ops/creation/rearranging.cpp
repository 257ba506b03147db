// Rarer ops that only move elements: the copies of views, and others.

#include "core/ops/families.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/reference.h"
#include "core/ops/support/strides.h"

namespace retrograde::ops {
namespace {

struct ViewCopy {
    const char* view;
    const char* node;
    const char* sample;
};

constexpr ViewCopy kViewCopies[] = {
    {"alias", "AliasBackward0_copy", "real(2,3)"},
    {"expand", "ExpandBackward0_copy", "real(1,3), [2, 3]"},
    {"permute", "PermuteBackward0_copy", "real(2,3), [1, 0]"},
    {"split_with_sizes", "SplitWithSizesBackward0_copy", "real(3,2), [2, 1]"},
    {"squeeze.dim", "SqueezeBackward1_copy", "real(1,3), 0"},
    {"t", "TBackward0_copy", "real(2,3)"},
    {"transpose.int", "TransposeBackward0_copy", "real(2,3), 0, 1"},
    {"unbind.int", "UnbindBackward0_copy", "real(2,3)"},
    {"unfold", "UnfoldBackward0_copy", "real(5), 0, 2, 2"},
    {"unsqueeze", "UnsqueezeBackward0_copy", "real(2,3), 1"},
    {"view", "ViewBackward0_copy", "real(2,3), [3, 2]"},
    {"narrow", "NarrowCopyBackward0", "real(2,4), 1, 1, 2"},
};

void defineViewCopy(Registry& registry, const ViewCopy& copy) {
    const OpDef& view = *registry.find(copy.view);
    const Schema& schema = view.schema;
    const auto reference = [&schema](const Arguments& op) {
        const Values given(op.values().begin(), op.values().begin() + std::ssize(schema.parameters));
        Tensors results = callAll(schema.name == "view" ? "reshape" : schema.overload.str(), given);
        for (Tensor& result : results) {
            result = aten("clone", result, "contiguous_format");
        }
        return results;
    };
    const std::string name = schema.name + "_copy" + schema.text.substr(schema.name.size());
    defineByReference(registry,
                      {name, copy.node, "self", "", reference, copy.sample, "", view.facts.tags & kSplits, SIZE_MAX});
    registry.amend(name.substr(0, name.find('('))).returnsList = view.returnsList;
}

Tensors rotated(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    const Shape dims = wrapDims(op["dims"].shape(), self.dim());
    if (dims.size() != 2 || self.dim() < 2) {
        refuse("rot90 needs two dimensions, but got {} of shape {}", shapeText(dims), shapeText(self.sizes()));
    }
    Tensor result = aten("clone", self);
    for (std::int64_t turn = 0; turn < (op["k"].integer() % 4 + 4) % 4; ++turn) {
        result = aten("transpose.int", aten("flip", result, Shape{dims[1]}), dims[0], dims[1]);
    }
    return {result};
}

Tensors blockDiagonal(const Arguments& op) {
    Value::List blocks;
    std::int64_t width = 0;
    for (const Tensor& tensor : op["tensors"].tensors()) {
        if (!tensor || tensor.dim() > 2) {
            refuse("block_diag needs tensors of at most two dimensions");
        }
        width += blocks.emplace_back(aten("atleast_2d", tensor)).size(1);
    }
    for (std::int64_t before = 0; Tensor & block : blocks) {
        const std::int64_t own = block.size(1);
        block = aten("constant_pad_nd", block, Shape{before, width - before - own});
        before += own;
    }
    return {blocks.empty() ? zeros({1, 0}, DType::Float32) : aten("cat", blocks, 0)};
}

Tensors shuffledChannels(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    const std::int64_t groups = op["groups"].integer();
    if (self.dim() < 3 || groups < 1 || self.size(1) % groups != 0) {
        refuse("channel_shuffle cannot split the channels of shape {} into {} groups", shapeText(self.sizes()), groups);
    }
    const Tensor grouped = aten("unflatten.int", self, 1, Shape{groups, self.size(1) / groups});
    return {reshape(aten("clone", aten("transpose.int", grouped, 1, 2), "contiguous_format"), self.sizes())};
}

Tensors putFlat(const Arguments& op) {
    const auto flat = [&](std::string_view name) { return reshape(op.tensor(name), {op.tensor(name).numel()}); };
    return {reshape(aten("index_put", flat("self"), Value::List{flat("index")}, flat("source"), op["accumulate"]),
                    op.tensor("self").sizes())};
}

Tensors unpooled(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    const Shape image = op["output_size"].shape();
    const std::int64_t leading = self.dim() - std::ssize(image);
    if (leading < 1 || op.tensor("indices").sizes() != self.sizes()) {
        refuse("{} needs indices of the shape of its input, {}", op.schema().name, shapeText(self.sizes()));
    }
    Shape sizes(self.sizes().begin(), self.sizes().begin() + leading);
    Shape flat = sizes;
    flat.push_back(numel(image));
    sizes.insert(sizes.end(), image.begin(), image.end());
    const auto planes = [&](const Tensor& tensor) { return aten("flatten.using_ints", tensor, leading); };
    return {
        reshape(aten("scatter.src", zeros(flat, self.dtype()), -1, planes(op.tensor("indices")), planes(self)), sizes)};
}

Tensors reducedByIndex(const Arguments& op) {
    const Tensor& source = op.tensor("source");
    Tensor index = reshape(op.tensor("index"), {op.tensor("index").numel()});
    const std::int64_t dim = wrapDims({op["dim"].integer()}, std::max<std::int64_t>(source.dim(), 1))[0];
    for (std::int64_t d = dim + 1; d < source.dim(); ++d) {
        index = unsqueeze(index, -1);
    }
    index = to(source.dim() == 0 ? reshape(index, {}) : expand(index, source.sizes()), DType::Int64);
    return atenAll("scatter_reduce.two", op["self"], dim, index, source, op["reduce"], op["include_self"]);
}

Tensors renormalized(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    if (self.dim() < 2 || !(op["p"].real() > 0)) {
        refuse("renorm needs two or more dimensions and a positive p");
    }
    Shape others = allDims(self.dim());
    others.erase(others.begin() + wrapDims({op["dim"].integer()}, self.dim())[0]);
    const Tensor norm = aten("linalg_vector_norm", self, op["p"], others, true);
    const Tensor isShort = aten("logical_not", gt(norm, op["maxnorm"]));
    return {
        where(isShort, self, self * (op["maxnorm"].real() / (aten("masked_fill.Scalar", norm, isShort, 1) + 1e-7)))};
}

} // namespace

void defineRearrangingOps(Registry& registry) {
    for (const ViewCopy& copy : kViewCopies) {
        defineViewCopy(registry, copy);
    }
    const ReferenceOp table[] = {
        {"rot90(Tensor self, int k=1, int[] dims=[0,1])", "Rot90Backward0", "self", "", rotated, "real(2,3)"},
        {"block_diag(Tensor[] tensors)", "BlockDiagBackward0", "tensors", "", blockDiagonal, "[real(2,3), real(2)]"},
        {"channel_shuffle(Tensor self, SymInt groups)", "ChannelShuffleBackward0", "self", "", shuffledChannels,
         "real(1,6,2), 2"},
        {"put(Tensor self, Tensor index, Tensor source, bool accumulate=False)", "PutBackward0", "self source",
         "index source:source", putFlat, "real(2,3), longs(4,1), real(2)", "put_"},
        {"max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size)", "MaxUnpool2DBackward0", "self", "indices",
         unpooled, "real(2,1,1), index<4>(2,1,1), [2, 2]"},
        {"max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, int[3] padding)",
         "MaxUnpool3DBackward0", "self", "indices", unpooled,
         "real(2,1,1,1), index<8>(2,1,1,1), [2, 2, 2], [2, 2, 2], [0, 0, 0]"},
        {"index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, bool include_self=True)",
         "IndexReduceBackward0", "self source", "index self source result=0", reducedByIndex,
         "real(3,2), 0, longs(2,0,2), real(3,2), 'mean'", "index_reduce_"},
        {"renorm(Tensor self, Scalar p, int dim, Scalar maxnorm)", "RenormBackward0", "self", "self", renormalized,
         "real(3,2), 2, 0, 1.5", "renorm_"},
    };
    for (const ReferenceOp& op : table) {
        defineByReference(registry, op);
    }
    // Its answer is no tensor, so there is nothing to compute.
    registry.op("equal(Tensor self, Tensor other)").forward([](OpCall&) {});
}

} // namespace retrograde::ops
