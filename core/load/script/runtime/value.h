#pragma once

#include "core/load/script/runtime/budget.h"
#include "core/load/script/syntax/rejection.h"
#include "core/load/script/syntax/tree.h"

#include <array>
#include <concepts>
#include <optional>
#include <utility>

namespace retrograde::script {

class Object;

/// A Python value. Objects are reference counted as in CPython, so a tensor dies at the statement where it would there.
class Value {
public:
    /// The content of a variable that has none, or of an argument that was not passed. Scripts never see it.
    Value() = default;
    Value(std::nullptr_t) : tag_(Tag::None) {}
    template <std::integral T>
    Value(T number)
        : tag_(std::is_same_v<T, bool> ? Tag::Bool : Tag::Int), payload_{.integer = static_cast<int64_t>(number)} {}
    Value(double number) : tag_(Tag::Float), payload_{.real = number} {}
    explicit Value(Object* object);
    Value(const Value& other);
    Value(Value&& other) noexcept
        : tag_(std::exchange(other.tag_, Tag::Unbound)), source_(other.source_), payload_(other.payload_) {}
    Value& operator=(Value other) noexcept {
        std::swap(tag_, other.tag_);
        std::swap(source_, other.source_);
        std::swap(payload_, other.payload_);
        return *this;
    }
    ~Value();

    bool isBound() const { return tag_ != Tag::Unbound; }
    bool isNone() const { return tag_ == Tag::None; }
    /// Passed, and not None.
    bool isGiven() const { return tag_ > Tag::None; }
    bool isBool() const { return tag_ == Tag::Bool; }
    /// True of a bool too, as in Python.
    bool isInt() const { return tag_ == Tag::Int || tag_ == Tag::Bool; }
    bool isFloat() const { return tag_ == Tag::Float; }
    bool isNumber() const { return isInt() || isFloat(); }

    int64_t integer() const { return payload_.integer; }
    double real() const { return isFloat() ? payload_.real : static_cast<double>(payload_.integer); }
    Object* object() const { return tag_ == Tag::Object ? payload_.object : nullptr; }
    /// The object if it is a T, else null.
    template <typename T>
    T* as() const;

    /// A number remembers the tensor that it was read from, through arithmetic, so that a gradient which is lost in
    /// `.item()` can be traced there. The host chooses the non-zero token.
    uint32_t source() const { return source_; }
    Value from(uint32_t source) && {
        source_ = source != 0 ? source : source_;
        return std::move(*this);
    }
    /// The source of a number read in a run without values. It can be printed, as NaN, but can decide nothing.
    static constexpr uint32_t kUnknown = UINT32_MAX;

private:
    enum class Tag : uint8_t { Unbound, None, Bool, Int, Float, Object };
    union Payload {
        int64_t integer;
        double real;
        Object* object;
    };

    Tag tag_ = Tag::Unbound;
    uint32_t source_ = 0;
    Payload payload_{};
};

using Items = std::vector<Value, Metered<Value>>;

/// Gives the next item at each call, and an unbound Value at the end.
using Next = std::function<Value()>;

struct Arguments {
    Items positional;
    std::vector<std::pair<std::string, Value>> keywords;

    /// Removes a keyword and returns its value, which is unbound if it was not passed.
    Value take(std::string_view keyword);

    /// Matches the arguments to parameters, of which the first `required` must be passed.
    template <size_t N>
    std::array<Value, N> match(std::string_view function, const char* const (&names)[N], size_t required = N) const {
        std::array<Value, N> values;
        match(function, names, values.data(), N, required);
        return values;
    }
    void expectNone(std::string_view function) const { match(function, nullptr, nullptr, 0, 0); }
    Value only(std::string_view function, const char* name = "x") const { return match(function, {name})[0]; }

private:
    void match(std::string_view function, const char* const* names, Value* values, size_t count, size_t required) const;
};

/// Anything that is not None or a number. The defaults raise the TypeError that Python would.
class Object {
public:
    /// The classes that are asked for too often to go through dynamic_cast.
    enum class Kind : uint8_t { Other, String, Sequence, Slice, Unavailable, Tensor };

