#include "core/analysis/shrink/sizes.h"

#include "core/ops/ops.h"

#include <algorithm>
#include <set>

namespace retrograde::shrinking {
namespace {

constexpr std::int64_t kSmallEnough = 4;

constexpr std::string_view kSizeNames =
    " size shape sizes split_size split_sizes normalized_shape output_size length N C HxW group groups k num_classes "
    "hidden_size ";
constexpr std::string_view kOffsetNames = " start end index storage_offset ";

/// Changes the integers of the parameters that have one of the names.
void mapIntegers(Statement& statement, std::string_view names,
                 const std::function<std::int64_t(std::int64_t)>& change) {
    const OpDef* op = statement.opcode == Opcode::Op ? builtinOps().find(statement.name.str()) : nullptr;
    for (std::size_t i = 0; op != nullptr && i < std::min(statement.operands.size(), op->schema.parameters.size());
         ++i) {
        Operand& operand = statement.operands[i];
        if (names.find(" " + op->schema.parameters[i].name + " ") == std::string_view::npos) {
            continue;
        }
        if (operand.is<std::int64_t>()) {
            operand = change(operand.integer());
        } else if (operand.is<Operand::Integers>()) {
            Shape list = operand.shape();
            std::transform(list.begin(), list.end(), list.begin(), change);
            operand = list;
        }
    }
}

struct Rescaling {
    std::int64_t from;
    std::int64_t to;
    /// Four gates of 32 units shrink with the 32.
    bool withMultiples;
    /// So does the place where a slice starts.
    bool withOffsets;

    std::int64_t operator()(std::int64_t size) const {
        return size == from || (withMultiples && size > 0 && size % from == 0) ? size / from * to : size;
    }
};

Sketch rescaled(Sketch sketch, const Rescaling& rescaling) {
    forEachStatement(sketch.main, [&](Statement& statement) {
        std::transform(statement.sizes.begin(), statement.sizes.end(), statement.sizes.begin(), rescaling);
        mapIntegers(statement, kSizeNames, rescaling);
        if (rescaling.withOffsets) {
            mapIntegers(statement, kOffsetNames, [&](std::int64_t offset) {
                return offset <= 1 || offset > INT32_MAX
                           ? offset
                           : std::max<std::int64_t>(1, offset * rescaling.to / rescaling.from);
            });
        }
    });
    return sketch;
}

/// The largest first.
std::set<std::int64_t, std::greater<>> largeSizes(const Sketch& sketch) {
    std::set<std::int64_t, std::greater<>> sizes;
    forEachStatement(sketch.main, [&](const Statement& statement) {
        if (!statement.like) {
            std::copy_if(statement.sizes.begin(), statement.sizes.end(), std::inserter(sizes, sizes.end()),
                         [](std::int64_t size) { return size > kSmallEnough; });
        }
    });
    return sizes;
}

std::set<std::int64_t> splitSizes(Sketch sketch) {
    std::set<std::int64_t> sizes;
    forEachStatement(sketch.main, [&](Statement& statement) {
        mapIntegers(statement, " split_size ",
                    [&](std::int64_t size) { return size > 2 ? *sizes.insert(size).first : size; });
    });
    return sizes;
}

std::vector<Rescaling> rescalingsOf(std::int64_t size) {
    std::vector<Rescaling> rescalings;
    for (const std::int64_t to : {std::int64_t{2}, std::int64_t{3}, kSmallEnough, std::int64_t{6}, size / 2}) {
        for (int variant = 0; variant < 4 && to < size; ++variant) {
            rescalings.push_back({size, to, variant % 2 == 1, variant >= 2});
        }
    }
    // A view may split the size into factors, none of which is the size of an input.
    for (const std::int64_t factor : {64, 32, 16, 8, 4}) {
        if (size % factor == 0 && factor < size) {
            rescalings.push_back({factor, 2, true, true});
        }
    }
    return rescalings;
}

/// Lets a view work out its largest size, so that it follows whatever its input becomes.
void inferLargestSize(Statement& statement) {
    const bool reshapes = statement.opcode == Opcode::Op && factsOf(statement.name).has(kReshapes);
    if (!reshapes) {
        return;
    }
    Operand& shape = statement.operands.at(1);
    Shape sizes = shape.shape();
    const auto largest = std::max_element(sizes.begin(), sizes.end());
    const bool infersOne = std::count(sizes.begin(), sizes.end(), -1) > 0;
    if (largest != sizes.end() && *largest > kSmallEnough && !infersOne) {
        *largest = -1;
        shape = sizes;
    }
}

} // namespace

void shrinkSizes(Sketch& sketch, const std::function<bool(const Sketch&)>& stillFails) {
    const auto adopt = [&](Sketch candidate) {
        const bool isGood = stillFails(candidate);
        if (isGood) {
            sketch = std::move(candidate);
        }
        return isGood;
    };
    const auto shrinkOneSize = [&] {
        for (const std::int64_t size : largeSizes(sketch)) {
            for (const Rescaling& rescaling : rescalingsOf(size)) {
                if (adopt(rescaled(sketch, rescaling))) {
                    return true;
                }
            }
        }
        return false;
    };
    // Left to the search, a split would simply end up with one part.
    for (const std::int64_t part : splitSizes(sketch)) {
        adopt(rescaled(sketch, {part, 2, true, true}));
    }
    for (const bool infer : {false, true}) {
        if (Sketch loose = sketch; infer && !largeSizes(sketch).empty()) {
            forEachStatement(loose.main, inferLargestSize);
            adopt(std::move(loose));
        }
        while (shrinkOneSize()) {
        }
    }
}

} // namespace retrograde::shrinking
