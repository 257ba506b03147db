#include "core/ops/support/definition.h"

#include <algorithm>
#include <charconv>

namespace retrograde::ops {
namespace {

struct RealKind {
    std::string_view name;
    double low;
    double high;
};
constexpr RealKind kRealKinds[] = {{"real", -2, 2}, {"positive", 0.5, 2}, {"unit", 0.1, 0.9}, {"large", 1.5, 4}};

class SampleReader {
public:
    SampleReader(std::string_view text, Sampler& sampler) : rest_(text), sampler_(sampler) {}

    Values readUntil(char closing) {
        Values values;
        while (!rest_.empty() && !skip(closing)) {
            values.push_back(readValue());
            skip(',');
        }
        return values;
    }

private:
    bool skip(char wanted) {
        rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
        const bool found = rest_.starts_with(wanted);
        rest_.remove_prefix(found ? 1 : 0);
        return found;
    }

    Shape readIntegers(char closing) {
        Shape integers;
        for (const Value& item : readUntil(closing)) {
            integers.push_back(item.integer());
        }
        return integers;
    }

    Value readValue() {
        if (skip('[')) {
            return listOf(readUntil(']'));
        }
        const std::size_t quoted = rest_.starts_with('\'') ? rest_.find('\'', 1) : 0;
        const std::string_view word = rest_.substr(0, rest_.find_first_of(",()[]<>", quoted));
        rest_.remove_prefix(word.size());
        if (skip('<')) {
            const std::int64_t bound = readIntegers('>').front();
            skip('(');
            return sampler_.indices(readIntegers(')'), bound);
        }
        return skip('(') ? Value(tensorOf(word, readIntegers(')'))) : literal(word);
    }

    Tensor tensorOf(std::string_view kind, const Shape& numbers) {
        for (const auto& [name, low, high] : kRealKinds) {
            if (kind == name) {
                return sampler_.tensor(numbers, low, high);
            }
        }
        if (kind == "mask") {
            return sampler_.mask(numbers);
        }
        return constant(Array::fromIntegers({std::ssize(numbers)}, DType::Int64, {numbers.data(), numbers.size()}));
    }

    static Value listOf(const Values& items) {
        Value::List tensors;
        Value::Reals reals;
        Value::Integers integers;
        for (const Value& item : items) {
            if (item.is<double>()) {
                reals.push_back(item.real());
            } else if (item.isNumber()) {
                integers.push_back(item.integer());
            } else {
                tensors.push_back(item.tensor());
            }
        }
        if (!tensors.empty()) {
            return tensors;
        }
        return reals.empty() ? Value(integers) : Value(reals);
    }

    static Value literal(std::string_view word) {
        if (word == "None") {
            return {};
        }
        if (word == "True" || word == "False") {
            return word == "True";
        }
        if (word.starts_with('\'')) {
            return std::string(word.substr(1, word.size() - 2));
        }
        if (const auto dtype = dtypeNamed(word)) {
            return *dtype;
        }
        const char* end = word.data() + word.size();
        if (std::int64_t whole = 0; !word.empty() && std::from_chars(word.data(), end, whole).ptr == end) {
            return whole;
        }
        if (double real = 0; !word.empty() && std::from_chars(word.data(), end, real).ptr == end) {
            return real;
        }
        throw std::logic_error(fmt::format("a sample has the unknown word \"{}\"", word));
    }

    std::string_view rest_;
    Sampler& sampler_;
};

} // namespace

std::function<Values(Sampler&)> arguments(std::string text) {
    return [text = std::move(text)](Sampler& sampler) { return SampleReader(text, sampler).readUntil('\0'); };
}

} // namespace retrograde::ops
