#pragma once

#include "core/load/script/runtime/value.h"

#include <exception>
#include <unordered_map>

namespace retrograde::script {

class String final : public Object {
public:
    static constexpr Kind kKind = Kind::String;

    explicit String(std::string content);
    ~String() override { Budget::release(text.size()); }

    std::string typeName() const override { return "str"; }
    std::string repr() override;
    std::string str() override { return text; }
    std::string format(std::string_view spec) override;
    bool truth() override { return !text.empty(); }
    Value attribute(const std::string& name) override;
    int64_t length() override;
    Value item(const Value& key) override;
    bool contains(const Value& wanted) override;
    Next iterate() override;
    Value binary(Operator op, const Value& other, bool reflected) override;

    const std::string text;
};

/// A list or a tuple.
class Sequence final : public Container {
public:
    static constexpr Kind kKind = Kind::Sequence;
    enum class Flavor : uint8_t { List, Tuple, Size };

    Sequence(Flavor flavor, Items items) : Container(kKind), flavor(flavor), items(std::move(items)) {}

    bool isList() const { return flavor == Flavor::List; }

    std::string typeName() const override;
    std::string repr() override;
    bool truth() override { return !items.empty(); }
    Value attribute(const std::string& name) override;
    int64_t length() override { return std::ssize(items); }
    Value item(const Value& key) override;
    void setItem(const Value& key, const Value& value) override;
    Next iterate() override;
    Value binary(Operator op, const Value& other, bool reflected) override;
    Value inPlace(Operator op, const Value& other) override;
    void clear() override { Items().swap(items); }

    const Flavor flavor;
    Items items;
    /// Makes this a named tuple, such as the result of `torch.max`: the type's name, then one name for each item.
    std::vector<std::string> names;

private:
    Value listMethod(const std::string& name);

    bool printing_ = false;
};

class Dict final : public Container {
public:
    ~Dict() override { Budget::release(keyBytes_); }

    /// Unbound if the key is absent.
    Value find(const Value& key) const;
    Items keys() const;
    /// Adds the entries of a dict, or of an iterable of pairs.
    void update(const Value& source);

    std::string typeName() const override { return "dict"; }
    std::string repr() override;
    bool truth() override { return !positions_.empty(); }
    Value attribute(const std::string& name) override;
    int64_t length() override { return std::ssize(positions_); }
    Value item(const Value& key) override;
    void setItem(const Value& key, const Value& value) override;
    bool contains(const Value& wanted) override { return find(wanted).isBound(); }
    Next iterate() override;
    Value binary(Operator op, const Value& other, bool reflected) override;
    void clear() override;

private:
    Value view(const std::string& name);

    Items entries_; ///< Key, value, key, value, in order of insertion; both are unbound once deleted.
    std::unordered_map<std::string, size_t> positions_;
    size_t keyBytes_ = 0;
    bool printing_ = false;
};

class Range final : public Object {
public:
    Range(int64_t start, int64_t stop, int64_t step) : start(start), stop(stop), step(step) {}

    int64_t at(int64_t position) const;

    std::string typeName() const override { return "range"; }
    std::string repr() override;
    bool truth() override { return length() > 0; }
    int64_t length() override;
    Value item(const Value& key) override;
    Next iterate() override;

    const int64_t start;
    const int64_t stop;
    const int64_t step;
};

class Slice final : public Object {
public:
    static constexpr Kind kKind = Kind::Slice;

    Slice(Value start, Value stop, Value step)
        : Object(kKind), start(std::move(start)), stop(std::move(stop)), step(std::move(step)) {}

    /// The Range of positions that this selects from so many items.
    Value positions(int64_t length) const;

    std::string typeName() const override { return "slice"; }
    std::string repr() override;

    const Value start;
    const Value stop;
    const Value step;
};

class Ellipsis final : public Object {
public:
    std::string typeName() const override { return "ellipsis"; }
    std::string repr() override { return "Ellipsis"; }
    uintptr_t identity() const override { return 0; }
};

class Iterator final : public Container {
public:
    Iterator(std::string name, Next next) : name_(std::move(name)), next_(std::move(next)) {}

    std::string typeName() const override { return name_; }
    Next iterate() override;
    void clear() override { next_ = nullptr; }

private:
    std::string name_;
    Next next_;
    bool running_ = false;
};

/// A function written in C++.
class Native : public Object {
public:
    using Body = std::function<Value(Arguments&)>;

    Native(std::string name, Body body) : name(std::move(name)), body_(std::move(body)) {}

    std::string typeName() const override { return "builtin_function_or_method"; }
    std::string repr() override { return "<built-in function " + name + ">"; }
    Value attribute(const std::string& attribute) override;
    Value call(Arguments& arguments) override;

    const std::string name;

private:
    Body body_;
};

/// A class. Two are the same if their names are, and an object is an instance if its typeName() is or derives from it.
class Type final : public Native {
public:
    explicit Type(std::string name, Body constructor = nullptr) : Native(std::move(name), std::move(constructor)) {}

    static bool derives(std::string_view type, std::string_view base);
    /// The built-in exception types.
    static std::vector<std::string_view> exceptionNames();

    std::string typeName() const override { return "type"; }
    std::string repr() override { return "<class '" + name + "'>"; }
    uintptr_t identity() const override { return std::hash<std::string>()(name); }
};

class Exception final : public Object {
public:
    Exception(std::string type, Items arguments) : type_(std::move(type)), arguments_(std::move(arguments)) {}

    std::string typeName() const override { return type_; }
    std::string repr() override;
    std::string str() override;
    Value attribute(const std::string& name) override;

    /// The host's token for the call stack at which it was raised.
    std::optional<uint32_t> raisedAt;
    /// What the host knows it as, if it has been there.
    std::exception_ptr native;

private:
    std::string type_;
    Items arguments_;
};

/// A module that we provide. A member that it lacks is refused, not raised: the real module may well have it.
class Namespace final : public Object {
public:
    explicit Namespace(std::string name) : name(std::move(name)) {}

    void set(const std::string& member, Value value) { members_[member] = std::move(value); }
    void define(const std::string& member, Native::Body body) { set(member, make<Native>(member, std::move(body))); }
    /// Unbound if there is no such member.
    Value find(const std::string& member);

    std::string typeName() const override { return "module"; }
    std::string repr() override { return "<module '" + name + "'>"; }
    Value attribute(const std::string& member) override;
    void setAttribute(const std::string& member, const Value& value) override;

    const std::string name;
    /// Makes members on demand. Returns an unbound Value for a name that it does not know.
    std::function<Value(const std::string&)> provider;
    /// Lists what `provider` knows, to suggest a spelling.
    std::function<std::vector<std::string>()> providedNames;

private:
    std::unordered_map<std::string, Value> members_;
};

/// What importing a name outside the subset binds. Reading the variable is refused, so an unused import is harmless.
class Unavailable final : public Object {
public:
    static constexpr Kind kKind = Kind::Unavailable;

    explicit Unavailable(std::string message) : Object(kKind), message(std::move(message)) {}

    std::string typeName() const override { return "module"; }

    const std::string message;
};

inline Value makeString(std::string text) {
    return make<String>(std::move(text));
}
inline Value makeList(Items items) {
    return make<Sequence>(Sequence::Flavor::List, std::move(items));
}
inline Value makeTuple(Items items) {
    return make<Sequence>(Sequence::Flavor::Tuple, std::move(items));
}

/// " (did you mean ...?)" for a name that is close to one of the candidates, or an empty string.
std::string spellingAdvice(std::string_view name, const std::vector<std::string>& candidates);

} // namespace retrograde::script
