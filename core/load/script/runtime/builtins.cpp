#include "core/load/script/runtime/builtins.h"

#include "core/load/script/runtime/format.h"
#include "core/load/script/runtime/operations.h"
#include "core/python/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace retrograde::script {
namespace {

std::string numeral(const Value& string) {
    std::string text = toText(call(attribute(string, "strip"), {}));
    std::erase(text, '_');
    return text;
}

Value makeInt(Arguments& args) {
    const auto [value] = args.match("int", {"x"}, 0);
    if (value.as<String>() == nullptr) {
        const Value number = value.isBound() ? toNumber(value) : 0;
        return Value(number.isInt() ? number.integer() : truncate(toReal(number))).from(number.source());
    }
    const std::string text = numeral(value);
    int64_t integer = 0;
    const auto [end, error] =
        std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), text.data() + text.size(), integer);
    if (error != std::errc() || end != text.data() + text.size()) {
        raise("ValueError", fmt::format("invalid literal for int(): {}", repr(value)));
    }
    return integer;
}

Value makeFloat(Arguments& args) {
    const auto [value] = args.match("float", {"x"}, 0);
    if (value.as<String>() == nullptr) {
        const Value number = value.isBound() ? toNumber(value) : 0;
        return Value(number.real()).from(number.source());
    }
    const auto real = python::parseFloat(numeral(value));
    if (!real) {
        raise("ValueError", fmt::format("could not convert string to float: {}", repr(value)));
    }
    return *real;
}

Value makeRange(Arguments& args) {
    const auto [first, second, third] = args.match("range", {"start", "stop", "step"}, 1);
    const int64_t step = third.isBound() ? toInteger(third) : 1;
    if (step == 0) {
        raise("ValueError", "the step of a range cannot be zero");
    }
    return second.isBound() ? make<Range>(toInteger(first), toInteger(second), step)
                            : make<Range>(0, toInteger(first), 1);
}

Value makeSlice(Arguments& args) {
    const auto [first, second, third] = args.match("slice", {"start", "stop", "step"}, 1);
    return second.isBound() ? make<Slice>(first, second, third.isBound() ? third : nullptr)
                            : make<Slice>(nullptr, first, nullptr);
}

Items optionalItems(const Arguments& args, std::string_view function) {
    const auto [iterable] = args.match(function, {"iterable"}, 0);
    return iterable.isBound() ? collect(iterable) : Items();
}

void defineTypes(Namespace& builtins) {
    const auto type = [&](const std::string& name, Native::Body constructor) {
        builtins.set(name, make<Type>(name, std::move(constructor)));
    };
    type("object", nullptr);
    type("int", makeInt);
    type("float", makeFloat);
    type("range", makeRange);
    type("slice", makeSlice);
    type("bool", [](Arguments& args) { return Value(truth(args.match("bool", {"x"}, 0)[0])); });
    type("list", [](Arguments& args) { return makeList(optionalItems(args, "list")); });
    type("tuple", [](Arguments& args) { return makeTuple(optionalItems(args, "tuple")); });
    type("type", [](Arguments& args) { return make<Type>(typeName(args.only("type"))); });
    type("str", [](Arguments& args) {
        const auto [value] = args.match("str", {"object"}, 0);
        return makeString(value.isBound() ? str(value) : "");
    });
    type("dict", [](Arguments& args) {
        Value dict = make<Dict>();
        call(attribute(dict, "update"), args);
        return dict;
    });
    for (const std::string_view exception : Type::exceptionNames()) {
        const std::string name(exception);
        type(name, [name](Arguments& args) { return make<Exception>(name, args.positional); });
    }
}

Value zip(Arguments& args) {
    const bool strict = truth(args.take("strict"));
    std::vector<Next> sources(args.positional.size());
    std::transform(args.positional.begin(), args.positional.end(), sources.begin(), iterate);
    return make<Iterator>("zip", [sources, strict] {
        Items row;
        for (const Next& source : sources) {
            if (Value item = source(); item.isBound()) {
                row.push_back(std::move(item));
            } else if (!strict) {
                break;
            }
        }
        if (strict && !row.empty() && row.size() != sources.size()) {
            raise("ValueError", "the arguments of zip() differ in length");
        }
        return !row.empty() && row.size() == sources.size() ? makeTuple(std::move(row)) : Value();
    });
}

Value map(Arguments& args) {
    if (args.positional.size() < 2) {
        raise("TypeError", "map() takes a function and at least one iterable");
    }
    const Value function = args.positional[0];
    args.positional.erase(args.positional.begin());
    return make<Iterator>("map", [function, rows = iterate(zip(args))] {
        const Value row = rows();
        return row.isBound() ? call(function, {collect(row)}) : row;
    });
}

