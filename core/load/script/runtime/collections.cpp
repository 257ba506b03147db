// Lists, tuples and dicts.

#include "core/load/script/runtime/objects.h"
#include "core/load/script/runtime/operations.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace retrograde::script {
namespace {

/// Marks a collection while it is printed, so that one that holds itself prints as "...".
class Printing {
public:
    explicit Printing(bool& flag) : flag_(flag) { flag_ = true; }
    ~Printing() { flag_ = false; }
    Printing(const Printing&) = delete;
    Printing& operator=(const Printing&) = delete;

private:
    bool& flag_;
};

void appendEntry(std::string& text, const std::string& entry, std::string_view separator = ", ") {
    Budget::ensureRoom(text.size() + entry.size());
    text.append(text.empty() ? "" : separator).append(entry);
}

Items repeated(const Items& items, int64_t times) {
    Items result;
    if (times > 0 && !items.empty()) {
        Budget::ensureRoom(times, items.size() * sizeof(Value));
        result.reserve(items.size() * times);
        for (; times > 0; --times) {
            result.insert(result.end(), items.begin(), items.end());
        }
    }
    return result;
}

Value compareItems(Operator op, const Items& left, const Items& right) {
    const bool asksEquality = op == Operator::Equal || op == Operator::NotEqual;
    for (size_t at = 0; at < std::min(left.size(), right.size()) && (!asksEquality || left.size() == right.size());
         ++at) {
        if (!equal(left[at], right[at])) {
            return asksEquality ? Value(op == Operator::NotEqual) : binary(op, left[at], right[at]);
        }
    }
    return holds(op, left.size() <=> right.size());
}

size_t positionOf(const Items& items, const Value& wanted) {
    const auto found = std::find_if(items.begin(), items.end(), [&](const Value& item) { return equal(item, wanted); });
    if (found == items.end()) {
        raise("ValueError", fmt::format("{} is not in the list", repr(wanted)));
    }
    return found - items.begin();
}

/// A text that two keys share exactly when Python holds them to be the same key.
std::string fingerprint(const Value& key) {
    Budget::spend();
    checkStack();
    constexpr double kLargestExactInteger = 0x1p53;
    if (key.isInt() ||
        (key.isFloat() && key.real() == std::floor(key.real()) && std::abs(key.real()) <= kLargestExactInteger)) {
        return std::to_string(key.isInt() ? key.integer() : truncate(key.real()));
    }
    if (key.object() == nullptr) {
        return repr(key);
    }
    if (key.as<String>() != nullptr) {
        return fmt::format("{}'{}", toText(key).size(), toText(key));
    }
    const auto* sequence = key.as<Sequence>();
    if (sequence != nullptr ? sequence->isList() : key.as<Dict>() != nullptr) {
        raise("TypeError", fmt::format("unhashable type: '{}'", typeName(key)));
    }
    if (sequence == nullptr) {
        return fmt::format("{}@{}", typeName(key), key.object()->identity());
    }
    std::string text;
    for (const Value& item : sequence->items) {
        appendEntry(text, fingerprint(item));
    }
    return "(" + text + ")";
}

} // namespace

std::string Sequence::typeName() const {
    return !names.empty() ? names[0] : isList() ? "list" : flavor == Flavor::Size ? "torch.Size" : "tuple";
}

std::string Sequence::repr() {
    if (printing_) {
        return isList() ? "[...]" : "(...)";
    }
    const Printing printing(printing_);
    std::string text;
    for (size_t at = 0; at < items.size(); ++at) {
        const std::string item = script::repr(items[at]);
        appendEntry(text, names.empty() ? item : names[at + 1] + "=" + item, names.empty() ? ", " : ",\n");
    }
    if (!names.empty()) {
        return fmt::format("{}(\n{})", names[0], text);
    }
    if (flavor == Flavor::Tuple) {
        return fmt::format("({}{})", text, items.size() == 1 ? "," : "");
    }
    return isList() ? fmt::format("[{}]", text) : fmt::format("torch.Size([{}])", text);
}

Value Sequence::attribute(const std::string& name) {
    if (const auto field = std::find(names.begin(), names.end(), name); field != names.end()) {
        return items[field - names.begin() - 1];
    }
    if (name == "index") {
        return make<Native>(
            name, [this, alive = self()](Arguments& args) { return Value(positionOf(items, args.only("index"))); });
    }
    if (name == "count") {
        return make<Native>(name, [this, alive = self()](Arguments& args) {
            const Value wanted = args.only("count");
            return Value(
                std::count_if(items.begin(), items.end(), [&](const Value& item) { return equal(item, wanted); }));
        });
    }
    if (name == "numel" && flavor == Flavor::Size) {
        Value product = 1;
        for (const Value& item : items) {
            product = script::binary(Operator::Multiply, product, item);
        }
        return make<Native>(name, [product](Arguments&) { return product; });
    }
    return isList() ? listMethod(name) : Value();
}

