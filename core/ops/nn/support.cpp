#include "core/ops/nn/support.h"

#include "core/ops/support/setting.h"
#include "core/ops/support/strides.h"
#include "core/tensor/loop.h"

#include <algorithm>
#include <numeric>

namespace retrograde::nn {
namespace {

RgStrides matrixStrides(const Array& array) {
    return {array.strides[array.dim() - 2], array.strides.back()};
}

void multiplyIntegers(Int alpha, const Array& a, const Array& b, Int beta, const Array& result,
                      const std::array<Int, 3>& offsets) {
    const auto element = [](const Array& matrix, Int offset, Int row, Int column) {
        const RgStrides strides = matrixStrides(matrix);
        // Unsigned, so that overflow wraps as it does under PyTorch.
        return reinterpret_cast<std::uint64_t*>(address(matrix, offset + row * strides.row + column * strides.column));
    };
    for (Int row = 0; row < result.size(-2); ++row) {
        for (Int column = 0; column < result.size(-1); ++column) {
            std::uint64_t sum = 0;
            for (Int inner = 0; inner < a.sizes.back(); ++inner) {
                sum += *element(a, offsets[0], row, inner) * *element(b, offsets[1], inner, column);
            }
            std::uint64_t& to = *element(result, offsets[2], row, column);
            to = alpha * sum + (beta == 0 ? 0 : beta * to);
        }
    }
}

void multiplyOne(double alpha, const Array& a, const Array& b, double beta, const Array& c,
                 const std::array<Int, 3>& at) {
    const Int m = c.size(-2);
    const Int n = c.size(-1);
    const Int k = a.size(-1);
    if (c.dtype == DType::Float64) {
        rg_gemm_f64(m, n, k, alpha, a.data<double>() + at[0], matrixStrides(a), b.data<double>() + at[1],
                    matrixStrides(b), beta, c.mutableData<double>() + at[2], matrixStrides(c));
    } else if (isFloating(c.dtype)) {
        rg_gemm_f32(m, n, k, static_cast<float>(alpha), a.data<float>() + at[0], matrixStrides(a),
                    b.data<float>() + at[1], matrixStrides(b), static_cast<float>(beta), c.mutableData<float>() + at[2],
                    matrixStrides(c));
    } else {
        multiplyIntegers(ops::settingAs<Int>(alpha), a, b, ops::settingAs<Int>(beta), c, at);
    }
}

} // namespace

DType commonType(const Arguments& op, std::initializer_list<std::string_view> names) {
    const DType dtype = op.tensor(*names.begin()).dtype();
    for (const std::string_view name : names) {
        if (const Tensor& tensor = op.tensor(name)) {
            require(tensor.dtype() == dtype, "{} needs one dtype, but {} is {} and {} is {}", op.schema().name,
                    *names.begin(), dtype, name, tensor.dtype());
        }
    }
    return dtype;
}

DType floatingType(const Arguments& op, std::initializer_list<std::string_view> names) {
    const DType dtype = commonType(op, names);
    if (!isDifferentiable(dtype)) {
        throw OpError(
            fmt::format("{} is not implemented for {}; it needs a floating dtype", op.schema().name, dtypeName(dtype)),
            "NotImplementedError");
    }
    return dtype;
}

Shape perDimension(const Arguments& op, std::string_view name, Int count) {
    Shape values = op[name].shape();
    if (values.size() == 1) {
        return Shape(count, values[0]);
    }
    require(std::ssize(values) == count, "{}: {} must have 1 or {} entries, but is {}", op.schema().name, name, count,
            values);
    return values;
}

Shape leading(const Shape& sizes, Int count) {
    return {sizes.begin(), sizes.begin() + count};
}

Shape trailing(const Shape& sizes, Int count) {
    return {sizes.end() - count, sizes.end()};
}

Shape joined(Shape first, const Shape& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

Shape dimensionRange(Int begin, Int end) {
    Shape dimensions(std::max<Int>(end - begin, 0));
    std::iota(dimensions.begin(), dimensions.end(), begin);
    return dimensions;
}

Array fresh(const OpCall& op, const Shape& sizes, DType dtype) {
    return op.hasValues() ? Array::empty(sizes, dtype) : Array::shapeOnly(Layout::contiguous(sizes, dtype));
}

Array packedOr(const Tensor& tensor, const Shape& sizes, DType dtype, double otherwise) {
    return tensor ? tensor.array().packed(dtype) : Array::full(sizes, dtype, otherwise);
}

Array reshaped(const Array& array, const Shape& sizes) {
    Array result = array.packed();
    result.sizes = sizes;
    result.strides = contiguousStrides(sizes);
    return result;
}

Array permuted(const Array& array, const Shape& order) {
    return array.viewed(ops::permuted(array, order));
}

Array narrowed(const Array& array, Int dimension, Int start, Int length) {
    return array.viewed(ops::narrowed(array, dimension, start, length));
}

Array laidOut(const Array& array, const Layout& layout) {
    if (!array.hasValues()) {
        return Array::shapeOnly(layout);
    }
    const bool sameOrder = array.strides == layout.strides || (array.isContiguous() && layout.isContiguous());
    if (array.dtype == layout.dtype && array.sizes == layout.sizes && sameOrder) {
        return array;
    }
    Array result = Array::empty(layout);
    copyInto(result, array);
    return result;
}

bool suggestsChannelsLast(const Layout& layout) {
    if ((layout.dim() != 4 && layout.dim() != 5) || layout.strides[1] == 0) {
        return false;
    }
    Int least = 0;
    for (const Int d : layout.dim() == 4 ? Shape{1, 3, 2, 0} : Shape{1, 4, 3, 2, 0}) {
        if (layout.sizes[d] == 0 || layout.strides[d] < least || (d == 0 && least == layout.strides[1])) {
            return false;
        }
        least = layout.strides[d] * layout.sizes[d];
    }
    return true;
}

void setImageOutput(OpCall& op, const Array& result, bool channelsLast) {
    const Layout layout =
        channelsLast ? ops::channelsLast(result.sizes, result.dtype) : Layout::contiguous(result.sizes, result.dtype);
    Array output = laidOut(result, layout);
    output.strides = layout.strides;
    op.setOutput(std::move(output));
}

void* address(const Array& array, Int element) {
    return array.buffer->data() + (array.offset + element) * heldSize(array.dtype);
}

double sumOf(const Array& packed, Int first, Int count) {
    return packed.dtype == DType::Float64 ? rg_sum_f64(packed.data<double>() + first, count)
                                          : rg_sum_f32(packed.data<float>() + first, count);
}

void multiplyMatrices(double alpha, const Array& a, const Array& b, double beta, const Array& result) {
    const Shape batch = leading(result.sizes, result.dim() - 2);
    if (result.numel() == 0) {
        return;
    }
    constexpr Int kMultiplicationsPerOperation = 16;
    const Int grain = grainFor(result.size(-2) * result.size(-1) * a.size(-1) / kMultiplicationsPerOperation);
    forEachRun<3>(batch, {&a.strides, &b.strides, &result.strides}, [&](auto first, auto steps, Int count) {
        parallelFor(count, grain, [&](Int begin, Int end) {
            for (Int i = begin; i < end; ++i) {
                multiplyOne(alpha, a, b, beta, result,
                            {first[0] + i * steps[0], first[1] + i * steps[1], first[2] + i * steps[2]});
            }
        });
    });
}

Layout pointwiseLayout(std::initializer_list<Layout> operands, DType dtype) {
    Shape sizes;
    for (const Layout& operand : operands) {
        sizes = broadcastShapes(sizes, operand.sizes);
    }
    for (const Layout& operand : operands) {
        if (operand.sizes == sizes && !operand.hasInternalOverlap()) {
            Layout layout = operand.denseLike();
            layout.dtype = dtype;
            return layout;
        }
    }
    return Layout::contiguous(sizes, dtype);
}

Shape outputMask(const NodeCall& node, std::initializer_list<std::string_view> inputs) {
    Shape mask;
    for (const std::string_view input : inputs) {
        mask.push_back(node.has(input) && node.needs(input));
    }
    return mask;
}

void giveAll(NodeCall& node, std::initializer_list<std::string_view> inputs, const Tensors& gradients) {
    const Tensor* gradient = gradients.data();
    for (const std::string_view input : inputs) {
        if (*gradient && node.has(input) && node.needs(input)) {
            node.give(input, *gradient);
        }
        ++gradient;
    }
}

Values withArguments(Values arguments, const NodeCall& node, const std::vector<std::string>& names) {
    for (const std::string& name : names) {
        arguments.push_back(node[name]);
    }
    return arguments;
}

std::string withoutDefaults(std::string_view parameters) {
    std::string result;
    bool inDefault = false;
    for (const char c : parameters) {
        inDefault = c == '=' || (inDefault && c != ',');
        if (!inDefault) {
            result += c;
        }
    }
    return result;
}

std::vector<std::string> parameterNames(std::string_view parameters) {
    const Schema schema = Schema::parse(fmt::format("op(Tensor self{}{})", parameters.empty() ? "" : ", ", parameters));
    std::vector<std::string> names(schema.parameters.size() - 1);
    std::transform(schema.parameters.begin() + 1, schema.parameters.end(), names.begin(),
                   [](const Parameter& parameter) { return parameter.name; });
    return names;
}

} // namespace retrograde::nn
