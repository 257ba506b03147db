#pragma once

#include "core/tensor/errors.h"
#include "core/tensor/layout.h"

#include <concepts>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace retrograde {

/// One argument of an op, where `T` stands for a tensor. Devices, layouts and memory formats are
/// strings ("cpu", "strided", "channels_last"), lists of bools are lists of integers, and a list of
/// optional tensors holds default-constructed `T`s. A Python number may stand where a tensor is expected.
template <class T>
class BasicValue {
public:
    using Integers = std::vector<std::int64_t>;
    using Reals = std::vector<double>;
    using List = std::vector<T>;
    using Variant =
        std::variant<std::monostate, bool, std::int64_t, double, DType, std::string, Integers, Reals, T, List>;

    BasicValue() = default;
    BasicValue(std::nullopt_t) {}
    template <std::same_as<bool> Bool>
    BasicValue(Bool value) : held_(value) {}
    template <std::integral Integer>
        requires(!std::same_as<Integer, bool>)
    BasicValue(Integer value) : held_(static_cast<std::int64_t>(value)) {}
    BasicValue(double value) : held_(value) {}
    BasicValue(DType value) : held_(value) {}
    BasicValue(std::string value) : held_(std::move(value)) {}
    BasicValue(const char* value) : held_(std::string(value)) {}
    BasicValue(Integers value) : held_(std::move(value)) {}
    BasicValue(const Shape& value) : held_(Integers(value.begin(), value.end())) {}
    BasicValue(Reals value) : held_(std::move(value)) {}
    /// An undefined tensor becomes None.
    BasicValue(T value) {
        if (value) {
            held_ = std::move(value);
        }
    }
    BasicValue(List value) : held_(std::move(value)) {}

    template <class Held>
    bool is() const {
        return std::holds_alternative<Held>(held_);
    }
    bool isNone() const { return is<std::monostate>(); }
    bool isNumber() const { return is<bool>() || is<std::int64_t>() || is<double>(); }
    bool isTensor() const { return is<T>(); }
    bool isTensorList() const { return is<List>(); }
    const Variant& variant() const { return held_; }

    // Each reader throws a TypeError for a value of another kind. Numbers convert among themselves.
    double real() const { return number<double>(); }
    std::int64_t integer() const { return number<std::int64_t>(); }
    bool boolean() const { return number<bool>(); }
    DType dtype() const { return get<DType>("a dtype"); }
    const std::string& string() const { return get<std::string>("a string"); }
    /// None gives an undefined tensor.
    const T& tensor() const {
        static const T undefined{};
        return isNone() ? undefined : get<T>("a tensor");
    }
    const List& tensors() const { return get<List>("a list of tensors"); }
    /// None gives an empty list and a single integer a list of one.
    Shape shape() const {
        if (isNone() || is<std::int64_t>()) {
            return isNone() ? Shape() : Shape{integer()};
        }
        const Integers& list = get<Integers>("a list of integers");
        return {list.begin(), list.end()};
    }
    Reals reals() const {
        if (const auto* list = std::get_if<Integers>(&held_)) {
            return {list->begin(), list->end()};
        }
        return get<Reals>("a list of numbers");
    }

    /// Calls `visit` for the tensor, or for each defined tensor of the list.
    template <class Visit>
    void forEachTensor(Visit&& visit) const {
        if (const auto* one = std::get_if<T>(&held_)) {
            visit(*one);
        } else if (const auto* list = std::get_if<List>(&held_)) {
            for (const T& item : *list) {
                if (item) {
                    visit(item);
                }
            }
        }
    }

    /// The same value with each defined tensor replaced by `convert(tensor)`.
    template <class U, class Convert>
    BasicValue<U> map(Convert&& convert) const {
        return std::visit(
            [&]<class Held>(const Held& held) -> BasicValue<U> {
                if constexpr (std::same_as<Held, T>) {
                    return convert(held);
                } else if constexpr (std::same_as<Held, List>) {
                    std::vector<U> converted;
                    converted.reserve(held.size());
                    for (const T& item : held) {
                        converted.push_back(item ? convert(item) : U());
                    }
                    return converted;
                } else if constexpr (std::same_as<Held, std::monostate>) {
                    return {};
                } else {
                    return held;
                }
            },
            held_);
    }

    bool operator==(const BasicValue&) const = default;

private:
    template <class Held>
    const Held& get(const char* expected) const {
        if (const auto* held = std::get_if<Held>(&held_)) {
            return *held;
        }
        throw OpError(std::string("expected ") + expected, "TypeError");
    }

    template <class Number>
    Number number() const {
        if (const auto* whole = std::get_if<std::int64_t>(&held_)) {
            return static_cast<Number>(*whole);
        }
        if (const auto* flag = std::get_if<bool>(&held_)) {
            return static_cast<Number>(*flag);
        }
        const double value = get<double>("a number");
        if (std::same_as<Number, std::int64_t> && !(value >= -0x1p63 && value < 0x1p63)) {
            throw OpError("the number does not fit in int64");
        }
        return static_cast<Number>(value);
    }

    Variant held_;
};

} // namespace retrograde
