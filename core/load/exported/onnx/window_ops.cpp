// Convolution and pooling.
#include "core/load/exported/onnx/lowering.h"
#include "core/ops/support/strides.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

namespace retrograde::exported::onnx {
namespace {

using ops::operator/;

/// The attributes that convolution and pooling share.
struct Window {
    Window(Op op, Shape kernelSizes)
        : kernel(std::move(kernelSizes)), rank(kernel.size()), input(spatial(op[0].sizes())) {
        strides = op.attribute("strides", Shape(rank, 1)).shape();
        dilations = op.attribute("dilations", Shape(rank, 1)).shape();
        pads = op.attribute("pads", Shape(2 * rank, 0)).shape();
        expect(input.size() == rank && strides.size() == rank && dilations.size() == rank && pads.size() == 2 * rank,
               "a kernel, strides and pads for each spatial dimension");
        mode = op.attribute("auto_pad", "NOTSET").string();
        for (std::size_t d = 0; d < rank; ++d) {
            expect(strides[d] > 0, "positive strides");
            if (mode.starts_with("SAME")) {
                const Int lastStart = (input[d] - 1) / strides[d] * strides[d];
                spread(d, std::max<Int>(span(d) + lastStart - input[d], 0));
            }
        }
    }

    Int span(std::size_t d) const { return numel({dilations[d], kernel[d] - 1}) + 1; }

    void spread(std::size_t d, Int total) {
        const Int half = total >> 1;
        pads[d] = mode == "SAME_UPPER" ? half : total - half;
        pads[rank + d] = total - pads[d];
    }

    Shape before() const { return {pads.begin(), pads.begin() + std::ssize(kernel)}; }

    /// ATen's layers pad both sides alike.
    bool isEven() const {
        for (std::size_t d = 0; d < rank; ++d) {
            if (pads[d] < 0 || pads[d] != pads[rank + d]) {
                return false;
            }
        }
        return true;
    }

    /// Its pools also pad by no more than half the kernel.
    bool suitsPool() const {
        return isEven() && std::ranges::equal(before(), kernel, [](Int pad, Int size) { return pad <= size / 2; });
    }

    /// Applies the pads, times `sign`, as an op of their own.
    Tensor padded(const Tensor& x, const Value& value, Int sign = 1) const {
        Shape lastFirst;
        for (std::size_t d = rank; d-- > 0;) {
            lastFirst.insert(lastFirst.end(), {sign * pads[d], sign * pads[rank + d]});
        }
        return aten("constant_pad_nd", x, lastFirst, value);
    }

    /// What is left for the layer to pad.
    Shape padding() const { return isEven() ? before() : Shape(rank, 0); }

    Shape kernel;
    std::size_t rank;
    Shape input;
    Shape strides;
    Shape dilations;
    Shape pads;
    std::string mode;
};

Tensor convolution(Op op) {
    const Window window(op, spatial(op[1].sizes()));
    return aten("convolution", window.isEven() ? op[0] : window.padded(op[0], 0), op[1], op.optional(2), window.strides,
                window.padding(), window.dilations, false, Shape(window.rank, 0), op.attribute("group", 1));
}

Tensor transposedConvolution(Op op) {
    Window window(op, spatial(op[1].sizes()));
    const Shape extra = op.attribute("output_padding", Shape(window.rank, 0)).shape();
    const Shape wanted = op.attribute("output_shape").shape();
    expect(extra.size() == window.rank && (wanted.empty() || wanted.size() == window.rank),
           "a size for each spatial dimension");
    for (std::size_t d = 0; d < window.rank && (!wanted.empty() || window.mode.starts_with("SAME")); ++d) {
        const Int whole = numel({window.strides[d], window.input[d] - 1}) + extra[d] + window.span(d);
        const Int size = wanted.empty() ? numel({window.input[d], window.strides[d]}) : wanted[d];
        window.spread(d, std::max<Int>(whole - size, 0));
        window.pads[window.rank + d] += std::min<Int>(whole - size, 0);
    }
    Tensor result = aten("convolution", op[0], op[1], window.isEven() ? op.optional(2) : Tensor(), window.strides,
                         window.padding(), window.dilations, true, extra, op.attribute("group", 1));
    if (window.isEven()) {
        return result;
    }
    const Tensor cropped = window.padded(result, 0, -1);
    Shape channels(window.rank + 1, 1);
    channels.front() = -1;
    return op.has(2) ? aten("add.Tensor", cropped, ops::reshape(op[2], channels)) : cropped;
}

/// A pool that ATen has no single op for: the windows become a last dimension.
class Pool : public Window {
public:
    explicit Pool(Op op)
        : Window(op, op.attribute("kernel_shape").shape()),
          roundsUp(op.attribute("ceil_mode", 0).boolean() && !mode.starts_with("SAME")) {}

