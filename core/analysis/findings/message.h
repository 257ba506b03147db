#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

namespace retrograde {

enum class PieceKind : std::uint8_t {
    Prose,  ///< Our own words.
    Code,   ///< A name, or source code.
    Value,  ///< A number that comes from the elements of a tensor.
    Path,   ///< The path of a file.
    Quoted, ///< The text of an exception. It is not ours, so what it holds has no types.
};

struct Piece {
    PieceKind kind = PieceKind::Prose;
    std::string text;

    bool operator==(const Piece&) const = default;
};

/// What the program says to the user, in pieces that a renderer styles or leaves out by their kind.
/// Only a string literal is read for marks, so a backtick in the user's text is never taken for one.
class Message {
public:
    Message() = default;
    /// Our own wording, in which `backticks` mark code.
    Message(const char* wording);

    static Message prose(std::string_view text) { return {PieceKind::Prose, text}; }
    static Message code(std::string_view text) { return {PieceKind::Code, text}; }
    static Message value(std::string_view text) { return {PieceKind::Value, text}; }
    static Message path(std::string_view text) { return {PieceKind::Path, text}; }
    static Message quoted(std::string_view text) { return {PieceKind::Quoted, text}; }

    const std::vector<Piece>& pieces() const { return pieces_; }
    bool empty() const { return pieces_.empty(); }
    /// As plain text, with the code in backticks.
    std::string text() const;
    /// With a capital first letter, unless it starts with code.
    Message capitalized() const;
    Message uncapitalized() const;
    /// Capitalized, and with a full stop.
    Message sentence() const;

    Message& operator+=(const Message& more);
    bool operator==(const Message&) const = default;

private:
    Message(PieceKind kind, std::string_view text);
    Message withFirstLetter(int (*convert)(int)) const;

    std::vector<Piece> pieces_;
};

Message operator+(Message first, const Message& second);

/// What fills a `{}`. A string is prose, a literal is our wording, and a floating number is a value.
struct Filling {
    Filling(Message message) : held(std::move(message)) {}
    Filling(const char* wording) : held(Message(wording)) {}
    Filling(std::string_view text) : held(Message::prose(text)) {}
    Filling(const std::string& text) : held(Message::prose(text)) {}
    template <std::integral Integer>
    Filling(Integer number) : held(static_cast<std::int64_t>(number)) {}
    Filling(double number) : held(number) {}

    std::variant<Message, std::int64_t, double> held;
};

/// A literal with `count` places to fill. Any other number does not compile.
template <std::size_t count>
struct Wording {
    consteval Wording(const char* literal) : text(literal) {
        std::size_t places = 0;
        for (const char letter : text) {
            places += letter == '{' ? 1 : 0;
        }
        if (places != count) {
            throw "the wording has another number of places than of arguments";
        }
    }

    std::string_view text;
};

Message fillWording(std::string_view wording, std::initializer_list<Filling> fillings);

/// compose("`{}` is {:.3g} in {}", name, norm, describeTensor(...)). What fills a place between backticks is code.
/// A place for a number takes fmt's specifications.
template <class... Args>
Message compose(Wording<sizeof...(Args)> wording, const Args&... args) {
    return fillWording(wording.text, {Filling(args)...});
}

} // namespace retrograde
