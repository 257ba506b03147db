#include "core/load/script/runtime/builtins.h"
#include "core/load/script/runtime/operations.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace retrograde::script {
namespace {

/// C answers a bad argument with NaN or infinity; Python raises.
double checked(double result, std::initializer_list<double> arguments, bool hasPoles) {
    const auto all = [&](bool (*test)(double)) { return std::all_of(arguments.begin(), arguments.end(), test); };
    const bool blewUp = std::isinf(result) && all([](double x) { return std::isfinite(x); });
    if ((std::isnan(result) && all([](double x) { return !std::isnan(x); })) || (blewUp && hasPoles)) {
        raise("ValueError", "math domain error");
    }
    if (blewUp) {
        raise("OverflowError", "math range error");
    }
    return result;
}

void defineReal(Namespace& math) {
    const auto one = [&](const char* name, double (*function)(double), bool hasPoles = false) {
        math.define(name, [=](Arguments& args) {
            const Value x = toNumber(args.only(name));
            return Value(checked(function(x.real()), {x.real()}, hasPoles)).from(x.source());
        });
    };
    const auto two = [&](const char* name, double (*function)(double, double)) {
        math.define(name, [=](Arguments& args) {
            const auto [first, second] = args.match(name, {"x", "y"});
            const double x = toReal(first);
            const double y = toReal(second);
            return Value(checked(function(x, y), {x, y}, x == 0));
        });
    };
    using Unary = std::pair<const char*, double (*)(double)>;
    for (const auto& [name, function] : std::initializer_list<Unary>{
             {"acos", ::acos}, {"acosh", ::acosh}, {"asin", ::asin},   {"asinh", ::asinh}, {"atan", ::atan},
             {"cbrt", ::cbrt}, {"cos", ::cos},     {"cosh", ::cosh},   {"erf", ::erf},     {"erfc", ::erfc},
             {"exp", ::exp},   {"exp2", ::exp2},   {"expm1", ::expm1}, {"fabs", ::fabs},   {"gamma", ::tgamma},
             {"sin", ::sin},   {"sinh", ::sinh},   {"sqrt", ::sqrt},   {"tan", ::tan},     {"tanh", ::tanh}}) {
        one(name, function);
    }
    for (const auto& [name, function] : std::initializer_list<Unary>{
             {"atanh", ::atanh}, {"lgamma", ::lgamma}, {"log10", ::log10}, {"log1p", ::log1p}, {"log2", ::log2}}) {
        one(name, function, true);
    }
    one("degrees", [](double x) { return x * (180 / std::numbers::pi); });
    one("radians", [](double x) { return x * (std::numbers::pi / 180); });
    two("atan2", ::atan2);
    two("copysign", ::copysign);
    two("fmod", ::fmod);
    two("hypot", ::hypot);
    two("pow", ::pow);
    math.define("log", [](Arguments& args) {
        const auto [x, base] = args.match("log", {"x", "base"}, 1);
        const auto logOf = [](const Value& number) {
            return Value(checked(std::log(number.real()), {number.real()}, true)).from(number.source());
        };
        return binary(Operator::Divide, logOf(toNumber(x)), base.isBound() ? logOf(toNumber(base)) : 1.0);
    });
}

void defineTests(Namespace& math) {
    math.define("isnan", [](Arguments& args) { return Value(std::isnan(toReal(args.only("isnan")))); });
    math.define("isinf", [](Arguments& args) { return Value(std::isinf(toReal(args.only("isinf")))); });
    math.define("isfinite", [](Arguments& args) { return Value(std::isfinite(toReal(args.only("isfinite")))); });
    math.define("isclose", [](Arguments& args) {
        const auto [first, second, relative, absolute] = args.match("isclose", {"a", "b", "rel_tol", "abs_tol"}, 2);
        const double a = toReal(first);
        const double b = toReal(second);
        const double tolerance =
            std::max((relative.isBound() ? toReal(relative) : 1e-9) * std::max(std::abs(a), std::abs(b)),
                     absolute.isBound() ? toReal(absolute) : 0.0);
        return Value(a == b || (std::isfinite(a - b) && std::abs(a - b) <= tolerance));
    });
}

Value fold(Operator op, Value total, const Value& iterable) {
    const Next next = iterate(iterable);
    for (Value item = next(); item.isBound(); item = next()) {
        total = binary(op, total, item);
    }
    return total;
}

void defineIntegral(Namespace& math) {
    const auto rounding = [&](const char* name, double (*function)(double)) {
        math.define(name, [=](Arguments& args) {
            const Value x = args.only(name);
            return Value(x.isInt() ? x.integer() : truncate(function(toReal(x))));
        });
    };
    rounding("ceil", ::ceil);
    rounding("floor", ::floor);
    rounding("trunc", ::trunc);
    math.define("fsum", [](Arguments& args) { return Value(toReal(fold(Operator::Add, 0.0, args.only("fsum")))); });
    math.define("prod", [](Arguments& args) {
        const auto [iterable, start] = args.match("prod", {"iterable", "start"}, 1);
        return fold(Operator::Multiply, start.isBound() ? start : 1, iterable);
    });
    math.define("factorial", [](Arguments& args) {
        const int64_t n = toInteger(args.only("factorial"));
        if (n < 0) {
            raise("ValueError", "factorial() is not defined for negative values");
        }
        return fold(Operator::Multiply, 1, make<Range>(n, 0, -1));
    });
    math.define("gcd", [](Arguments& args) {
        Value divisor = 0;
        for (const Value& argument : args.positional) {
            for (Value rest = toInteger(argument); truth(rest);) {
                rest = binary(Operator::Modulo, std::exchange(divisor, rest), rest);
            }
        }
        return unary(Operator::Absolute, divisor);
    });
}

} // namespace

Value makeMathModule() {
    Value module = make<Namespace>("math");
    Namespace& math = *module.as<Namespace>();
    math.set("e", std::numbers::e);
    math.set("pi", std::numbers::pi);
    math.set("tau", 2 * std::numbers::pi);
    math.set("inf", std::numeric_limits<double>::infinity());
    math.set("nan", std::numeric_limits<double>::quiet_NaN());
    defineReal(math);
    defineTests(math);
    defineIntegral(math);
    return module;
}

} // namespace retrograde::script