    explicit Object(Kind kind = Kind::Other) : kind_(kind) {}
    virtual ~Object() = default;
    Object(const Object&) = delete;
    Object& operator=(const Object&) = delete;
    static void* operator new(size_t bytes) { return Metered<std::byte>().allocate(bytes); }
    static void operator delete(void* memory, size_t bytes) {
        Metered<std::byte>().deallocate(static_cast<std::byte*>(memory), bytes);
    }

    virtual std::string typeName() const = 0;
    virtual std::string repr();
    virtual std::string str() { return repr(); }
    virtual std::string format(std::string_view spec);
    virtual bool truth() { return true; }
    /// What `is` compares.
    virtual uintptr_t identity() const { return reinterpret_cast<uintptr_t>(this); }
    /// The number that `float()` and `int()` convert, or unbound.
    virtual Value number() { return {}; }
    virtual std::optional<int64_t> index() { return std::nullopt; }

    /// Unbound if there is no such attribute.
    virtual Value attribute(const std::string& name);
    /// An unbound value deletes, here and in setItem.
    virtual void setAttribute(const std::string& name, const Value& value);
    virtual Value call(Arguments& arguments);

    virtual int64_t length();
    virtual Value item(const Value& key);
    virtual void setItem(const Value& key, const Value& value);
    virtual bool contains(const Value& wanted);
    virtual Next iterate();

    /// These three return an unbound Value where Python would return NotImplemented.
    virtual Value unary(Operator op);
    virtual Value binary(Operator op, const Value& other, bool reflected);
    virtual Value inPlace(Operator op, const Value& other);

    virtual Value enter();
    virtual void exit() {}

protected:
    Value self() { return Value(this); }

private:
    friend class Value;
    static void destroy(Object* object) noexcept;

    Kind kind_;
    uint32_t references_ = 0;
    Object* nextToDestroy_ = nullptr;
};

/// An object that can be changed to hold others, and so can end up in a cycle that counting never frees.
class Container : public Object {
public:
    /// Empties, when it dies, every container made on this thread during its life.
    class Scope {
    public:
        Scope();
        ~Scope();
        Scope(const Scope&) = delete;
        Scope& operator=(const Scope&) = delete;

    private:
        friend class Container;
        Container* first_ = nullptr;
        Scope* outer_;
    };

    explicit Container(Kind kind = Kind::Other);
    ~Container() override { unlink(); }
    virtual void clear() = 0;

private:
    void unlink();

    Container* next_ = nullptr;
    Container** link_ = nullptr;
};

inline Value::Value(Object* object) : tag_(Tag::Object), payload_{.object = object} {
    ++object->references_;
}

inline Value::Value(const Value& other) : tag_(other.tag_), source_(other.source_), payload_(other.payload_) {
    if (tag_ == Tag::Object) {
        ++payload_.object->references_;
    }
}

inline Value::~Value() {
    if (tag_ == Tag::Object && --payload_.object->references_ == 0) {
        Object::destroy(payload_.object);
    }
}

template <typename T>
T* Value::as() const {
    if constexpr (requires { T::kKind; }) {
        return tag_ == Tag::Object && payload_.object->kind_ == T::kKind ? static_cast<T*>(payload_.object) : nullptr;
    } else {
        return dynamic_cast<T*>(object());
    }
}

template <typename T, typename... Args>
Value make(Args&&... args) {
    return Value(new T(std::forward<Args>(args)...));
}

/// A Python exception in flight.
struct Raised {
    Value exception;
};

/// Throws Raised with a new exception of the named built-in type.
[[noreturn]] void raise(std::string_view type, const std::string& message);

/// Throws Rejection; the interpreter adds the place.
[[noreturn]] void refuse(std::string_view construct);

/// Throws Rejection if the stack has no room for another level.
void checkStack();

} // namespace retrograde::script
