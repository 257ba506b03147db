// Every operand is first given all the equation's *axes* in one order, those of the output first, with size 1 where
// it lacks one. Then pairs are contracted by `bmm`, and an axis is summed as soon as no other operand has it.
#include "core/ops/nn/einsum.h"

#include "core/ops/nn/formulas.h"
#include "core/ops/nn/support.h"

#include <algorithm>
#include <map>

namespace retrograde::nn {
namespace {

constexpr char kEllipsis = '.';

/// The subscripts without spaces, and with an ellipsis as one character.
std::string subscriptsOf(std::string_view text) {
    std::string subscripts;
    for (std::size_t i = 0; i < text.size(); ++i) {
        const char c = text[i];
        if (c == kEllipsis) {
            require(text.substr(i, 3) == "..." && subscripts.find(kEllipsis) == std::string::npos,
                    "einsum: dots in '{}' must form one ellipsis", text);
            i += 2;
        } else if (c != ' ') {
            require((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'),
                    "einsum: subscripts must be letters, but got '{}'", text);
        }
        if (c != ' ') {
            subscripts += c;
        }
    }
    return subscripts;
}

/// For each operand, the axis of each of its dimensions.
struct Axes {
    std::vector<Shape> ofOperand;
    Int outputCount = 0;
    Int count = 0;
};

Axes axesOf(std::string_view equation, const std::vector<Tensor>& operands) {
    const std::size_t arrow = equation.find("->");
    const std::string_view inputs = equation.substr(0, arrow);
    require(std::count(inputs.begin(), inputs.end(), ',') + 1 == std::ssize(operands),
            "einsum: '{}' is not an equation for {} operands", equation, operands.size());

    std::vector<std::string> terms(operands.size());
    std::map<char, Int> uses;
    Int ellipsisRank = 0;
    for (std::size_t i = 0, start = 0; i < operands.size(); ++i) {
        const std::size_t comma = inputs.find(',', start);
        terms[i] = subscriptsOf(inputs.substr(start, comma - start));
        start = comma + 1;
        const bool hasEllipsis = terms[i].find(kEllipsis) != std::string::npos;
        const Int unnamed = operands[i].dim() - (std::ssize(terms[i]) - hasEllipsis);
        require(hasEllipsis ? unnamed >= 0 : unnamed == 0, "einsum: operand {} of '{}' does not fit its shape {}", i,
                equation, operands[i].sizes());
        ellipsisRank = std::max(ellipsisRank, unnamed);
        for (const char label : terms[i]) {
            ++uses[label];
        }
    }

    Axes axes;
    std::map<char, Int> first;
    const auto place = [&](char label) {
        const bool isNew = first.emplace(label, axes.count).second;
        axes.count += !isNew ? 0 : label == kEllipsis ? ellipsisRank : 1;
        return isNew;
    };
    if (arrow != std::string_view::npos) {
        for (const char label : subscriptsOf(equation.substr(arrow + 2))) {
            require((label == kEllipsis || uses.contains(label)) && place(label),
                    "einsum: output subscript {} of '{}' is repeated, or is in no operand", label, equation);
        }
    } else {
        for (const auto& [label, count] : uses) {
            if (label == kEllipsis || count == 1) {
                place(label);
            }
        }
    }
    axes.outputCount = axes.count;
    for (const auto& entry : uses) {
        place(entry.first);
    }

    axes.ofOperand.resize(operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i) {
        const Int unnamed = operands[i].dim() - (std::ssize(terms[i]) - 1);
        for (const char label : terms[i]) {
            const Int end = first[label] + (label == kEllipsis ? ellipsisRank : 1);
            axes.ofOperand[i] =
                joined(axes.ofOperand[i], dimensionRange(end - (label == kEllipsis ? unnamed : 1), end));
        }
    }
    return axes;
}

Tensor aligned(Tensor operand, const Shape& axes, Int axisCount) {
    Shape order(axisCount, -1);
    Int dimension = 0;
    for (const Int axis : axes) {
        if (const Int earlier = order[axis]; earlier >= 0) {
            require(operand.size(earlier) == operand.size(dimension),
                    "einsum: a subscript is repeated for sizes {} and {}", operand.size(earlier),
                    operand.size(dimension));
            operand = aten("movedim.int", call("diagonal", {operand, 0, earlier, dimension}), -1, earlier);
        } else {
            order[axis] = dimension++;
        }
    }
    for (Int& source : order) {
        if (source < 0) {
            operand = unsqueeze(operand, source = dimension++);
        }
    }
    return permute(operand, order);
}

/// Both operands have the axes of `summed`, which stay in the result with size 1.
Tensor contract(Tensor left, Tensor right, const Shape& summed) {
    if (summed.empty()) {
        return left * right;
    }
    Shape batch;
    Shape rows;
    Shape columns;
    for (Int axis = 0; axis < left.dim(); ++axis) {
        if (std::find(summed.begin(), summed.end(), axis) == summed.end()) {
            (left.size(axis) == 1 ? columns : right.size(axis) == 1 ? rows : batch).push_back(axis);
        }
    }
    // With the sides swapped, the product has its axes in the output's order.
    if (!rows.empty() && !columns.empty() && columns.back() < rows.front()) {
        std::swap(left, right);
        std::swap(rows, columns);
    }
    const auto extent = [](const Tensor& x, const Shape& axes) {
        Int count = 1;
        for (const Int axis : axes) {
            count *= x.size(axis);
        }
        return count;
    };
    const Shape leftOrder = joined(joined(batch, rows), joined(summed, columns));
    const Shape rightOrder = joined(joined(batch, summed), joined(columns, rows));
    Shape sizes;
    Shape inverse(left.dim());
    for (const Int axis : leftOrder) {
        const bool isSummed = std::find(summed.begin(), summed.end(), axis) != summed.end();
        inverse[axis] = std::ssize(sizes);
        sizes.push_back(isSummed ? 1 : left.size(axis) == 1 ? right.size(axis) : left.size(axis));
    }
    const Int items = extent(left, batch);
    const Int inner = extent(left, summed);
    const Tensor a = reshape(permute(left, leftOrder), {items, extent(left, rows), inner});
    const Tensor b = reshape(permute(right, rightOrder), {items, inner, extent(right, columns)});
    return permute(view(aten("bmm", a, b), sizes), inverse);
}

/// `holders` counts, for each axis, the operands in which it is not of size 1.
Tensor contractPair(Tensor a, Tensor b, Shape& holders, Int outputCount) {
    Shape shared;
    Shape onlyInA;
    Shape onlyInB;
    for (Int axis = outputCount; axis < a.dim(); ++axis) {
        const bool inA = a.size(axis) != 1;
        const bool inB = b.size(axis) != 1;
        holders[axis] -= inA && inB;
        if (holders[axis] == 1 && (inA || inB)) {
            (!inB ? onlyInA : !inA ? onlyInB : shared).push_back(axis);
            holders[axis] = 0;
        }
    }
    if (!onlyInA.empty()) {
        a = sum(a, onlyInA, true);
    }
    if (!onlyInB.empty()) {
        b = sum(b, onlyInB, true);
    }
    return contract(a, b, shared);
}

} // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands, const Shape& path) {
    const Axes axes = axesOf(equation, operands);
    require(path.empty() || path.size() == 2 * (operands.size() - 1), "einsum: path {} does not fit {} operands", path,
            operands.size());
    std::vector<Tensor> pending(operands.size());
    Shape holders(axes.count, 0);
    Shape sizes(axes.count, 1);
    for (std::size_t i = 0; i < operands.size(); ++i) {
        pending[i] = aligned(operands[i], axes.ofOperand[i], axes.count);
        for (Int axis = 0; axis < axes.count; ++axis) {
            if (const Int size = pending[i].size(axis); size != 1) {
                require(sizes[axis] == 1 || sizes[axis] == size,
                        "einsum: operand {} of '{}' has size {} where an earlier one has {}", i, equation, size,
                        sizes[axis]);
                sizes[axis] = size;
                ++holders[axis];
            }
        }
    }
    for (std::size_t step = 0; pending.size() > 1; step += 2) {
        const Int i = path.empty() ? 0 : std::min(path[step], path[step + 1]);
        const Int j = path.empty() ? 1 : std::max(path[step], path[step + 1]);
        require(i >= 0 && i < j && j < std::ssize(pending), "einsum: path {} names no pair of operands", path);
        const Tensor result = contractPair(pending[i], pending[j], holders, axes.outputCount);
        pending.erase(pending.begin() + j);
        pending.erase(pending.begin() + i);
        pending.insert(path.empty() ? pending.begin() : pending.end(), result);
    }
    if (axes.count == axes.outputCount) {
        return pending[0];
    }
    return operands.size() > 1 ? view(pending[0], leading(sizes, axes.outputCount))
                               : sum(pending[0], dimensionRange(axes.outputCount, axes.count));
}

} // namespace retrograde::nn
