#include "core/load/script/runtime/operations.h"

#include "core/load/script/runtime/format.h"
#include "core/load/script/runtime/objects.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

namespace retrograde::script {
namespace {

int64_t narrow(__int128 wide) {
    if (wide != static_cast<int64_t>(wide)) {
        refuse("an integer beyond 64 bits");
    }
    return static_cast<int64_t>(wide);
}

template <typename T>
T nonZero(T divisor) {
    if (divisor == 0) {
        raise("ZeroDivisionError", "division by zero");
    }
    return divisor;
}

Value realPower(double base, double exponent) {
    if (exponent < 0) {
        nonZero(base);
    }
    const double result = std::pow(base, exponent);
    if (std::isfinite(base) && std::isfinite(exponent) && !std::isfinite(result)) {
        if (std::isnan(result)) {
            refuse("a complex number");
        }
        raise("OverflowError", "the result is too large for a float");
    }
    return result;
}

Value realArithmetic(Operator op, double a, double b) {
    const auto modulo = [&] {
        const double rest = std::fmod(a, nonZero(b));
        return rest == 0 ? std::copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
    };
    switch (op) {
    case Operator::Add:
        return a + b;
    case Operator::Subtract:
        return a - b;
    case Operator::Multiply:
        return a * b;
    case Operator::Divide:
        return a / nonZero(b);
    case Operator::FloorDivide:
        return std::round((a - modulo()) / b);
    case Operator::Modulo:
        return modulo();
    case Operator::Power:
        return realPower(a, b);
    default:
        return {};
    }
}

int64_t integerPower(int64_t base, int64_t exponent) {
    int64_t result = 1;
    for (; exponent > 0; exponent /= 2) {
        result = exponent % 2 == 1 ? narrow(static_cast<__int128>(result) * base) : result;
        base = exponent > 1 ? narrow(static_cast<__int128>(base) * base) : base;
    }
    return result;
}

Value integerArithmetic(Operator op, int64_t a, int64_t b, bool bothBool) {
    const __int128 wide = a;
    const auto modulo = [&] {
        const __int128 rest = wide % nonZero(b);
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    };
    const auto bits = [&](int64_t result) { return bothBool ? Value(result != 0) : Value(result); };
    if ((op == Operator::ShiftLeft || op == Operator::ShiftRight) && b < 0) {
        raise("ValueError", "negative shift count");
    }
    switch (op) {
    case Operator::Add:
        return narrow(wide + b);
    case Operator::Subtract:
        return narrow(wide - b);
    case Operator::Multiply:
        return narrow(wide * b);
    case Operator::FloorDivide:
        return narrow((wide - modulo()) / b);
    case Operator::Modulo:
        return narrow(modulo());
    case Operator::BitAnd:
        return bits(a & b);
    case Operator::BitOr:
        return bits(a | b);
    case Operator::BitXor:
        return bits(a ^ b);
    case Operator::ShiftLeft:
        return narrow(wide << std::min<int64_t>(b, 64));
    case Operator::ShiftRight:
        return a >> std::min<int64_t>(b, 63);
    default:
        return op == Operator::Power && b >= 0 ? Value(integerPower(a, b))
                                               : realArithmetic(op, static_cast<double>(a), static_cast<double>(b));
    }
}

Value numberOperation(Operator op, const Value& left, const Value& right) {
    const bool integers = left.isInt() && right.isInt();
    if (isComparison(op)) {
        return holds(op, integers ? left.integer() <=> right.integer() : known(left).real() <=> known(right).real());
    }
    Value result = integers ? integerArithmetic(op, left.integer(), right.integer(), left.isBool() && right.isBool())
                            : realArithmetic(op, left.real(), right.real());
    return std::move(result).from(std::max(left.source(), right.source()));
}

Value numberAttribute(const Value& number, const std::string& name) {
    if (name == "is_integer") {
        return make<Native>(name, [real = number.real()](Arguments&) {
            return Value(std::isfinite(real) && real == std::floor(real));
        });
    }
    return name == "real" ? number : Value();
}

} // namespace

std::string typeName(const Value& value) {
    if (const Object* object = value.object()) {
        return object->typeName();
    }
    return value.isBool() ? "bool" : value.isInt() ? "int" : value.isFloat() ? "float" : "NoneType";
}

std::string repr(const Value& value) {
    Budget::spend();
    if (Object* object = value.object()) {
        checkStack();
        std::string text = object->repr();
        Budget::ensureRoom(text.size());
        Budget::spendOnBytes(text.size());
        return text;
    }
    if (value.isBool()) {
        return truth(value) ? "True" : "False";
    }
    return value.isInt() ? std::to_string(value.integer()) : value.isFloat() ? reprOfFloat(value.real()) : "None";
}

std::string str(const Value& value) {
    checkStack();
    return value.object() != nullptr ? value.object()->str() : repr(value);
}

bool truth(const Value& value) {
    return value.object() != nullptr ? value.object()->truth() : value.isNumber() && known(value).real() != 0;
}

bool identical(const Value& a, const Value& b) {
    if (a.object() != nullptr && b.object() != nullptr) {
        return a.object() == b.object() ||
               (a.object()->identity() == b.object()->identity() && typeName(a) == typeName(b));
    }
    if (a.isNumber() && b.isNumber()) {
        return a.isBool() == b.isBool() && a.isFloat() == b.isFloat() &&
               (a.isFloat() ? a.real() == b.real() : a.integer() == b.integer());
    }
    return a.isNone() && b.isNone();
}

bool equal(const Value& a, const Value& b) {
    Budget::spend();
    checkStack();
    return identical(a, b) || truth(binary(Operator::Equal, a, b));
}

bool holds(Operator comparison, std::partial_ordering order) {
    switch (comparison) {
    case Operator::Equal:
        return std::is_eq(order);
    case Operator::NotEqual:
        return !std::is_eq(order);
    case Operator::Less:
        return std::is_lt(order);
    case Operator::LessEqual:
        return std::is_lteq(order);
    case Operator::Greater:
        return std::is_gt(order);
    default:
        return std::is_gteq(order);
    }
}

Value unary(Operator op, const Value& operand) {
    if (op == Operator::Not) {
        return !truth(operand);
    }
    Value result;
    if (Object* object = operand.object()) {
        result = object->unary(op);
    } else if (op == Operator::Invert) {
        result = operand.isInt() ? Value(~operand.integer()) : Value();
    } else if (operand.isNumber()) {
        const bool flips = op == Operator::Negate || (op == Operator::Absolute && std::signbit(operand.real()));
        result = numberOperation(Operator::Multiply, operand, flips ? -1 : 1);
    }
    if (!result.isBound()) {
        raise("TypeError", fmt::format("bad operand type for unary {}: '{}'", spelling(op), typeName(operand)));
    }
    return result;
}

Value binary(Operator op, const Value& left, const Value& right) {
    if (op == Operator::Is || op == Operator::IsNot) {
        return identical(left, right) == (op == Operator::Is);
    }
    if (op == Operator::In || op == Operator::NotIn) {
        return objectThat(right, "is not iterable").contains(left) == (op == Operator::In);
    }
    Value result;
    if (left.isNumber() && right.isNumber()) {
        result = numberOperation(op, left, right);
    } else if (left.object() != nullptr) {
        result = left.object()->binary(op, right, false);
    }
    if (!result.isBound() && right.object() != nullptr) {
        result = right.object()->binary(op, left, true);
    }
    if (result.isBound()) {
        return result;
    }
    if (op == Operator::Equal || op == Operator::NotEqual) {
        return identical(left, right) == (op == Operator::Equal);
    }
    raise("TypeError", fmt::format("unsupported operand type(s) for {}: '{}' and '{}'", spelling(op), typeName(left),
                                   typeName(right)));
}

Value inPlace(Operator op, const Value& left, const Value& right) {
    const Value result = left.object() != nullptr ? left.object()->inPlace(op, right) : Value();
    return result.isBound() ? result : binary(op, left, right);
}

Value findAttribute(const Value& value, const std::string& name) {
    if (name == "__class__") {
        return make<Type>(typeName(value));
    }
    if (Object* object = value.object()) {
        return object->attribute(name);
    }
    return value.isNumber() ? numberAttribute(value, name) : Value();
}

Value attribute(const Value& value, const std::string& name) {
    Value found = findAttribute(value, name);
    if (!found.isBound()) {
        raise("AttributeError", fmt::format("'{}' object has no attribute '{}'", typeName(value), name));
    }
    return found;
}

Value probeAttribute(const Value& value, const std::string& name) {
    try {
        return findAttribute(value, name);
    } catch (const Rejection& rejection) {
        if (rejection.reason != Rejection::Reason::OutsideSubset) {
            throw;
        }
        return {};
    }
}

bool isInstance(const Value& value, const Value& types) {
    Budget::spend();
    checkStack();
    if (const auto* type = types.as<Type>()) {
        return Type::derives(typeName(value), type->name);
    }
    const auto* tuple = types.as<Sequence>();
    if (tuple == nullptr || tuple->isList()) {
        raise("TypeError", fmt::format("expected a class or a tuple of classes, not '{}'", typeName(types)));
    }
    return std::any_of(tuple->items.begin(), tuple->items.end(),
                       [&](const Value& type) { return isInstance(value, type); });
}

Object& objectThat(const Value& value, std::string_view lacksAbility) {
    if (value.object() == nullptr) {
        raise("TypeError", fmt::format("'{}' object {}", typeName(value), lacksAbility));
    }
    return *value.object();
}

Value call(const Value& callee, Arguments arguments) {
    Budget::spend();
    checkStack();
    return objectThat(callee, "is not callable").call(arguments);
}

Next iterate(const Value& iterable) {
    return [next = objectThat(iterable, "is not iterable").iterate()] {
        Budget::spend();
        return next();
    };
}

Items collect(const Value& iterable) {
    if (const auto* sequence = iterable.as<Sequence>()) {
        return sequence->items;
    }
    Items items;
    if (auto* range = iterable.as<Range>()) {
        Budget::ensureRoom(range->length(), sizeof(Value));
        items.reserve(range->length());
    }
    const Next next = iterate(iterable);
    for (Value item = next(); item.isBound(); item = next()) {
        items.push_back(std::move(item));
    }
    return items;
}

void sort(Items& items, const Value& key, bool reverse) {
    using Entry = std::pair<Value, Value>;
    std::vector<Entry> entries;
    entries.reserve(items.size());
    for (const Value& item : items) {
        entries.emplace_back(key.isGiven() ? call(key, {{item}}) : item, item);
    }
    const auto before = [&](const Entry& a, const Entry& b) {
        Budget::spend();
        return truth(binary(Operator::Less, (reverse ? b : a).first, (reverse ? a : b).first));
    };
    for (size_t width = 1; width < entries.size(); width *= 2) {
        std::vector<Entry> merged;
        merged.reserve(entries.size());
        const auto at = [&](size_t position) { return entries.begin() + std::min(position, entries.size()); };
        for (size_t run = 0; run < entries.size(); run += 2 * width) {
            std::merge(at(run), at(run + width), at(run + width), at(run + 2 * width), std::back_inserter(merged),
                       before);
        }
        entries = std::move(merged);
    }
    std::transform(entries.begin(), entries.end(), items.begin(), [](const Entry& entry) { return entry.second; });
}

int64_t toInteger(const Value& value) {
    if (value.isInt()) {
        return value.integer();
    }
    if (const auto index = value.object() != nullptr ? value.object()->index() : std::nullopt) {
        return *index;
    }
    raise("TypeError", fmt::format("'{}' object cannot be interpreted as an integer", typeName(value)));
}

Value toNumber(const Value& value) {
    Value number = value.object() != nullptr ? value.object()->number() : value;
    if (!number.isNumber()) {
        raise("TypeError", fmt::format("must be a real number, not '{}'", typeName(value)));
    }
    return number;
}

double toReal(const Value& value) {
    return known(toNumber(value)).real();
}

const std::string& toText(const Value& value) {
    const auto* string = value.as<String>();
    if (string == nullptr) {
        raise("TypeError", fmt::format("must be a string, not '{}'", typeName(value)));
    }
    Budget::spendOnBytes(string->text.size());
    return string->text;
}

int64_t toPosition(const Value& key, int64_t length, std::string_view container) {
    const int64_t index = toInteger(key);
    if (index < -length || index >= length) {
        raise("IndexError", fmt::format("{} index out of range", container));
    }
    return index < 0 ? index + length : index;
}

const Value& known(const Value& number) {
    if (number.source() == Value::kUnknown) {
        throw Rejection(Rejection::Reason::NeedsValues, {},
                        "this depends on a tensor's value, and the run has shapes only");
    }
    return number; // NOLINT(bugprone-return-const-ref-from-parameter): callers read it at once.
}

int64_t truncate(double real) {
    if (!std::isfinite(real)) {
        raise(std::isnan(real) ? "ValueError" : "OverflowError",
              fmt::format("cannot convert {} to an integer", reprOfFloat(real)));
    }
    if (std::abs(real) >= static_cast<double>(std::numeric_limits<int64_t>::max())) {
        refuse("an integer beyond 64 bits");
    }
    return static_cast<int64_t>(real);
}

} // namespace retrograde::script
