// Padding, and the unfolding of padded images into patches.
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/resample.h"

#include <algorithm>

namespace retrograde::nn {
namespace {

/// A list of pads holds (before, after) for the last dimension, then for the one before it, and so on.
void checkPads(const Shape& sizes, const Shape& pads) {
    require(pads.size() % 2 == 0 && pads.size() / 2 <= sizes.size(), "pad {} does not fit shape {}", pads, sizes);
    for (const Int pad : pads) {
        require(pad > -(Int{1} << 60) && pad < Int{1} << 60, "pad {} is out of range", pads);
    }
}

AxisMaps borderMaps(const Arguments& op, Int rank, bool reflects) {
    const Shape& sizes = op.tensor("self").sizes();
    checkImages(op, sizes, rank);
    const Shape pads = perDimension(op, "padding", 2 * rank);
    checkPads(sizes, pads);
    AxisMaps maps(rank);
    for (Int d = 0; d < rank; ++d) {
        const Int size = trailing(sizes, rank)[d];
        const Int before = pads[2 * (rank - 1 - d)];
        const Int after = pads[2 * (rank - 1 - d) + 1];
        require(size + before + after > 0 && (!reflects || std::max(before, after) < size),
                "{}: padding {} is too large for shape {}", op.schema().name, pads, sizes);
        maps[d] = {size, size + before + after, [=](Int output, Taps& taps) {
                       const Int position = output - before;
                       const Int border = std::clamp<Int>(position, 0, size - 1);
                       taps.push_back({reflects ? 2 * border - position : border, 1});
                   }};
    }
    return maps;
}

Tensor padCircularly(const Tensor& self, const Shape& pads) {
    const Int rank = std::ssize(pads) / 2;
    const Int first = self.dim() - rank;
    require(first == 1 || first == 2, "circular pad {} does not fit shape {}", pads, self.sizes());
    const auto before = [&](Int d) { return pads[2 * (self.dim() - 1 - d)]; };
    const auto after = [&](Int d) { return pads[2 * (self.dim() - 1 - d) + 1]; };
    const auto positive = [](Int count) { return std::max<Int>(count, 0); };
    Shape sizes = self.sizes();
    for (Int d = first; d < self.dim(); ++d) {
        require(std::max(before(d), after(d)) <= sizes[d], "circular pad {} wraps round shape {} more than once", pads,
                self.sizes());
        sizes[d] += before(d) + after(d);
    }
    Tensor result = aten("new_empty", self, sizes);
    Tensor inside = result;
    Tensor kept = self;
    for (Int d = first; d < self.dim(); ++d) {
        inside = slice(inside, d, positive(before(d)), sizes[d] - positive(after(d)));
        kept = slice(kept, d, positive(-before(d)), self.size(d) - positive(-after(d)));
    }
    aten("copy_", inside, kept);
    const auto copyWithin = [&](Int d, Int to, Int from, Int count) {
        if (count > 0) {
            const Tensor target = slice(result, d, to, to + count);
            aten("copy_", target, slice(result, d, from, from + count));
        }
    };
    for (Int d = first; d < self.dim(); ++d) {
        copyWithin(d, 0, sizes[d] - before(d) - positive(after(d)), before(d));
        copyWithin(d, sizes[d] - after(d), positive(before(d)), after(d));
    }
    return result;
}

Tensor pad(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    const Shape pads = op["pad"].shape();
    const std::string& mode = op["mode"].string();
    const double value = op["value"].isNone() ? 0 : op["value"].real();
    checkPads(self.sizes(), pads);
    if (mode == "constant") {
        return aten("constant_pad_nd", self, pads, value);
    }
    require(value == 0, "padding mode '{}' takes no value", mode);
    require(!pads.empty() && pads.size() <= 6, "padding mode '{}' works on 1 to 3 dimensions", mode);
    if (mode == "circular") {
        return padCircularly(self, pads);
    }
    require(mode == "reflect" || mode == "replicate", "there is no padding mode '{}'", mode);
    return aten(fmt::format("{}_pad{}d", mode == "reflect" ? "reflection" : "replication", pads.size() / 2), self,
                pads);
}

/// Along each dimension of an image, lists for each tap of the kernel what every patch reads.
struct Patches {
    AxisMaps maps;
    Shape kernel;
    Shape counts;
};

Patches patchesOf(const Arguments& op, const Shape& image) {
    floatingType(op, {"self"});
    Patches patches{AxisMaps(2), perDimension(op, "kernel_size", 2), {}};
    for (Int d = 0; d < 2; ++d) {
        const Int size = image[d];
        const Int kernel = patches.kernel[d];
        const Int dilation = perDimension(op, "dilation", 2)[d];
        const Int padding = perDimension(op, "padding", 2)[d];
        const Int stride = perDimension(op, "stride", 2)[d];
        require(std::min({kernel, dilation, stride, padding + 1}) > 0 &&
                    std::max({kernel, dilation, padding}) <= INT32_MAX && size + 2 * padding > dilation * (kernel - 1),
                "{}: no patch of size {} fits an image of size {}", op.schema().name, patches.kernel, image);
        const Int count = (size + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1;
        patches.counts.push_back(count);
        patches.maps[d] = {size, kernel * count, [=](Int output, Taps& taps) {
                               const Int source = output % count * stride - padding + output / count * dilation;
                               if (source >= 0 && source < size) {
                                   taps.push_back({source, 1});
                               }
                           }};
    }
    return patches;
}

void unfold(OpCall& op) {
    const Array self = op.array("self");
    checkImages(op, self.sizes, 2);
    const auto [maps, kernel, counts] = patchesOf(op, trailing(self.sizes, 2));
    const Shape batch = leading(self.sizes, self.dim() - 3);
    const Shape split{numel(batch) * self.size(-3), kernel[0], counts[0], kernel[1], counts[1]};
    op.setOutput(reshaped(permuted(reshaped(resample(self, maps), split), {0, 1, 3, 2, 4}),
                          joined(batch, {self.size(-3) * numel(kernel), numel(counts)})));
}

void fold(OpCall& op) {
    const Array self = op.array("self");
    checkImages(op, self.sizes, 1);
    const auto [maps, kernel, counts] = patchesOf(op, perDimension(op, "output_size", 2));
    require(self.size(-2) % numel(kernel) == 0 && self.size(-1) == numel(counts),
            "col2im: shape {} does not hold {} patches of size {}", self.sizes, counts, kernel);
    const Shape planes = joined(leading(self.sizes, self.dim() - 2), {self.size(-2) / numel(kernel)});
    const Array split = reshaped(self, joined({numel(planes)}, joined(kernel, counts)));
    const Shape sizes = joined(planes, {maps[0].outputSize, maps[1].outputSize});
    op.setOutput(resampleTransposed(reshaped(permuted(split, {0, 1, 3, 2, 4}), sizes), maps));
}

void definePatchOps(Registry& registry) {
    constexpr const char* kOptions = "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride";
    const std::vector<std::string> names = parameterNames(kOptions);
    registry.op(fmt::format("im2col(Tensor self, {})", kOptions))
        .forward(unfold)
        .node("Im2ColBackward0", {"self"})
        .derivative([names](NodeCall& node) {
            node.give("self",
                      call("col2im", withArguments({node.grad(), trailing(node.sizes("self"), 2)}, node, names)));
        })
        .sample([](Sampler& s) -> Values {
            return {s.tensor({1, 2, 3, 4}), Shape{2, 2}, Shape{1, 2}, Shape{1, 0}, Shape{2, 1}};
        });
    registry.op(fmt::format("col2im(Tensor self, int[2] output_size, {})", kOptions))
        .forward(fold)
        .node("Col2ImBackward0", {"self"})
        .derivative(
            [names](NodeCall& node) { node.give("self", call("im2col", withArguments({node.grad()}, node, names))); })
        .sample([](Sampler& s) -> Values {
            return {s.tensor({1, 8, 4}), Shape{3, 4}, Shape{2, 2}, Shape{1, 2}, Shape{1, 0}, Shape{2, 1}};
        });
}

void defineBorderPad(Registry& registry, Int rank, bool reflects) {
    const auto sample = [rank](Sampler& s) -> Values {
        return {s.tensor(joined({1, 1}, Shape(rank, 3))), leading({2, 1, 0, 1, 1, 0}, 2 * rank)};
    };
    defineLinearImageOp(registry, {fmt::format("{}_pad{}d", reflects ? "reflection" : "replication", rank),
                                   fmt::format("{}Pad{}D", reflects ? "Reflection" : "Replication", rank),
                                   fmt::format("int[{}] padding", 2 * rank),
                                   [=](const Arguments& op) { return borderMaps(op, rank, reflects); }, sample});
}

} // namespace

void definePadding(Registry& registry) {
    for (Int rank = 1; rank <= 3; ++rank) {
        defineBorderPad(registry, rank, true);
        defineBorderPad(registry, rank, false);
    }
    registry.op("pad(Tensor self, int[] pad, str mode='constant', float? value=None)").composite(pad);
    definePatchOps(registry);
}

} // namespace retrograde::nn
