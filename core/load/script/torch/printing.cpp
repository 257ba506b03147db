// A tensor as PyTorch prints it under its default options.

#include "core/load/script/torch/bindings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>

namespace retrograde::script {
namespace {

constexpr size_t kLineWidth = 80;
constexpr int64_t kLargestUnabridged = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr int64_t kGap = -1;
constexpr std::string_view kOpening = "tensor(";

class ElementPrinter {
public:
    explicit ElementPrinter(Array values)
        : values_(std::move(values)), abridged_(values_.numel() > kLargestUnabridged) {
        if (isComplex(values_.dtype)) {
            const Array resolved = values_.packed();
            imaginary_ = std::make_unique<ElementPrinter>(resolved.part(1));
            values_ = resolved.part(0);
        }
        std::vector<int64_t> shown;
        collectShown(0, 0, shown);
        if (isFloating(values_.dtype)) {
            // Zeros, NaNs and infinities have no say in the notation or the width.
            std::erase_if(shown, [&](int64_t position) {
                return values_.at(position) == 0 || !std::isfinite(values_.at(position));
            });
            chooseNotation(shown);
        }
        for (const int64_t position : shown) {
            width_ = std::max(width_, element(position).size());
        }
    }

    std::string block(size_t dimension, int64_t prefix) const {
        if (dimension == values_.sizes.size()) {
            return fmt::format("{:>{}}", element(prefix), width_) + imaginaryPart(prefix);
        }
        const size_t indent = kOpening.size() + dimension;
        const size_t blankLines = values_.sizes.size() - dimension - 1;
        const size_t elementWidth = width_ + 2 + (imaginary_ ? imaginary_->width_ + 1 : 0);
        const size_t perLine =
            blankLines > 0 ? 1 : std::max<size_t>(1, (kLineWidth - std::min(indent, kLineWidth)) / elementWidth);
        const std::string lineBreak =
            "," + std::string(std::max<size_t>(blankLines, 1), '\n') + std::string(indent + 1, ' ');
        std::string text;
        size_t count = 0;
        for (const int64_t index : indicesAlong(dimension)) {
            text += count == 0 ? "" : count % perLine == 0 ? lineBreak : ", ";
            text += index != kGap    ? block(dimension + 1, prefix * values_.sizes[dimension] + index)
                    : blankLines > 0 ? "..."
                                     : " ...";
            ++count;
        }
        return "[" + text + "]";
    }

private:
    enum class Notation : uint8_t { Whole, Fixed, Scientific };

    std::vector<int64_t> indicesAlong(size_t dimension) const {
        const int64_t size = values_.sizes[dimension];
        std::vector<int64_t> indices;
        for (int64_t index = 0; index < size; ++index) {
            if (abridged_ && index == kEdgeItems && size > 2 * kEdgeItems) {
                indices.push_back(kGap);
                index = size - kEdgeItems;
            }
            indices.push_back(index);
        }
        return indices;
    }

    void collectShown(size_t dimension, int64_t prefix, std::vector<int64_t>& shown) const {
        Budget::spend();
        checkStack();
        if (dimension == values_.sizes.size()) {
            shown.push_back(prefix);
            return;
        }
        for (const int64_t index : indicesAlong(dimension)) {
            if (index != kGap) {
                collectShown(dimension + 1, prefix * values_.sizes[dimension] + index, shown);
            }
        }
    }

    void chooseNotation(const std::vector<int64_t>& positions) {
        double smallest = INFINITY;
        double largest = 0;
        for (const int64_t position : positions) {
            const double magnitude = std::abs(values_.at(position));
            smallest = std::min(smallest, magnitude);
            largest = std::max(largest, magnitude);
            notation_ = magnitude != std::ceil(magnitude) ? Notation::Fixed : notation_;
        }
        if (largest / smallest > 1000 || largest > 1e8 || smallest < 1e-4) {
            notation_ = Notation::Scientific;
        }
    }

    std::string element(int64_t position) const {
        if (!isFloating(values_.dtype)) {
            const int64_t integer = values_.integerAt(position);
            return values_.dtype != DType::Bool ? std::to_string(integer) : integer != 0 ? "True" : "False";
        }
        const double real = values_.at(position);
        if (!std::isfinite(real)) {
            return repr(real);
        }
        return notation_ == Notation::Whole   ? fmt::format("{:.0f}.", real)
               : notation_ == Notation::Fixed ? fmt::format("{:.4f}", real)
                                              : fmt::format("{:.4e}", real);
    }

    std::string imaginaryPart(int64_t position) const {
        if (!imaginary_) {
            return {};
        }
        const std::string part = imaginary_->element(position);
        return (part.starts_with('-') ? "" : "+") + part + "j";
    }

    /// Of a complex tensor, the real parts. Each part has a notation of its own.
    Array values_;
    std::unique_ptr<ElementPrinter> imaginary_;
    bool abridged_;
    Notation notation_ = Notation::Whole;
    size_t width_ = 1;
};

std::vector<std::string> remarksOn(const Tensor& tensor) {
    std::vector<std::string> remarks;
    const bool showsElements = tensor.numel() > 0 && tensor.hasValues();
    if (!showsElements && (tensor.numel() > 0 || tensor.dim() != 1)) {
        remarks.push_back("size=" + repr(makeTuple(Items(tensor.sizes().begin(), tensor.sizes().end()))));
    }
    const DType dtype = tensor.dtype();
    if (dtype != DType::Float32 &&
        (!showsElements || (dtype != DType::Int64 && dtype != DType::Bool && dtype != DType::Complex64))) {
        remarks.push_back(fmt::format("dtype=torch.{}", dtypeName(dtype)));
    }
    try {
        if (const auto node = engine().gradFn(tensor)) {
            remarks.push_back(fmt::format("grad_fn=<{}>", node->name.str()));
        } else if (tensor.requiresGrad()) {
            remarks.emplace_back("requires_grad=True");
        }
    } catch (const ModelError&) {
        remarks.emplace_back("grad_fn=<Invalid>");
    }
    return remarks;
}

} // namespace

std::string TensorObject::repr() {
    std::string text(kOpening);
    text += tensor.numel() == 0 ? "[]" : tensor.hasValues() ? ElementPrinter(tensor.array()).block(0, 0) : "...";
    size_t lineLength = text.size() - text.rfind('\n') + 1;
    for (const std::string& remark : remarksOn(tensor)) {
        const bool fits = lineLength + remark.size() + 2 <= kLineWidth;
        text += (fits ? ", " : ",\n" + std::string(kOpening.size(), ' ')) + remark;
        lineLength = (fits ? lineLength + 2 : kOpening.size()) + remark.size();
    }
    return text + ")";
}

} // namespace retrograde::script
