#include "core/load/script/syntax/ast.h"

#include <array>

namespace retrograde::script {

std::string_view spelling(Operator op) {
    static constexpr auto kSpellings =
        std::to_array<std::string_view>({"+",      "-",  "*",      "/",  "//", "%", "**",  "@",    "&",  "|",
                                         "^",      "<<", ">>",     "==", "!=", "<", "<=",  ">",    ">=", "is",
                                         "is not", "in", "not in", "-",  "+",  "~", "not", "abs()"});
    static_assert(kSpellings.size() == static_cast<size_t>(Operator::Absolute) + 1);
    return kSpellings[static_cast<size_t>(op)];
}

} // namespace retrograde::script
