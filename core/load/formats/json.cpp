#include "core/load/formats/json.h"

#include <algorithm>

namespace retrograde {

Json Json::operator[](std::string_view key) const {
    Json field;
    field.name_ = key;
    if (*this) {
        const auto object = get<simdjson::dom::object>("an object");
        for (auto each = object.begin(), end = object.end(); each != end && !field.element_; ++each) {
            // Keys are short and most differ at once, so this beats a call to memcmp.
            if (std::ranges::equal(each.key(), key, std::equal_to())) {
                field.element_ = each.value();
            }
        }
    }
    return field;
}

Json Json::at(std::size_t position) const {
    simdjson::dom::element value;
    if (get<simdjson::dom::array>("a list").at(position).get(value) != simdjson::SUCCESS) {
        reject("a longer list");
    }
    return Json(value, name_);
}

std::size_t Json::index(std::size_t bound) const {
    const std::int64_t value = integer();
    if (value < 0 || static_cast<std::uint64_t>(value) >= bound) {
        throw Corrupt("\"" + std::string(name_) + "\" is " + std::to_string(value) + ", which is out of range");
    }
    return static_cast<std::size_t>(value);
}

void Json::reject(const char* expected) const {
    throw Corrupt("\"" + std::string(name_) + (*this ? "\" is not " : "\" is missing; it should be ") + expected);
}

Json parseJson(simdjson::dom::parser& parser, std::string_view text) {
    simdjson::dom::element root;
    if (parser.parse(text.data(), text.size()).get(root) != simdjson::SUCCESS || !root.is_object()) {
        throw Corrupt("it is not a JSON object");
    }
    return Json(root);
}

} // namespace retrograde
