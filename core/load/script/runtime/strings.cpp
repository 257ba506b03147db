#include "core/load/script/runtime/format.h"
#include "core/load/script/runtime/objects.h"
#include "core/load/script/runtime/operations.h"
#include "core/python/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>

namespace retrograde::script {
namespace {

constexpr const char* kWhitespace = " \t\n\r\f\v";

using Method = Value (*)(const std::string& text, Arguments& args);

std::vector<std::string_view> meteredCharacters(const std::string& text) {
    Budget::ensureRoom(text.size(), sizeof(std::string_view));
    Budget::spendOnBytes(text.size() * sizeof(std::string_view));
    return python::characters(text);
}

/// Like std::string::find, whose worst case is the product of the two sizes.
size_t search(const std::string& text, const std::string& wanted, size_t from = 0) {
    const void* found = memmem(text.data() + from, text.size() - from, wanted.data(), wanted.size());
    return found == nullptr ? std::string::npos : static_cast<const char*>(found) - text.data();
}

Items splitAt(const std::string& text, const std::string& separator, int64_t maxSplits) {
    if (separator.empty()) {
        raise("ValueError", "empty separator");
    }
    Items parts;
    size_t begin = 0;
    for (size_t end = 0; std::ssize(parts) != maxSplits && (end = search(text, separator, begin)) != std::string::npos;
         begin = end + separator.size()) {
        parts.push_back(makeString(text.substr(begin, end - begin)));
    }
    parts.push_back(makeString(text.substr(begin)));
    return parts;
}

Value split(const std::string& text, Arguments& args) {
    const auto [separator, limit] = args.match("split", {"sep", "maxsplit"}, 0);
    const int64_t maxSplits = limit.isGiven() ? toInteger(limit) : -1;
    if (separator.isGiven()) {
        return makeList(splitAt(text, toText(separator), maxSplits));
    }
    Items words;
    for (size_t begin = 0, end = 0; (begin = text.find_first_not_of(kWhitespace, end)) != std::string::npos;) {
        end = std::ssize(words) == maxSplits ? std::string::npos : text.find_first_of(kWhitespace, begin);
        words.push_back(makeString(text.substr(begin, end - begin)));
    }
    return makeList(std::move(words));
}

Value splitLines(const std::string& text, Arguments& args) {
    args.expectNone("splitlines");
    Items lines = splitAt(text, "\n", -1);
    if (!truth(lines.back())) {
        lines.pop_back();
    }
    return makeList(std::move(lines));
}

Value joined(const std::string& separator, const Items& parts) {
    std::string out;
    for (const Value& part : parts) {
        out.append(&part == parts.data() ? "" : separator).append(toText(part));
        Budget::ensureRoom(out.size());
    }
    return makeString(std::move(out));
}

Value replace(const std::string& text, Arguments& args) {
    const auto [old, replacement, count] = args.match("replace", {"old", "new", "count"}, 2);
    return joined(toText(replacement), splitAt(text, toText(old), count.isGiven() ? toInteger(count) : -1));
}

template <bool Left, bool Right>
Value strip(const std::string& text, Arguments& args) {
    const auto [given] = args.match("strip", {"chars"}, 0);
    const std::string unwanted = given.isGiven() ? toText(given) : kWhitespace;
    const auto isKept = [&](std::string_view character) {
        Budget::spendOnBytes(unwanted.size());
        return unwanted.find(character) == std::string::npos;
    };
    const auto all = meteredCharacters(text);
    const auto first = Left ? std::find_if(all.begin(), all.end(), isKept) : all.begin();
    const auto last = Right ? std::find_if(all.rbegin(), all.rend(), isKept).base() : all.end();
    return makeString(first < last ? std::string(first->begin(), (last - 1)->end()) : "");
}

template <char From, char To>
Value changeCase(const std::string& text, Arguments&) {
    std::string out = text;
    for (char& c : out) {
        c = c >= From && c <= From + ('z' - 'a') ? static_cast<char>(c - From + To) : c;
    }
    return makeString(std::move(out));
}

template <bool AtStart>
Value hasAffix(const std::string& text, Arguments& args) {
    const Value wanted = args.only(AtStart ? "startswith" : "endswith");
    const Items affixes = wanted.as<Sequence>() != nullptr ? collect(wanted) : Items{wanted};
    return std::any_of(affixes.begin(), affixes.end(), [&](const Value& affix) {
        return AtStart ? text.starts_with(toText(affix)) : text.ends_with(toText(affix));
    });
}

template <char Align>
Value justify(const std::string& text, Arguments& args) {
    const auto [width, fill] = args.match("justify", {"width", "fillchar"}, 1);
    return makeString(formatText(text, fmt::format("{}{}{}", fill.isGiven() ? toText(fill) : " ", Align,
                                                   std::max<int64_t>(toInteger(width), 0))));
}

Value find(const std::string& text, Arguments& args) {
    const size_t found = search(text, toText(args.only("find")));
    return found == std::string::npos ? Value(-1)
                                      : Value(python::characterCount(std::string_view(text).substr(0, found)));
}

const std::map<std::string_view, Method>& methods() {
    static const std::map<std::string_view, Method> kMethods{
        {"center", justify<'^'>},
        {"count", [](const std::string& text,
                     Arguments& args) { return Value(splitAt(text, toText(args.only("count")), -1).size() - 1); }},
        {"endswith", hasAffix<false>},
        {"find", find},
        {"format", [](const std::string& text, Arguments& args) { return makeString(formatFields(text, args)); }},
        {"join", [](const std::string& text, Arguments& args) { return joined(text, collect(args.only("join"))); }},
        {"ljust", justify<'<'>},
        {"lower", changeCase<'A', 'a'>},
        {"lstrip", strip<true, false>},
        {"replace", replace},
        {"rjust", justify<'>'>},
        {"rstrip", strip<false, true>},
        {"split", split},
        {"splitlines", splitLines},
        {"startswith", hasAffix<true>},
        {"strip", strip<true, true>},
        {"upper", changeCase<'a', 'A'>},
    };
    return kMethods;
}

} // namespace

String::String(std::string content) : Object(kKind), text(std::move(content)) {
    Budget::allocate(text.size());
}

std::string String::repr() {
    const char quote = text.find('\'') != std::string::npos && text.find('"') == std::string::npos ? '"' : '\'';
    std::string out(1, quote);
    for (const char c : text) {
        if (c == quote || c == '\\') {
            out += {'\\', c};
        } else if (c == '\n' || c == '\r' || c == '\t') {
            out += c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t";
        } else if (static_cast<unsigned char>(c) < ' ' || c == '\x7F') {
            out += fmt::format("\\x{:02x}", static_cast<int>(c));
        } else {
            out += c;
        }
    }
    return out + quote;
}

std::string String::format(std::string_view spec) {
    return formatText(text, spec);
}

Value String::attribute(const std::string& name) {
    const auto found = methods().find(name);
    if (found == methods().end()) {
        refuse(fmt::format("'str.{}'", name));
    }
    return make<Native>(
        name, [string = self(), method = found->second](Arguments& args) { return method(toText(string), args); });
}

int64_t String::length() {
    Budget::spendOnBytes(text.size());
    return static_cast<int64_t>(python::characterCount(text));
}

Value String::item(const Value& key) {
    const auto all = meteredCharacters(text);
    const auto* slice = key.as<Slice>();
    if (slice == nullptr) {
        return makeString(std::string(all[toPosition(key, std::ssize(all), "string")]));
    }
    std::string out;
    for (const Value& position : collect(slice->positions(std::ssize(all)))) {
        out += all[position.integer()];
    }
    return makeString(std::move(out));
}

bool String::contains(const Value& wanted) {
    return search(toText(self()), toText(wanted)) != std::string::npos;
}

Next String::iterate() {
    return [this, alive = self(), next = size_t{0}]() mutable {
        if (next == text.size()) {
            return Value();
        }
        const std::string_view character = python::firstCharacter(std::string_view(text).substr(next));
        next += character.size();
        return makeString(std::string(character));
    };
}

Value String::binary(Operator op, const Value& other, bool reflected) {
    if (op == Operator::Multiply && other.isInt()) {
        const int64_t times = text.empty() ? 0 : std::max<int64_t>(other.integer(), 0);
        Budget::ensureRoom(times, text.size());
        std::string out = times > 0 ? text : "";
        for (const size_t size = times * text.size(); out.size() < size;) {
            out.append(out, 0, size - out.size());
        }
        return makeString(std::move(out));
    }
    if (op == Operator::Modulo && !reflected) {
        return makeString(formatPercent(toText(self()), other));
    }
    if (other.as<String>() == nullptr || reflected) {
        return {};
    }
    if (op == Operator::Add) {
        Budget::ensureRoom(text.size() + toText(other).size());
        return makeString(text + toText(other));
    }
    return isComparison(op) ? Value(holds(op, text <=> toText(other))) : Value();
}

} // namespace retrograde::script
