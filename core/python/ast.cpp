#include "core/python/ast.h"

#include <algorithm>
#include <array>

namespace retrograde::python {

std::string_view spelling(Operator op) {
    static constexpr auto kSpellings =
        std::to_array<std::string_view>({"+",      "-",  "*",      "/",  "//", "%", "**",  "@",    "&",  "|",
                                         "^",      "<<", ">>",     "==", "!=", "<", "<=",  ">",    ">=", "is",
                                         "is not", "in", "not in", "-",  "+",  "~", "not", "abs()"});
    static_assert(kSpellings.size() == static_cast<size_t>(Operator::Absolute) + 1);
    return kSpellings[static_cast<size_t>(op)];
}

std::string_view Expr::lastName() const {
    return kind == ExprKind::Name || kind == ExprKind::Attribute ? std::string_view(text) : std::string_view();
}

bool Expr::lastNameIsAnyOf(std::initializer_list<std::string_view> names) const {
    return std::ranges::find(names, lastName()) != names.end();
}

const Expr& Expr::root() const {
    const Expr* at = this;
    while (at->kind == ExprKind::Attribute) {
        at = at->operands[0];
    }
    return *at;
}

} // namespace retrograde::python
