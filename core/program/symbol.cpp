#include "core/program/symbol.h"

#include <mutex>
#include <unordered_set>

namespace retrograde {
namespace {

struct TextHash {
    using is_transparent = void;
    std::size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
};

struct SymbolTable {
    std::mutex mutex;
    std::unordered_set<std::string, TextHash, std::equal_to<>> texts;
};

} // namespace

Symbol::Symbol(std::string_view text) {
    if (text.empty()) {
        return;
    }
    // Never destroyed: a worker may still hold symbols while the process exits.
    static auto& table = *new SymbolTable;
    const std::scoped_lock lock(table.mutex);
    const auto found = table.texts.find(text);
    text_ = found != table.texts.end() ? &*found : &*table.texts.emplace(text).first;
}

const std::string& Symbol::str() const {
    static const std::string nothing;
    return text_ != nullptr ? *text_ : nothing;
}

} // namespace retrograde
