// Variables, functions and the call stack.

#include "core/load/script/runtime/interpreter.h"

#include "core/load/script/runtime/operations.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::script {
namespace {

/// A variable that several functions share.
class Cell final : public Container {
public:
    std::string typeName() const override { return "cell"; }
    void clear() override { content = {}; }

    Value content;
};

const std::string& moduleLevelName() {
    static const std::string kName = "<module>";
    return kName;
}

} // namespace

class Interpreter::Closure final : public Container {
public:
    Closure(Interpreter& interpreter, Environment& environment, const Function& function, Items defaults, Items cells)
        : interpreter_(interpreter), environment_(environment), function_(function), defaults_(std::move(defaults)),
          cells_(std::move(cells)) {}

    std::string typeName() const override { return "function"; }
    std::string repr() override { return fmt::format("<function {}>", function_.name); }
    Value attribute(const std::string& name) override {
        if (name == "__signature__") {
            return signature();
        }
        return name == "__name__" ? makeString(function_.name) : Value();
    }

    Value call(Arguments& arguments) override {
        Frame frame = makeFrame(environment_, function_, cells_);
        bindPositional(frame, arguments);
        bindKeywords(frame, arguments);
        for (uint32_t slot = 0; slot < function_.parameters.size(); ++slot) {
            const std::string& name = function_.parameters[slot].name;
            Value& value = parameter(frame, slot);
            if (!value.isBound()) {
                value = defaults_[slot];
            }
            if (!value.isBound()) {
                raise("TypeError", fmt::format("{}() is missing the argument '{}'", function_.name, name));
            }
            if (environment_.isUser) {
                interpreter_.host_.named(name, value);
            }
        }
        return interpreter_.invoke(frame);
    }

    void clear() override { defaults_.clear(); }

private:
    using Role = Parameter::Kind;

    static Value& parameter(Frame& frame, size_t slot) { return variable(frame, {false, static_cast<uint32_t>(slot)}); }

    /// A tuple for each positional parameter: its name, then its default if it has one.
    Value signature() const {
        Items parameters;
        for (size_t slot = 0; slot < defaults_.size() && function_.parameters[slot].kind == Role::Positional; ++slot) {
            const Value name = makeString(function_.parameters[slot].name);
            parameters.push_back(makeTuple(defaults_[slot].isBound() ? Items{name, defaults_[slot]} : Items{name}));
        }
        return makeTuple(std::move(parameters));
    }

    void bindPositional(Frame& frame, Arguments& arguments) const {
        Items& given = arguments.positional;
        size_t used = 0;
        for (size_t slot = 0; slot < function_.parameters.size(); ++slot) {
            const Role role = function_.parameters[slot].kind;
            if (role == Role::Positional && used < given.size()) {
                parameter(frame, slot) = std::move(given[used++]);
            } else if (role == Role::Rest) {
                parameter(frame, slot) =
                    makeTuple(Items(given.begin() + std::exchange(used, given.size()), given.end()));
            } else if (role == Role::KeywordRest) {
                parameter(frame, slot) = make<Dict>();
            }
        }
        if (used < given.size()) {
            raise("TypeError",
                  fmt::format("{}() takes {} positional arguments but got {}", function_.name, used, given.size()));
        }
        given.clear();
    }

    void bindKeywords(Frame& frame, Arguments& arguments) const {
        const auto& parameters = function_.parameters;
        for (auto& entry : arguments.keywords) {
            const auto found = std::find_if(parameters.begin(), parameters.end(), [&](const Parameter& candidate) {
                return candidate.kind == Role::KeywordRest ||
                       (candidate.kind != Role::Rest && candidate.name == entry.first);
            });
            if (found == parameters.end()) {
                raise("TypeError", fmt::format("{}() has no parameter '{}'", function_.name, entry.first));
            }
            Value& value = parameter(frame, found - parameters.begin());
            if (found->kind == Role::KeywordRest) {
                value.object()->setItem(makeString(entry.first), entry.second);
            } else if (value.isBound()) {
                raise("TypeError", fmt::format("{}() got two values for '{}'", function_.name, entry.first));
            } else {
                value = std::move(entry.second);
            }
        }
    }

    Interpreter& interpreter_;
    Environment& environment_;
    const Function& function_;
    Items defaults_;
    Items cells_;
};

Value Environment::find(std::string_view name) const {
    const auto found = std::find(module.globals.begin(), module.globals.end(), name);
    return found == module.globals.end() ? Value() : globals[found - module.globals.begin()];
}

Interpreter::Interpreter(Host& host, Value builtins, int64_t maxRecursion)
    : host_(host), builtins_(std::move(builtins)), maxRecursion_(maxRecursion), levels_{{&moduleLevelName()}} {}

Environment& Interpreter::addEnvironment(const Module& module, bool isUser) {
    return environments_.emplace_back(Environment{module, isUser, Items(module.globals.size())});
}

