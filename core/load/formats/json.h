#pragma once

#include <simdjson.h>

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace retrograde {

/// A file breaks its format. The message says how, and the reader adds where.
class Corrupt : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// A JSON value whose readers throw Corrupt. A missing field reads as null, and null as an empty list.
class Json {
public:
    Json() = default;
    explicit Json(simdjson::dom::element element, std::string_view name = "a value") : element_(element), name_(name) {}

    explicit operator bool() const { return element_ && !element_->is_null(); }
    bool isObject() const { return element_ && element_->is_object(); }
    bool isList() const { return element_ && element_->is_array(); }
    bool isText() const { return element_ && element_->is_string(); }
    bool isFlag() const { return element_ && element_->is_bool(); }
    bool isInteger() const { return element_ && element_->is_int64(); }

    /// `key` must outlive the result.
    Json operator[](std::string_view key) const;
    Json at(std::size_t position) const;

    std::int64_t integer() const { return get<std::int64_t>("an integer"); }
    std::int64_t integerOr(std::int64_t fallback) const { return *this ? integer() : fallback; }
    /// An integer in [0, bound).
    std::size_t index(std::size_t bound) const;
    double real() const { return get<double>("a number"); }
    /// Null is false.
    bool flag() const { return *this && get<bool>("true or false"); }
    std::string_view text() const { return get<std::string_view>("a string"); }
    std::string_view textOr(std::string_view fallback) const { return *this ? text() : fallback; }

    template <class Visit>
    void forEach(Visit&& visit) const {
        if (*this) {
            for (const simdjson::dom::element item : get<simdjson::dom::array>("a list")) {
                visit(Json(item, name_));
            }
        }
    }

    template <class Visit>
    void forEachField(Visit&& visit) const {
        if (*this) {
            for (const simdjson::dom::key_value_pair field : get<simdjson::dom::object>("an object")) {
                visit(field.key, Json(field.value, name_));
            }
        }
    }

private:
    template <class T>
    T get(const char* expected) const {
        T value{};
        if (!element_ || element_->get(value) != simdjson::SUCCESS) {
            reject(expected);
        }
        return value;
    }
    [[noreturn]] void reject(const char* expected) const;

    std::optional<simdjson::dom::element> element_;
    std::string_view name_;
};

/// The result is valid until the parser's next use.
Json parseJson(simdjson::dom::parser& parser, std::string_view text);

} // namespace retrograde