Value Sequence::listMethod(const std::string& name) {
    const auto procedure = [&](void (*body)(Sequence&, Arguments&)) {
        return make<Native>(name, [this, alive = self(), body](Arguments& args) {
            body(*this, args);
            return Value(nullptr);
        });
    };
    if (name == "append") {
        return procedure([](Sequence& list, Arguments& args) { list.items.push_back(args.only("append")); });
    }
    if (name == "extend") {
        return procedure([](Sequence& list, Arguments& args) { list.inPlace(Operator::Add, args.only("extend")); });
    }
    if (name == "insert") {
        return procedure([](Sequence& list, Arguments& args) {
            const auto [index, item] = args.match("insert", {"index", "object"});
            list.setItem(make<Slice>(index, index, nullptr), makeList({item}));
        });
    }
    if (name == "remove") {
        return procedure(
            [](Sequence& list, Arguments& args) { list.setItem(positionOf(list.items, args.only("remove")), {}); });
    }
    if (name == "clear") {
        return procedure([](Sequence& list, Arguments&) { list.clear(); });
    }
    if (name == "reverse") {
        return procedure(
            [](Sequence& list, Arguments&) { list.items = Items(list.items.rbegin(), list.items.rend()); });
    }
    if (name == "sort") {
        return procedure([](Sequence& list, Arguments& args) {
            const auto [key, reverse] = args.match("sort", {"key", "reverse"}, 0);
            Items sorted = list.items;
            sort(sorted, key, script::truth(reverse));
            list.items = std::move(sorted);
        });
    }
    if (name == "copy") {
        return make<Native>(name, [this, alive = self()](Arguments&) { return makeList(items); });
    }
    if (name == "pop") {
        return make<Native>(name, [this, alive = self()](Arguments& args) {
            const auto [index] = args.match("pop", {"index"}, 0);
            Value popped = item(index.isBound() ? index : -1);
            setItem(index.isBound() ? index : -1, {});
            return popped;
        });
    }
    return {};
}

Value Sequence::item(const Value& key) {
    const auto* slice = key.as<Slice>();
    if (slice == nullptr) {
        return items[toPosition(key, length(), isList() ? "list" : "tuple")];
    }
    Items picked = collect(slice->positions(length()));
    for (Value& position : picked) {
        position = items[position.integer()];
    }
    return make<Sequence>(flavor, std::move(picked));
}

void Sequence::setItem(const Value& key, const Value& value) {
    if (!isList()) {
        Object::setItem(key, value);
    }
    const auto* slice = key.as<Slice>();
    if (slice == nullptr) {
        const auto place = items.begin() + toPosition(key, length(), "list");
        if (value.isBound()) {
            *place = value;
        } else {
            Budget::spendOnBytes((items.end() - place) * sizeof(Value));
            items.erase(place);
        }
        return;
    }
    const Items replacement = value.isBound() ? collect(value) : Items();
    const Value positions = slice->positions(length());
    auto& range = *positions.as<Range>();
    Budget::spendOnBytes(items.size() * sizeof(Value));
    if (range.step == 1) {
        const auto place = items.erase(items.begin() + range.start, items.begin() + range.start + range.length());
        items.insert(place, replacement.begin(), replacement.end());
        return;
    }
    if (value.isBound() && std::ssize(replacement) != range.length()) {
        raise("ValueError", fmt::format("cannot assign {} items to a slice of {}", replacement.size(), range.length()));
    }
    for (int64_t at = 0; at < range.length(); ++at) {
        items[range.at(at)] = value.isBound() ? replacement[at] : Value();
    }
    std::erase_if(items, [](const Value& item) { return !item.isBound(); });
}

Next Sequence::iterate() {
    return [this, alive = self(), next = size_t{0}]() mutable { return next < items.size() ? items[next++] : Value(); };
}

Value Sequence::binary(Operator op, const Value& other, bool reflected) {
    if (op == Operator::Multiply && other.isInt()) {
        return make<Sequence>(flavor, repeated(items, other.integer()));
    }
    const auto* right = other.as<Sequence>();
    if (reflected || right == nullptr || right->isList() != isList()) {
        return {};
    }
    if (op == Operator::Add) {
        Items joined = items;
        joined.insert(joined.end(), right->items.begin(), right->items.end());
        const bool integers = std::all_of(joined.begin(), joined.end(), [](const Value& item) { return item.isInt(); });
        return make<Sequence>(isList() || integers ? std::max(flavor, right->flavor) : Flavor::Tuple,
                              std::move(joined));
    }
    return isComparison(op) ? compareItems(op, items, right->items) : Value();
}

Value Sequence::inPlace(Operator op, const Value& other) {
    if (isList() && op == Operator::Add) {
        const Items more = collect(other);
        items.insert(items.end(), more.begin(), more.end());
        return self();
    }
    if (isList() && op == Operator::Multiply) {
        items = repeated(items, toInteger(other));
        return self();
    }
    return {};
}

