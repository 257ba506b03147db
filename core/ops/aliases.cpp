// Second names that PyTorch has for some ops.

#include "core/ops/families.h"
#include "core/ops/support/definition.h"

namespace retrograde::ops {
namespace {

struct Alias {
    std::string_view name;
    std::string_view original;
};

/// Each overload of the original, in place too, gets the second name with the same suffix.
constexpr Alias kFamilies[] = {
    {"absolute", "abs"},
    {"negative", "neg"},
    {"arccos", "acos"},
    {"arcsin", "asin"},
    {"arctan", "atan"},
    {"arctan2", "atan2"},
    {"arccosh", "acosh"},
    {"arcsinh", "asinh"},
    {"arctanh", "atanh"},
    {"fix", "trunc"},
    {"clip", "clamp"},
    {"subtract", "sub"},
    {"multiply", "mul"},
    {"divide", "div"},
    {"greater", "gt"},
    {"greater_equal", "ge"},
    {"less", "lt"},
    {"less_equal", "le"},
    {"not_equal", "ne"},
    {"concat", "cat"},
    {"concatenate", "cat"},
    {"moveaxis", "movedim"},
    {"ger", "outer"},
    {"row_stack", "vstack"},
    {"__and__", "bitwise_and"},
    {"__or__", "bitwise_or"},
    {"__xor__", "bitwise_xor"},
    {"__iand__", "bitwise_and_"},
    {"__ior__", "bitwise_or_"},
    {"__ixor__", "bitwise_xor_"},
};

constexpr Alias kOverloads[] = {
    {"true_divide.Tensor", "div.Tensor"},
    {"true_divide.Scalar", "div.Scalar"},
    {"swapdims", "transpose.int"},
};

void define(Registry& registry, std::string_view overload, const OpDef& original) {
    const std::string& text = original.schema.text;
    OpBuilder op = registry.op(fmt::format("{}{}", overload, text.substr(text.find('('))));
    op.composite(
        [&original](const Arguments& call) { return retrograde::call(original.schema.overload.str(), call.values()); });
    if (!original.samples.empty()) {
        op.sample(original.samples.front());
    }
}

} // namespace

void defineAliasOps(Registry& registry) {
    for (const auto& [name, original] : kFamilies) {
        for (const std::string_view mark : {"", "_"}) {
            if (!mark.empty() && name.ends_with('_')) {
                continue;
            }
            // A copy, since defining an op changes the registry's lists.
            const std::vector<const OpDef*> overloads = registry.overloadsOf(fmt::format("{}{}", original, mark));
            for (const OpDef* op : overloads) {
                define(registry, fmt::format("{}{}", name, op->schema.overload.str().substr(original.size())), *op);
            }
        }
    }
    for (const auto& [name, original] : kOverloads) {
        define(registry, name, *registry.find(original));
    }
    registry.op("swapaxes(Tensor self, int axis0, int axis1)")
        .composite([](const Arguments& op) { return call("transpose.int", op.values()); })
        .sample(arguments("real(2,3), 0, 1"));
}

} // namespace retrograde::ops
