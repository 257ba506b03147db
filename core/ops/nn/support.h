// What the shape rules and kernels of this folder share.
#pragma once

#include "core/autograd/op.h"
#include "core/kernels/layers.h"
#include "core/kernels/parallel.h"

#include <fmt/format.h>

namespace retrograde::nn {

using Int = std::int64_t;

template <class T>
decltype(auto) shown(const T& value) {
    if constexpr (std::is_same_v<T, Shape>) {
        return shapeText(value);
    } else if constexpr (std::is_same_v<T, DType>) {
        return dtypeName(value);
    } else {
        return (value);
    }
}

/// Throws OpError unless `holds`. The message is only put together then; it takes shapes and dtypes too.
template <class... Parts>
void require(bool holds, const char* message, const Parts&... parts) {
    if (!holds) [[unlikely]] {
        throw OpError(fmt::format(fmt::runtime(message), shown(parts)...));
    }
}

/// Requires the named tensors to be of one floating type, which it returns. Those that are None are skipped.
DType floatingType(const Arguments& op, std::initializer_list<std::string_view> names);
/// The same without the need to be floating.
DType commonType(const Arguments& op, std::initializer_list<std::string_view> names);

/// A list argument that gives one number for each of `count` dimensions, or one for all.
Shape perDimension(const Arguments& op, std::string_view name, Int count);

Shape leading(const Shape& sizes, Int count);
Shape trailing(const Shape& sizes, Int count);
Shape joined(Shape first, const Shape& second);
/// begin, begin + 1, ..., end - 1.
Shape dimensionRange(Int begin, Int end);

/// Contiguous and uninitialised, or a shape alone if the op has no values.
Array fresh(const OpCall& op, const Shape& sizes, DType dtype);
/// A packed argument, or an array of `otherwise` if it is None.
Array packedOr(const Tensor& tensor, const Shape& sizes, DType dtype, double otherwise);
Array reshaped(const Array& array, const Shape& sizes);
Array permuted(const Array& array, const Shape& order);
Array narrowed(const Array& array, Int dimension, Int start, Int length);
/// The same values, broadcast and converted to `layout`. Shares the memory if it is laid out so already.
Array laidOut(const Array& array, const Layout& layout);

/// Whether the strides are in channels-last order. A layout that is also contiguous, as with one channel, is not.
bool suggestsChannelsLast(const Layout& layout);
/// Declares a contiguous result as the next output, moved to channels-last if that is asked for.
void setImageOutput(OpCall& op, const Array& result, bool channelsLast);

inline RgType kernelType(DType dtype) {
    return dtype == DType::Float64 ? RG_F64 : RG_F32;
}
/// The address of an element, counted from the first, for the kernels' untyped interface.
void* address(const Array& array, Int element = 0);
double sumOf(const Array& packed, Int first, Int count);
/// result = alpha * a * b + beta * result, over the last two dimensions and for each index of the others.
void multiplyMatrices(double alpha, const Array& a, const Array& b, double beta, const Array& result);

/// The layout that a pointwise op gives its result.
Layout pointwiseLayout(std::initializer_list<Layout> operands, DType dtype);

/// Fills a dense array with function(inputs[i]...), in the element type of `result`.
template <class Function, class... Inputs>
void mapInto(const Array& result, Function function, const Inputs&... inputs) {
    const auto run = [&]<class T>(T* to, const auto*... from) {
        parallelFor(result.numel(), kParallelGrain, [=](Int begin, Int end) {
            for (Int i = begin; i < end; ++i) {
                to[i] = static_cast<T>(function(from[i]...));
            }
        });
    };
    withFloating(result.dtype,
                 [&]<class T>(T) { run(result.mutableData<T>(), laidOut(inputs, result).template data<T>()...); });
}

/// Declares the next output and fills it with function(inputs[i]...).
template <class Function, class... Inputs>
void mapToOutput(OpCall& op, DType dtype, Function function, const Inputs&... inputs) {
    const Array result = op.output(pointwiseLayout({inputs.layout()...}, dtype));
    if (op.hasValues()) {
        mapInto(result, function, inputs.array()...);
    }
}

/// For fused backward ops: which of the node's inputs need a gradient, and handing their results over.
Shape outputMask(const NodeCall& node, std::initializer_list<std::string_view> inputs);
void giveAll(NodeCall& node, std::initializer_list<std::string_view> inputs, const Tensors& gradients);
/// `arguments`, followed by the node's own arguments of these names.
Values withArguments(Values arguments, const NodeCall& node, const std::vector<std::string>& names);
/// A backward op repeats the parameters of its forward op, but with no defaults.
std::string withoutDefaults(std::string_view parameters);
/// The names in a parameter list such as "Scalar beta=1, Scalar threshold=20".
std::vector<std::string> parameterNames(std::string_view parameters);

} // namespace retrograde::nn
