#include "core/load/exported/model.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde {

std::string DeclaredInput::typeText() const {
    std::vector<std::string> texts(sizes.size());
    std::transform(sizes.begin(), sizes.end(), texts.begin(), [](const DeclaredSize& size) {
        if (size.name.empty()) {
            return std::to_string(size.offset);
        }
        return (size.factor == 1 ? "" : fmt::format("{}*", size.factor)) + size.name +
               (size.offset == 0 ? "" : fmt::format("{:+}", size.offset));
    });
    return fmt::format("{}[{}]", dtypeName(dtype), exported::commaSeparated(texts));
}

namespace exported {

int Listing::add(std::string line) {
    // A name from the file must not start a line of its own.
    std::replace_if(line.begin(), line.end(), [](unsigned char c) { return c < ' '; }, ' ');
    text_ += line;
    text_ += '\n';
    return ++lines_;
}

void UnsupportedOps::refuseIfAny() const {
    constexpr std::size_t kNodesShown = 8;
    std::string list;
    for (const auto& [op, nodes] : nodesByOp_) {
        const std::size_t shown = std::min(nodes.size(), kNodesShown);
        list += fmt::format("\n  {} (node{} {}{})", op, nodes.size() > 1 ? "s" : "",
                            commaSeparated({nodes.begin(), nodes.begin() + static_cast<std::ptrdiff_t>(shown)}),
                            shown < nodes.size() ? fmt::format(" and {} more", nodes.size() - shown) : "");
    }
    if (!list.empty()) {
        throw Unsupported("the model has ops that are not supported; `retrograde record SCRIPT` takes any op:" + list);
    }
}

std::string commaSeparated(const std::vector<std::string>& items) {
    std::string text;
    for (const std::string& item : items) {
        text += (&item == items.data() ? "" : ", ") + item;
    }
    return text;
}

} // namespace exported
} // namespace retrograde
