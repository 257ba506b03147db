#include "core/load/script/runtime/value.h"

#include "core/load/script/runtime/objects.h"
#include "core/load/script/runtime/operations.h"
#include "core/python/stack_guard.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::script {
namespace {

thread_local Container::Scope* currentScope = nullptr;

[[noreturn]] void lacks(const Object& object, std::string_view ability) {
    raise("TypeError", fmt::format("'{}' object {}", object.typeName(), ability));
}

} // namespace

Value Arguments::take(std::string_view keyword) {
    const auto found =
        std::find_if(keywords.begin(), keywords.end(), [&](const auto& entry) { return entry.first == keyword; });
    if (found == keywords.end()) {
        return {};
    }
    Value value = std::move(found->second);
    keywords.erase(found);
    return value;
}

void Arguments::match(std::string_view function, const char* const* names, Value* values, size_t count,
                      size_t required) const {
    if (positional.size() > count) {
        raise("TypeError",
              fmt::format("{}() takes at most {} arguments but got {}", function, count, positional.size()));
    }
    std::copy(positional.begin(), positional.end(), values);
    for (const auto& [keyword, value] : keywords) {
        const size_t slot = std::find(names, names + count, keyword) - names;
        if (slot == count) {
            raise("TypeError", fmt::format("{}() has no parameter '{}'", function, keyword));
        }
        if (values[slot].isBound()) {
            raise("TypeError", fmt::format("{}() got two values for '{}'", function, keyword));
        }
        values[slot] = value;
    }
    for (size_t slot = 0; slot < required; ++slot) {
        if (!values[slot].isBound()) {
            raise("TypeError", fmt::format("{}() is missing the argument '{}'", function, names[slot]));
        }
    }
}

void Object::destroy(Object* object) noexcept {
    // Past a modest depth, objects wait in a list instead: a script can nest lists a million deep.
    constexpr int kMaxDepth = 32;
    thread_local int depth = 0;
    thread_local Object* waiting = nullptr;
    if (depth == kMaxDepth) {
        object->nextToDestroy_ = std::exchange(waiting, object);
        return;
    }
    ++depth;
    delete object;
    while (depth == 1 && waiting != nullptr) {
        delete std::exchange(waiting, waiting->nextToDestroy_);
    }
    --depth;
}

std::string Object::repr() {
    return fmt::format("<{} object>", typeName());
}

std::string Object::format(std::string_view spec) {
    if (!spec.empty()) {
        lacks(*this, "takes no format specification");
    }
    return str();
}

Value Object::attribute(const std::string&) {
    return {};
}

void Object::setAttribute(const std::string& name, const Value&) {
    raise("AttributeError", fmt::format("cannot set the attribute '{}' of a '{}' object", name, typeName()));
}

Value Object::call(Arguments&) {
    lacks(*this, "is not callable");
}

int64_t Object::length() {
    lacks(*this, "has no len()");
}

Value Object::item(const Value&) {
    lacks(*this, "is not subscriptable");
}

void Object::setItem(const Value&, const Value&) {
    lacks(*this, "does not support item assignment");
}

bool Object::contains(const Value& wanted) {
    const Next next = script::iterate(self());
    for (Value candidate = next(); candidate.isBound(); candidate = next()) {
        if (equal(candidate, wanted)) {
            return true;
        }
    }
    return false;
}

Next Object::iterate() {
    lacks(*this, "is not iterable");
}

Value Object::unary(Operator) {
    return {};
}

Value Object::binary(Operator, const Value&, bool) {
    return {};
}

Value Object::inPlace(Operator, const Value&) {
    return {};
}

Value Object::enter() {
    lacks(*this, "is not a context manager");
}

Container::Scope::Scope() : outer_(std::exchange(currentScope, this)) {}

Container::Scope::~Scope() {
    while (first_ != nullptr) {
        Container* container = first_;
        const Value alive(container);
        container->unlink();
        container->clear();
    }
    currentScope = outer_;
}

Container::Container(Kind kind) : Object(kind) {
    if (currentScope != nullptr) {
        link_ = &currentScope->first_;
        next_ = std::exchange(*link_, this);
        if (next_ != nullptr) {
            next_->link_ = &next_;
        }
    }
}

void Container::unlink() {
    if (link_ != nullptr) {
        *link_ = next_;
        if (next_ != nullptr) {
            next_->link_ = link_;
        }
        link_ = nullptr;
    }
}

void raise(std::string_view type, const std::string& message) {
    throw Raised{make<Exception>(std::string(type), Items{makeString(message)})};
}

void refuse(std::string_view construct) {
    throw Rejection(Rejection::Reason::OutsideSubset, {},
                    fmt::format("{} is outside the model-file subset", construct));
}

void checkStack() {
    if (python::stackIsLow()) {
        throw Rejection(Limit::Recursion, {}, "calls or values nest deeper than the stack allows");
    }
}

} // namespace retrograde::script