void Interpreter::run(Environment& environment) {
    Frame frame{environment};
    execute(frame, environment.module.body);
}

uint32_t Interpreter::stack() {
    size_t known = levels_.size();
    while (known > 0 && !levels_[known - 1].token) {
        --known;
    }
    for (; known < levels_.size(); ++known) {
        Level& level = levels_[known];
        level.token =
            host_.internStack(known > 0 ? levels_[known - 1].token : std::nullopt, *level.function, level.site);
    }
    return *levels_.back().token;
}

uint32_t Interpreter::lastReturn() {
    const Level level = std::exchange(lastReturn_, {});
    return level.function != nullptr ? host_.internStack(stack(), *level.function, level.site) : stack();
}

Value Interpreter::caught() {
    try {
        try {
            throw;
        } catch (const Raised& raised) {
            auto& place = raised.exception.as<Exception>()->raisedAt;
            place = place ? place : stack();
            return raised.exception;
        } catch (const Rejection&) {
            throw;
        } catch (...) {
            Value exception = host_.adoptException();
            exception.as<Exception>()->raisedAt = stack();
            return exception;
        }
    } catch (Rejection& rejection) {
        rejection.span = rejection.span == Span() ? levels_.back().site : rejection.span;
        throw;
    }
}

Value& Interpreter::variable(Frame& frame, Binding binding) {
    if (binding.isGlobal) {
        return frame.environment.globals[binding.slot];
    }
    Value& slot = frame.slots[binding.slot];
    return frame.function->slots[binding.slot].isShared ? static_cast<Cell*>(slot.object())->content : slot;
}

Value Interpreter::load(Frame& frame, const Expr& name) {
    Value value = variable(frame, name.binding);
    if (!value.isBound() && name.binding.isGlobal) {
        value = static_cast<Namespace*>(builtins_.object())->find(name.text);
    }
    const auto* unavailable = value.as<Unavailable>();
    if (value.isBound() && unavailable == nullptr) {
        return value;
    }
    moveTo(frame, name.span);
    if (unavailable != nullptr) {
        throw Rejection(Rejection::Reason::OutsideSubset, {}, unavailable->message);
    }
    if (!name.binding.isGlobal) {
        raise("UnboundLocalError", fmt::format("the local variable '{}' has no value here", name.text));
    }
    if (!frame.environment.starImport.empty()) {
        refuse(fmt::format("'{}' from the module '{}'", name.text, frame.environment.starImport));
    }
    raise("NameError", fmt::format("name '{}' is not defined", name.text));
}

Items Interpreter::capture(Frame& frame, const Function& function) {
    Items cells;
    cells.reserve(function.captures.size());
    for (const Function::Capture& capture : function.captures) {
        cells.push_back(frame.slots[capture.outerSlot]);
    }
    return cells;
}

Interpreter::Frame Interpreter::makeFrame(Environment& environment, const Function& function, const Items& cells) {
    Frame frame{environment, &function, Items(function.slots.size())};
    for (size_t index = 0; index < cells.size(); ++index) {
        frame.slots[function.captures[index].slot] = cells[index];
    }
    for (size_t slot = 0; slot < function.slots.size(); ++slot) {
        if (function.slots[slot].isShared && !frame.slots[slot].isBound()) {
            frame.slots[slot] = make<Cell>();
        }
    }
    return frame;
}

Value Interpreter::makeClosure(Frame& frame, const Function& function) {
    Items defaults;
    defaults.reserve(function.parameters.size());
    for (const Parameter& parameter : function.parameters) {
        defaults.push_back(parameter.fallback != nullptr ? evaluate(frame, *parameter.fallback) : Value());
    }
    return make<Closure>(*this, frame.environment, function, std::move(defaults), capture(frame, function));
}

Value Interpreter::invoke(Frame& frame) {
    const Function& function = *frame.function;
    const auto runBody = [&] {
        if (function.result != nullptr) {
            frame.result = evaluate(frame, *function.result);
            moveTo(frame, function.result->span);
        } else {
            execute(frame, function.body);
        }
        return frame.result.isBound() ? std::move(frame.result) : Value(nullptr);
    };
    if (!frame.environment.isUser) {
        return runBody();
    }
    if (std::ssize(levels_) > maxRecursion_) {
        throw Rejection(Limit::Recursion, {},
                        fmt::format("calls nest deeper than the limit of {}; if this recursion does end, raise the "
                                    "limit with --max-recursion",
                                    maxRecursion_));
    }
    struct Entered {
        std::vector<Level>& levels;
        ~Entered() { levels.pop_back(); }
    };
    levels_.push_back({&function.name, levels_.back().site});
    const Entered entered{levels_};
    try {
        Value result = runBody();
        lastReturn_ = levels_.back();
        return result;
    } catch (...) {
        throw Raised{caught()};
    }
}

} // namespace retrograde::script