Value Dict::find(const Value& key) const {
    const auto found = positions_.find(fingerprint(key));
    return found == positions_.end() ? Value() : entries_[found->second + 1];
}

Items Dict::keys() const {
    Budget::spendOnBytes(entries_.size() * sizeof(Value));
    Items keys;
    for (size_t at = 0; at < entries_.size(); at += 2) {
        if (entries_[at].isBound()) {
            keys.push_back(entries_[at]);
        }
    }
    return keys;
}

void Dict::update(const Value& source) {
    auto* dict = source.as<Dict>();
    for (const Value& entry : collect(dict != nullptr ? dict->view("items") : source)) {
        const Items pair = collect(entry);
        if (pair.size() != 2) {
            raise("ValueError", fmt::format("a dict entry needs 2 items, not {}", pair.size()));
        }
        setItem(pair[0], pair[1]);
    }
}

std::string Dict::repr() {
    if (printing_) {
        return "{...}";
    }
    const Printing printing(printing_);
    std::string text;
    for (const Value& key : keys()) {
        appendEntry(text, script::repr(key) + ": " + script::repr(find(key)));
    }
    return "{" + text + "}";
}

Value Dict::view(const std::string& name) {
    Items items = keys();
    for (Value& key : items) {
        key = name == "keys" ? key : name == "values" ? find(key) : makeTuple({key, find(key)});
    }
    return makeList(std::move(items));
}

Value Dict::attribute(const std::string& name) {
    const auto method = [&](Value (*body)(Dict&, const std::string&, Arguments&)) {
        return make<Native>(name,
                            [this, alive = self(), name, body](Arguments& args) { return body(*this, name, args); });
    };
    if (name == "keys" || name == "values" || name == "items") {
        return method([](Dict& dict, const std::string& which, Arguments&) { return dict.view(which); });
    }
    if (name == "get" || name == "setdefault" || name == "pop") {
        return method([](Dict& dict, const std::string& which, Arguments& args) {
            const auto [key, fallback] = args.match(which, {"key", "default"}, 1);
            const bool present = dict.contains(key);
            Value value = present || (which == "pop" && !fallback.isBound()) ? dict.item(key)
                          : fallback.isBound()                               ? fallback
                                                                             : nullptr;
            if (which == (present ? "pop" : "setdefault")) {
                dict.setItem(key, present ? Value() : value);
            }
            return value;
        });
    }
    if (name == "update") {
        return method([](Dict& dict, const std::string&, Arguments& args) {
            for (const Value& source : args.positional) {
                dict.update(source);
            }
            for (const auto& [keyword, value] : args.keywords) {
                dict.setItem(makeString(keyword), value);
            }
            return Value(nullptr);
        });
    }
    if (name == "copy") {
        return method([](Dict& dict, const std::string&, Arguments&) {
            return dict.binary(Operator::BitOr, make<Dict>(), false);
        });
    }
    if (name == "clear") {
        return method([](Dict& dict, const std::string&, Arguments&) {
            dict.clear();
            return Value(nullptr);
        });
    }
    return {};
}

Value Dict::item(const Value& key) {
    Value value = find(key);
    if (!value.isBound()) {
        throw Raised{make<Exception>("KeyError", Items{key})};
    }
    return value;
}

void Dict::setItem(const Value& key, const Value& value) {
    constexpr size_t kBytesPerEntry = 64;
    std::string print = fingerprint(key);
    const size_t bytes = print.size() + kBytesPerEntry;
    const auto found = positions_.find(print);
    if (!value.isBound()) {
        item(key);
        entries_[found->second] = entries_[found->second + 1] = Value();
        positions_.erase(found);
        keyBytes_ -= bytes;
        Budget::release(bytes);
    } else if (found != positions_.end()) {
        entries_[found->second + 1] = value;
    } else {
        Budget::allocate(bytes);
        keyBytes_ += bytes;
        entries_.insert(entries_.end(), {key, value});
        positions_.emplace(std::move(print), entries_.size() - 2);
    }
}

Next Dict::iterate() {
    return script::iterate(makeList(keys()));
}

Value Dict::binary(Operator op, const Value& other, bool) {
    auto* right = other.as<Dict>();
    if (right != nullptr && op == Operator::BitOr) {
        Value merged = make<Dict>();
        merged.as<Dict>()->update(self());
        merged.as<Dict>()->update(other);
        return merged;
    }
    if (right == nullptr || (op != Operator::Equal && op != Operator::NotEqual)) {
        return {};
    }
    const Items own = keys();
    const auto agrees = [&](const Value& key) { return right->contains(key) && equal(find(key), right->find(key)); };
    return (length() == right->length() && std::all_of(own.begin(), own.end(), agrees)) == (op == Operator::Equal);
}

void Dict::clear() {
    positions_.clear();
    Budget::release(std::exchange(keyBytes_, 0));
    Items().swap(entries_);
}

} // namespace retrograde::script
