// The objects that are not strings or collections.

#include "core/load/script/runtime/objects.h"

#include "core/load/script/runtime/operations.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>

namespace retrograde::script {
namespace {

struct Derivation {
    std::string_view type;
    std::string_view base;
};

constexpr auto kDerivations = std::to_array<Derivation>({
    {"bool", "int"},
    {"torch.Size", "tuple"},
    {"Exception", "BaseException"},
    {"KeyboardInterrupt", "BaseException"},
    {"SystemExit", "BaseException"},
    {"ArithmeticError", "Exception"},
    {"FloatingPointError", "ArithmeticError"},
    {"OverflowError", "ArithmeticError"},
    {"ZeroDivisionError", "ArithmeticError"},
    {"AssertionError", "Exception"},
    {"AttributeError", "Exception"},
    {"ImportError", "Exception"},
    {"ModuleNotFoundError", "ImportError"},
    {"LookupError", "Exception"},
    {"IndexError", "LookupError"},
    {"KeyError", "LookupError"},
    {"MemoryError", "Exception"},
    {"NameError", "Exception"},
    {"UnboundLocalError", "NameError"},
    {"OSError", "Exception"},
    {"RuntimeError", "Exception"},
    {"NotImplementedError", "RuntimeError"},
    {"RecursionError", "RuntimeError"},
    {"StopIteration", "Exception"},
    {"TypeError", "Exception"},
    {"ValueError", "Exception"},
    {"Warning", "Exception"},
    {"UserWarning", "Warning"},
    {"RuntimeWarning", "Warning"},
});

/// Counts insertions, deletions, substitutions and swaps of neighbours.
size_t editDistance(std::string_view a, std::string_view b) {
    std::vector<size_t> older(b.size() + 1);
    std::vector<size_t> previous(b.size() + 1);
    std::vector<size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (size_t i = 1; i <= a.size(); ++i) {
        older.swap(previous);
        previous.swap(row);
        row[0] = i;
        for (size_t j = 1; j <= b.size(); ++j) {
            row[j] = std::min({previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                row[j] = std::min(row[j], older[j - 2] + 1);
            }
        }
    }
    return row.back();
}

} // namespace

int64_t Range::at(int64_t position) const {
    return static_cast<int64_t>(start + static_cast<__int128>(position) * step);
}

std::string Range::repr() {
    return step == 1 ? fmt::format("range({}, {})", start, stop) : fmt::format("range({}, {}, {})", start, stop, step);
}

int64_t Range::length() {
    const __int128 count = (static_cast<__int128>(stop) - start + step + (step > 0 ? -1 : 1)) / step;
    return static_cast<int64_t>(std::clamp<__int128>(count, 0, std::numeric_limits<int64_t>::max()));
}

Value Range::item(const Value& key) {
    if (const auto* slice = key.as<Slice>()) {
        const Value positions = slice->positions(length());
        const auto* picked = positions.as<Range>();
        return make<Range>(at(picked->start), at(picked->stop),
                           script::binary(Operator::Multiply, step, picked->step).integer());
    }
    return at(toPosition(key, length(), "range"));
}

Next Range::iterate() {
    return [this, alive = self(), count = length(), next = int64_t{0}]() mutable {
        return next < count ? Value(at(next++)) : Value();
    };
}

Value Slice::positions(int64_t length) const {
    const int64_t stride = step.isGiven() ? toInteger(step) : 1;
    if (stride == 0) {
        raise("ValueError", "slice step cannot be zero");
    }
    const int64_t lowest = stride > 0 ? 0 : -1;
    const int64_t highest = length + lowest;
    const auto resolve = [&](const Value& bound, int64_t fallback) {
        if (!bound.isGiven()) {
            return fallback;
        }
        const int64_t position = toInteger(bound);
        return std::clamp(position < 0 ? position + length : position, lowest, highest);
    };
    return make<Range>(resolve(start, stride > 0 ? lowest : highest), resolve(stop, stride > 0 ? highest : lowest),
                       stride);
}

std::string Slice::repr() {
    return "slice" + script::repr(makeTuple({start, stop, step}));
}

Next Iterator::iterate() {
    return [this, alive = self()] {
        if (std::exchange(running_, true)) {
            raise("ValueError", "generator already executing");
        }
        checkStack();
        Value value;
        try {
            value = next_ ? next_() : Value();
        } catch (...) {
            running_ = false;
            clear();
            throw;
        }
        running_ = false;
        if (!value.isBound()) {
            clear();
        }
        return value;
    };
}

Value Native::attribute(const std::string& attribute) {
    return attribute == "__name__" ? makeString(name.substr(name.rfind('.') + 1)) : Value();
}

Value Native::call(Arguments& arguments) {
    if (!body_) {
        refuse(fmt::format("calling '{}'", name));
    }
    return body_(arguments);
}

bool Type::derives(std::string_view type, std::string_view base) {
    while (type != base && base != "object") {
        const auto* found = std::find_if(kDerivations.begin(), kDerivations.end(),
                                         [&](const Derivation& entry) { return entry.type == type; });
        if (found == kDerivations.end()) {
            return base == "tuple" && type.starts_with("torch.return_types.");
        }
        type = found->base;
    }
    return true;
}

std::vector<std::string_view> Type::exceptionNames() {
    std::vector<std::string_view> names{"BaseException"};
    for (const Derivation& entry : kDerivations) {
        if (derives(entry.type, "BaseException")) {
            names.push_back(entry.type);
        }
    }
    return names;
}

std::string Exception::repr() {
    return type_ +
           (arguments_.size() == 1 ? "(" + script::repr(arguments_[0]) + ")" : script::repr(makeTuple(arguments_)));
}

std::string Exception::str() {
    if (arguments_.size() != 1) {
        return arguments_.empty() ? "" : script::repr(makeTuple(arguments_));
    }
    return type_ == "KeyError" ? script::repr(arguments_[0]) : script::str(arguments_[0]);
}

Value Exception::attribute(const std::string& name) {
    return name == "args" ? makeTuple(arguments_) : Value();
}

Value Namespace::find(const std::string& member) {
    if (const auto found = members_.find(member); found != members_.end()) {
        return found->second;
    }
    Value value = provider ? provider(member) : Value();
    if (value.isBound()) {
        set(member, value);
    }
    return value;
}

Value Namespace::attribute(const std::string& member) {
    Value value = find(member);
    if (const auto* unavailable = value.as<Unavailable>()) {
        throw Rejection(Rejection::Reason::OutsideSubset, {}, unavailable->message);
    }
    if (value.isBound()) {
        return value;
    }
    std::vector<std::string> known = providedNames ? providedNames() : std::vector<std::string>();
    for (const auto& entry : members_) {
        known.push_back(entry.first);
    }
    throw Rejection(
        Rejection::Reason::OutsideSubset, {},
        fmt::format("'{}.{}' is not available in a model file{}", name, member, spellingAdvice(member, known)));
}

void Namespace::setAttribute(const std::string& member, const Value&) {
    refuse(fmt::format("assigning to '{}.{}'", name, member));
}

std::string spellingAdvice(std::string_view name, const std::vector<std::string>& candidates) {
    constexpr size_t kLongestName = 64;
    std::pair<size_t, std::string_view> best{name.size() < 3 ? 0 : name.size() < 8 ? 2 : 3, ""};
    for (const std::string& candidate : candidates) {
        if (candidate != name && std::max(name.size(), candidate.size()) <= kLongestName) {
            best = std::min(best, {editDistance(name, candidate), candidate});
        }
    }
    return best.second.empty() ? "" : fmt::format(" (did you mean '{}'?)", best.second);
}

} // namespace retrograde::script
