#pragma once

#include "core/tensor/errors.h"
#include "core/tensor/layout.h"

#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>

#include <concepts>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace retrograde {

/// Constant contents behind one counted pointer. It keeps a value at 16 bytes, of which a long run has millions.
template <class Contents>
class Boxed {
public:
    explicit Boxed(Contents contents) : box_(new Box(std::move(contents))) {}

    const Contents& operator*() const { return box_->contents; }
    bool operator==(const Boxed& other) const { return **this == *other; }

private:
    struct Box : boost::intrusive_ref_counter<Box> {
        explicit Box(Contents held) : contents(std::move(held)) {}
        Contents contents;
    };
    boost::intrusive_ptr<const Box> box_;
};

/// One argument of an op, where `T` stands for a tensor. Devices, layouts and memory formats are
/// strings ("cpu", "strided", "channels_last"), lists of bools are lists of integers, and a list of
/// optional tensors holds default-constructed `T`s. A Python number may stand where a tensor is expected.
template <class T>
class BasicValue {
public:
    using Integers = std::vector<std::int64_t>;
    using Reals = std::vector<double>;
    using List = std::vector<T>;

    BasicValue() = default;
    BasicValue(std::nullopt_t) {}
    template <std::same_as<bool> Bool>
    BasicValue(Bool value) : held_(value) {}
    template <std::integral Integer>
        requires(!std::same_as<Integer, bool>)
    BasicValue(Integer value) : held_(static_cast<std::int64_t>(value)) {}
    BasicValue(double value) : held_(value) {}
    BasicValue(DType value) : held_(value) {}
    BasicValue(std::string value) : held_(Boxed(std::move(value))) {}
    BasicValue(const char* value) : BasicValue(std::string(value)) {}
    BasicValue(Integers value) : held_(Boxed(std::move(value))) {}
    BasicValue(const Shape& value) : BasicValue(Integers(value.begin(), value.end())) {}
    BasicValue(Reals value) : held_(Boxed(std::move(value))) {}
    /// An undefined tensor becomes None.
    BasicValue(T value) : held_(value ? Variant(std::in_place_type<T>, std::move(value)) : Variant()) {}
    BasicValue(List value) : held_(Boxed(std::move(value))) {}

    template <class Held>
    bool is() const {
        return find<Held>() != nullptr;
    }
    bool isNone() const { return is<std::monostate>(); }
    bool isNumber() const { return is<bool>() || is<std::int64_t>() || is<double>(); }
    bool isTensor() const { return is<T>(); }
    bool isTensorList() const { return is<List>(); }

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
    const Integers& integers() const { return get<Integers>("a list of integers"); }
    /// None gives an empty list and a single integer a list of one.
    Shape shape() const {
        if (isNone() || is<std::int64_t>()) {
            return isNone() ? Shape() : Shape{integer()};
        }
        return {integers().begin(), integers().end()};
    }
    Reals reals() const {
        if (const auto* list = find<Integers>()) {
            return {list->begin(), list->end()};
        }
        return get<Reals>("a list of numbers");
    }

    /// Calls `visit` for the tensor, or for each defined tensor of the list.
    template <class Visit>
    void forEachTensor(Visit&& visit) const {
        if (const auto* one = find<T>()) {
            visit(*one);
        } else if (const auto* list = find<List>()) {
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
                } else if constexpr (std::same_as<Held, Boxed<List>>) {
                    std::vector<U> converted;
                    converted.reserve((*held).size());
                    for (const T& item : *held) {
                        converted.push_back(item ? convert(item) : U());
                    }
                    return converted;
                } else {
                    return BasicValue<U>(std::in_place, held);
                }
            },
            held_);
    }

    bool operator==(const BasicValue&) const = default;

private:
    template <class>
    friend class BasicValue;
    using Variant = std::variant<std::monostate, bool, std::int64_t, double, DType, T, Boxed<std::string>,
                                 Boxed<Integers>, Boxed<Reals>, Boxed<List>>;

    template <class Held>
    BasicValue(std::in_place_t, const Held& held) : held_(std::in_place_type<Held>, held) {}

    template <class Held>
    const Held* find() const {
        if constexpr (requires { typename Held::allocator_type; }) {
            const auto* boxed = std::get_if<Boxed<Held>>(&held_);
            return boxed != nullptr ? &**boxed : nullptr;
        } else {
            return std::get_if<Held>(&held_);
        }
    }

    template <class Held>
    const Held& get(const char* expected) const {
        if (const auto* held = find<Held>()) {
            return *held;
        }
        throw OpError(std::string("expected ") + expected, "TypeError");
    }

    template <class Number>
    Number number() const {
        if (const auto* whole = find<std::int64_t>()) {
            return static_cast<Number>(*whole);
        }
        if (const auto* flag = find<bool>()) {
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