Value filter(Arguments& args) {
    const auto given = args.match("filter", {"function", "iterable"});
    return make<Iterator>("filter", [function = given[0], next = iterate(given[1])] {
        Value item = next();
        while (item.isBound() && !truth(function.isNone() ? item : call(function, {{item}}))) {
            item = next();
        }
        return item;
    });
}

Value enumerate(Arguments& args) {
    const auto [iterable, start] = args.match("enumerate", {"iterable", "start"}, 1);
    return make<Iterator>(
        "enumerate", [next = iterate(iterable), count = Value(start.isGiven() ? toInteger(start) : 0)]() mutable {
            const Value item = next();
            return item.isBound() ? makeTuple({std::exchange(count, binary(Operator::Add, count, 1)), item}) : item;
        });
}

Value reversed(Arguments& args) {
    const Value source = args.only("reversed");
    if (const Value method = source.as<String>() == nullptr ? findAttribute(source, "__reversed__") : Value();
        method.isBound()) {
        return call(method, {});
    }
    const Value sequence = source.as<Range>() != nullptr ? source : makeList(collect(source));
    return make<Iterator>("reversed", iterate(sequence.object()->item(make<Slice>(nullptr, nullptr, -1))));
}

Value next(Arguments& args) {
    const auto [iterator, fallback] = args.match("next", {"iterator", "default"}, 1);
    if (iterator.as<Iterator>() == nullptr) {
        raise("TypeError", fmt::format("'{}' object is not an iterator", typeName(iterator)));
    }
    const Value item = iterate(iterator)();
    if (!item.isBound() && !fallback.isBound()) {
        throw Raised{make<Exception>("StopIteration", Items())};
    }
    return item.isBound() ? item : fallback;
}

Value sum(Arguments& args) {
    const auto [iterable, start] = args.match("sum", {"iterable", "start"}, 1);
    Value total = start.isBound() ? start : 0;
    const Next items = iterate(iterable);
    for (Value item = items(); item.isBound(); item = items()) {
        total = binary(Operator::Add, total, std::exchange(item, {}));
    }
    return total;
}

template <Operator Beats>
Value extreme(Arguments& args) {
    const Value key = args.take("key");
    Value best = args.take("default");
    Value bestRank;
    const Next items = iterate(args.positional.size() == 1 ? args.positional[0] : makeTuple(args.positional));
    for (Value item = items(); item.isBound(); item = items()) {
        const Value rank = key.isGiven() ? call(key, {{item}}) : item;
        if (!bestRank.isBound() || truth(binary(Beats, rank, bestRank))) {
            best = item;
            bestRank = rank;
        }
    }
    if (!best.isBound()) {
        raise("ValueError", "an empty sequence has no minimum or maximum");
    }
    return best;
}

/// `any` stops at the first true item, `all` at the first false one.
template <bool StopAt>
Value quantify(Arguments& args) {
    const Next items = iterate(args.only(StopAt ? "any" : "all"));
    for (Value item = items(); item.isBound(); item = items()) {
        if (truth(item) == StopAt) {
            return StopAt;
        }
    }
    return !StopAt;
}

void defineIteration(Namespace& builtins) {
    builtins.define("zip", zip);
    builtins.define("map", map);
    builtins.define("filter", filter);
    builtins.define("enumerate", enumerate);
    builtins.define("reversed", reversed);
    builtins.define("next", next);
    builtins.define("sum", sum);
    builtins.define("min", extreme<Operator::Less>);
    builtins.define("max", extreme<Operator::Greater>);
    builtins.define("any", quantify<true>);
    builtins.define("all", quantify<false>);
    builtins.define("iter", [](Arguments& args) { return make<Iterator>("iterator", iterate(args.only("iter"))); });
    builtins.define("len",
                    [](Arguments& args) { return Value(objectThat(args.only("len"), "has no len()").length()); });
    builtins.define("sorted", [](Arguments& args) {
        const auto [iterable, key, reverse] = args.match("sorted", {"iterable", "key", "reverse"}, 1);
        Items items = collect(iterable);
        sort(items, key, truth(reverse));
        return makeList(std::move(items));
    });
}

Value round(Arguments& args) {
    const auto [number, digits] = args.match("round", {"number", "ndigits"}, 1);
    if (!number.isNumber()) {
        raise("TypeError", fmt::format("round() does not take a '{}'", typeName(number)));
    }
    if (!digits.isGiven()) {
        return number.isInt() ? number.integer() : truncate(std::nearbyint(toReal(number)));
    }
    const int places = static_cast<int>(std::clamp<int64_t>(toInteger(digits), -308, 400));
    if (places >= 0) {
        return number.isInt()
                   ? number
                   : Value(*python::parseFloat(fmt::format("{:.{}f}", number.real(), places))).from(number.source());
    }
    const double unit = std::pow(10.0, -places);
    const double rounded = std::nearbyint(number.real() / unit) * unit;
    return number.isInt() ? Value(truncate(rounded)) : Value(rounded);
}