    /// `padding` fills the declared pads, and `beyond` what the last window overhangs them by.
    Tensor windows(const Tensor& x, const Value& padding, const Value& beyond) const {
        Tensor result = padded(x, padding);
        for (std::size_t d = 0; d < rank; ++d) {
            const Int axis = static_cast<Int>(d) + 2;
            const Int room = result.size(axis) - span(d);
            const Int lastStart = (room + strides[d] - 1) / strides[d] * strides[d];
            // A window that would start in the padding at the end is left out.
            if (roundsUp && lastStart < input[d] + pads[d]) {
                result = paddedAlong(result, axis, 0, lastStart - room, beyond);
            } else if (roundsUp) {
                result = paddedAlong(result, axis, 0, lastStart - strides[d] - room, beyond);
            }
            result =
                aten("slice.Tensor", aten("unfold", result, axis, span(d), strides[d]), -1, 0, span(d), dilations[d]);
        }
        return aten("flatten.using_ints", result, x.dim(), -1);
    }

    bool roundsUp;
};

/// Where each element lies in the whole tensor, in the order that the op asks for.
Tensor flatPositions(Op op) {
    const Tensor x = op[0];
    Shape order = ops::allDims(x.dim());
    Shape sizes = x.sizes();
    if (op.attribute("storage_order", 0).boolean()) {
        std::reverse(order.begin() + 2, order.end());
        std::reverse(sizes.begin() + 2, sizes.end());
    }
    return aten("permute", ops::reshape(aten("arange", x.numel()), sizes), order);
}

Tensors maxPool(Op op) {
    const Pool pool(op);
    const Tensor x = op[0];
    if (pool.suitsPool() && isFloating(x.dtype()) && op.node.outputs.size() == 1) {
        return {aten(fmt::format("max_pool{}d", pool.rank), x, pool.kernel, pool.strides, pool.before(), pool.dilations,
                     pool.roundsUp)};
    }
    const double lowest = -std::numeric_limits<double>::infinity();
    const Tensor wide = isFloating(x.dtype()) ? x : ops::to(x, DType::Float64);
    const Tensors largest = atenAll("max.dim", pool.windows(wide, lowest, lowest), -1, true);
    Tensors results{ops::to(aten("squeeze.dim", largest[0], -1), x.dtype())};
    if (op.node.outputs.size() > 1) {
        results.push_back(
            aten("squeeze.dim", aten("gather", pool.windows(flatPositions(op), -1, -1), -1, largest[1]), -1));
    }
    return results;
}

Tensor averagePool(Op op) {
    const Pool pool(op);
    const bool countsPadding = op.attribute("count_include_pad", 0).boolean();
    if (pool.suitsPool() && pool.dilations == Shape(pool.rank, 1)) {
        return aten(fmt::format("avg_pool{}d", pool.rank), op[0], pool.kernel, pool.strides, pool.before(),
                    pool.roundsUp, countsPadding);
    }
    const Tensor counts = ops::sum(pool.windows(aten("ones_like", op[0]), countsPadding ? 1 : 0, 0), {-1});
    return ops::sum(pool.windows(op[0], 0, 0), {-1}) / counts;
}

Shape spatialAxes(const Tensor& x) {
    return spatial(ops::allDims(x.dim()));
}

} // namespace

void addWindowOps(Lowerings& table) {
    table.add("Conv", convolution);
    table.add("ConvTranspose", transposedConvolution);
    table.add("MaxPool", maxPool);
    table.add("AveragePool", averagePool);
    table.add("GlobalAveragePool", [](Op op) { return aten("mean.dim", op[0], spatialAxes(op[0]), true); });
    table.add("GlobalMaxPool", [](Op op) { return aten("amax", op[0], spatialAxes(op[0]), true); });
    table.add("LpPool", [](Op op) {
        return aten("linalg_vector_norm", Pool(op).windows(op[0], 0, 0), op.attribute("p", 2), Shape{-1}, false);
    });
    table.add("GlobalLpPool",
              [](Op op) { return aten("linalg_vector_norm", op[0], op.attribute("p", 2), spatialAxes(op[0]), true); });
}

} // namespace retrograde::exported::onnx
