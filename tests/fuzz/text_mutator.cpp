#include "tests/fuzz/harness.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <random>
#include <vector>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t maxSize);

namespace retrograde::fuzz {
namespace {

constexpr std::string_view kNumbers[] = {"0",
                                         "0",
                                         "1",
                                         "1",
                                         "2",
                                         "3",
                                         "5",
                                         "-1",
                                         "-1",
                                         "-2",
                                         "-7",
                                         "64",
                                         "65",
                                         "1000",
                                         "0.5",
                                         "1e308",
                                         "2147483647",
                                         "4294967294",
                                         "4294967296",
                                         "4611686018427387904",
                                         "9223372036854775807",
                                         "-9223372036854775808"};
constexpr std::string_view kConstants[] = {"null", "true", "false", "None", "True", "[]", "{}", "()", "\"\"", "[0]"};

class Mutator {
public:
    Mutator(std::string_view text, unsigned seed) : text_(text), random_(seed) {}

    /// False to leave the input to libFuzzer's own mutations.
    bool mutate() {
        const std::vector<std::string_view> numbers = runsOf(isDigit, isDigit);
        const std::vector<std::string_view> words = runsOf(isLetter, isWordPart);
        const std::vector<std::string_view> lines = runsOf(isInLine, isInLine);
        if (numbers.empty() || words.empty()) {
            return false;
        }
        const std::string_view line = any(lines);
        switch (random_() % 12) {
        case 0:
        case 1:
        case 2:
            return replace(any(numbers), any(kNumbers));
        case 3:
            return replace(any(numbers), any(numbers));
        case 4:
        case 5:
            return replace(any(words), any(words));
        case 6:
            return replace(any(random_() % 2 == 0 ? numbers : words), any(kConstants));
        case 7:
            return replace(line, "");
        case 8:
            return replace(line, std::string(any(lines)) + "\n" + std::string(line));
        case 9: {
            const std::vector<std::string_view> items = runsOf(isComma, isInItem);
            return !items.empty() && replace(any(items), random_() % 2 == 0 ? "" : any(items));
        }
        default:
            return false;
        }
    }

    const std::string& text() const { return text_; }

private:
    using Test = bool (*)(unsigned char);
    static bool isDigit(unsigned char c) { return std::isdigit(c) != 0; }
    static bool isLetter(unsigned char c) { return std::isalpha(c) != 0 || c == '_'; }
    static bool isWordPart(unsigned char c) { return isLetter(c) || isDigit(c); }
    static bool isInLine(unsigned char c) { return c != '\n'; }
    static bool isComma(unsigned char c) { return c == ','; }
    static bool isInItem(unsigned char c) { return std::strchr(",)]}\n", c) == nullptr; }

    std::vector<std::string_view> runsOf(Test starts, Test continues) const {
        std::vector<std::string_view> runs;
        for (auto at = text_.begin(); (at = std::find_if(at, text_.end(), starts)) != text_.end();) {
            const auto end = std::find_if_not(at + 1, text_.end(), continues);
            runs.emplace_back(at, end);
            at = end;
        }
        return runs;
    }

    template <class List>
    std::string_view any(const List& list) {
        return list[random_() % std::size(list)];
    }

    bool replace(std::string_view part, std::string_view with) {
        text_.replace(part.data() - text_.data(), part.size(), std::string(with));
        return true;
    }

    std::string text_;
    std::minstd_rand random_;
};

} // namespace

std::size_t mutateText(std::uint8_t* data, std::size_t size, std::size_t maxSize, unsigned seed) {
    Mutator mutator(textOf(data, size), seed);
    if (!mutator.mutate() || mutator.text().size() > maxSize) {
        return LLVMFuzzerMutate(data, size, maxSize);
    }
    std::copy(mutator.text().begin(), mutator.text().end(), data);
    return mutator.text().size();
}

} // namespace retrograde::fuzz
