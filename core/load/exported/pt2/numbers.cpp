#include "core/load/exported/pt2/numbers.h"

#include <algorithm>
#include <cmath>

namespace retrograde::exported::pt2 {
namespace {

using V = const Values&;
/// Holds every int64 exactly.
using Wide = long double;

Wide at(V operands, std::size_t position) {
    return operands[position].is<double>() ? static_cast<Wide>(operands[position].real())
                                           : static_cast<Wide>(operands[position].integer());
}

Value whole(Wide number) {
    if (!(number >= -0x1p63L && number < 0x1p63L)) {
        throw OpError("the number does not fit in int64", "OverflowError");
    }
    return static_cast<std::int64_t>(number);
}

/// An integer if all the operands are.
Value like(V operands, Wide number) {
    const bool isReal =
        std::any_of(operands.begin(), operands.end(), [](const Value& value) { return value.is<double>(); });
    return isReal ? Value(static_cast<double>(number)) : whole(number);
}

Wide quotient(V operands) {
    if (at(operands, 1) == 0) {
        throw OpError("division by zero", "ZeroDivisionError");
    }
    return at(operands, 0) / at(operands, 1);
}

const NumberOp kOps[] = {
    {"_operator.add", 2, [](V v) { return like(v, at(v, 0) + at(v, 1)); }},
    {"_operator.sub", 2, [](V v) { return like(v, at(v, 0) - at(v, 1)); }},
    {"_operator.mul", 2, [](V v) { return like(v, at(v, 0) * at(v, 1)); }},
    {"_operator.truediv", 2, [](V v) { return Value(static_cast<double>(quotient(v))); }},
    {"_operator.floordiv", 2, [](V v) { return like(v, std::floor(quotient(v))); }},
    {"_operator.mod", 2, [](V v) { return like(v, at(v, 0) - std::floor(quotient(v)) * at(v, 1)); }},
    {"_operator.pow", 2,
     [](V v) {
         return at(v, 1) < 0 ? Value(std::pow(v[0].real(), v[1].real())) : like(v, std::pow(at(v, 0), at(v, 1)));
     }},
    {"_operator.neg", 1, [](V v) { return like(v, -at(v, 0)); }},
    {"_operator.pos", 1, [](V v) { return v[0]; }},
    {"_operator.eq", 2, [](V v) { return Value(at(v, 0) == at(v, 1)); }},
    {"_operator.ne", 2, [](V v) { return Value(at(v, 0) != at(v, 1)); }},
    {"_operator.lt", 2, [](V v) { return Value(at(v, 0) < at(v, 1)); }},
    {"_operator.le", 2, [](V v) { return Value(at(v, 0) <= at(v, 1)); }},
    {"_operator.gt", 2, [](V v) { return Value(at(v, 0) > at(v, 1)); }},
    {"_operator.ge", 2, [](V v) { return Value(at(v, 0) >= at(v, 1)); }},
    {"_operator.and_", 2, [](V v) { return Value(v[0].integer() & v[1].integer()); }},
    {"_operator.or_", 2, [](V v) { return Value(v[0].integer() | v[1].integer()); }},
    {"math.trunc", 1, [](V v) { return whole(std::trunc(at(v, 0))); }},
    {"math.floor", 1, [](V v) { return whole(std::floor(at(v, 0))); }},
    {"math.ceil", 1, [](V v) { return whole(std::ceil(at(v, 0))); }},
    {"torch.sym_int", 1, [](V v) { return whole(std::trunc(at(v, 0))); }},
    {"torch.sym_float", 1, [](V v) { return Value(v[0].real()); }},
    {"torch.sym_not", 1, [](V v) { return Value(!v[0].boolean()); }},
    {"torch.sym_max", 2, [](V v) { return like(v, std::max(at(v, 0), at(v, 1))); }},
    {"torch.sym_min", 2, [](V v) { return like(v, std::min(at(v, 0), at(v, 1))); }},
    {"torch.sym_ite", 3, [](V v) { return v[v[0].boolean() ? 1 : 2]; }},
    {"torch._sym_sqrt", 1, [](V v) { return Value(std::sqrt(v[0].real())); }},
};

} // namespace

const NumberOp* findNumberOp(std::string_view target) {
    const auto* op = std::find_if(std::begin(kOps), std::end(kOps),
                                  [&](const NumberOp& candidate) { return candidate.target == target; });
    return op == std::end(kOps) ? nullptr : op;
}

} // namespace retrograde::exported::pt2