void defineArithmetic(Namespace& builtins) {
    builtins.define("round", round);
    builtins.define("abs", [](Arguments& args) { return unary(Operator::Absolute, args.only("abs")); });
    builtins.define("pow", [](Arguments& args) {
        const auto [base, exponent] = args.match("pow", {"base", "exp"});
        return binary(Operator::Power, base, exponent);
    });
    builtins.define("divmod", [](Arguments& args) {
        const auto [a, b] = args.match("divmod", {"x", "y"});
        return makeTuple({binary(Operator::FloorDivide, a, b), binary(Operator::Modulo, a, b)});
    });
}

void defineReflection(Namespace& builtins) {
    builtins.define("isinstance", [](Arguments& args) {
        const auto [value, types] = args.match("isinstance", {"obj", "class_or_tuple"});
        return Value(isInstance(value, types));
    });
    builtins.define("id", [](Arguments& args) {
        const Value value = args.only("id");
        return Value(
            (value.object() != nullptr ? value.object()->identity() : std::hash<std::string>()(repr(value))) << 1 >> 1);
    });
    builtins.define("callable", [](Arguments& args) {
        const std::string type = typeName(args.only("callable"));
        return Value(type == "type" || type.find("function") != std::string::npos);
    });
    builtins.define("hasattr", [](Arguments& args) {
        const auto [value, name] = args.match("hasattr", {"obj", "name"});
        return Value(probeAttribute(value, toText(name)).isBound());
    });
    builtins.define("getattr", [](Arguments& args) {
        const auto [value, name, fallback] = args.match("getattr", {"obj", "name", "default"}, 2);
        const Value found = fallback.isBound() ? probeAttribute(value, toText(name)) : attribute(value, toText(name));
        return found.isBound() ? found : fallback;
    });
    builtins.define("setattr", [](Arguments& args) {
        const auto [target, name, value] = args.match("setattr", {"obj", "name", "value"});
        objectThat(target, "has no attributes").setAttribute(toText(name), value);
        return Value(nullptr);
    });
    // Every function in a Function class is called without an instance anyway.
    builtins.define("staticmethod", [](Arguments& args) { return args.only("staticmethod"); });
}

void defineText(Namespace& builtins, Printer print) {
    builtins.define("repr", [](Arguments& args) { return makeString(repr(args.only("repr"))); });
    builtins.define("format", [](Arguments& args) {
        const auto [value, spec] = args.match("format", {"value", "format_spec"}, 1);
        return makeString(formatValue(value, spec.isBound() ? toText(spec) : ""));
    });
    builtins.define("print", [print = std::move(print)](Arguments& args) {
        const Items values = std::exchange(args.positional, {});
        const auto [separator, end, flush] = args.match("print", {"sep", "end", "flush"}, 0);
        std::string text;
        for (const Value& value : values) {
            text.append(&value == values.data() ? ""
                        : separator.isGiven()   ? toText(separator)
                                                : " ")
                .append(str(value));
            Budget::ensureRoom(text.size());
        }
        text += end.isGiven() ? toText(end) : "\n";
        // Output is slow and fills somebody's terminal or memory, so each byte counts as a step.
        Budget::spend(text.size());
        print(text);
        return Value(nullptr);
    });
}

} // namespace

Value makeBuiltins(Printer print) {
    Value module = make<Namespace>("builtins");
    Namespace& builtins = *module.as<Namespace>();
    defineTypes(builtins);
    defineIteration(builtins);
    defineArithmetic(builtins);
    defineReflection(builtins);
    defineText(builtins, std::move(print));
    builtins.set("__name__", makeString("__main__"));
    builtins.set("Ellipsis", make<Ellipsis>());
    // Python has these, so to use one is no NameError.
    for (const char* name :
         {"__builtins__", "__doc__", "__file__", "__import__",  "ascii",     "bin",        "breakpoint",
          "bytearray",    "bytes",   "chr",      "classmethod", "compile",   "complex",    "delattr",
          "dir",          "eval",    "exec",     "exit",        "frozenset", "globals",    "hash",
          "help",         "hex",     "input",    "issubclass",  "locals",    "memoryview", "NotImplemented",
          "oct",          "open",    "ord",      "property",    "quit",      "set",        "super",
          "vars"}) {
        builtins.set(name, make<Unavailable>(fmt::format("'{}' is outside the model-file subset", name)));
    }
    return module;
}

} // namespace retrograde::script
