#include "core/analysis/findings/message.h"

#include <fmt/format.h>

#include <cctype>

namespace retrograde {
namespace {

Message filled(std::string_view place, const Filling& filling) {
    if (const auto* whole = std::get_if<std::int64_t>(&filling.held)) {
        return Message::prose(fmt::format(fmt::runtime(place), *whole));
    }
    if (const auto* real = std::get_if<double>(&filling.held)) {
        return Message::value(fmt::format(fmt::runtime(place), *real));
    }
    return std::get<Message>(filling.held);
}

} // namespace

Message::Message(const char* wording) : Message(fillWording(wording, {})) {}

Message::Message(PieceKind kind, std::string_view text) {
    if (!text.empty()) {
        pieces_.push_back({kind, std::string(text)});
    }
}

std::string Message::text() const {
    std::string result;
    for (const Piece& piece : pieces_) {
        result += piece.kind == PieceKind::Code ? "`" + piece.text + "`" : piece.text;
    }
    return result;
}

Message Message::withFirstLetter(int (*convert)(int)) const {
    Message result = *this;
    if (!empty() && (pieces_.front().kind == PieceKind::Prose || pieces_.front().kind == PieceKind::Quoted)) {
        char& first = result.pieces_.front().text.front();
        first = static_cast<char>(convert(static_cast<unsigned char>(first)));
    }
    return result;
}

Message Message::capitalized() const {
    return withFirstLetter([](int letter) { return std::toupper(letter); });
}

Message Message::uncapitalized() const {
    return withFirstLetter([](int letter) { return std::tolower(letter); });
}

Message Message::sentence() const {
    const bool isEnded = !empty() && pieces_.back().kind != PieceKind::Code &&
                         std::string_view(".!?").find(pieces_.back().text.back()) != std::string_view::npos;
    return isEnded ? capitalized() : capitalized() + ".";
}

Message& Message::operator+=(const Message& more) {
    for (const Piece& piece : more.pieces_) {
        if (piece.kind == PieceKind::Prose && !empty() && pieces_.back().kind == PieceKind::Prose) {
            pieces_.back().text += piece.text;
        } else {
            pieces_.push_back(piece);
        }
    }
    return *this;
}

Message operator+(Message first, const Message& second) {
    first += second;
    return first;
}

Message fillWording(std::string_view wording, std::initializer_list<Filling> fillings) {
    Message result;
    // What stands between an opening backtick and here.
    std::string code;
    bool inCode = false;
    const auto add = [&](const Message& more) {
        if (!inCode) {
            result += more;
            return;
        }
        for (const Piece& piece : more.pieces()) {
            code += piece.text;
        }
    };
    const Filling* next = fillings.begin();
    while (!wording.empty()) {
        const std::size_t mark = wording.find_first_of(next == fillings.end() ? "`" : "`{");
        add(Message::prose(wording.substr(0, mark)));
        if (mark == std::string_view::npos) {
            break;
        }
        wording.remove_prefix(mark);
        const std::string_view place = wording.substr(0, wording.front() == '{' ? wording.find('}') + 1 : 1);
        if (place == "`") {
            result += Message::code(code);
            code.clear();
            inCode = !inCode;
        } else {
            add(filled(place, *next++));
        }
        wording.remove_prefix(place.size());
    }
    return result + Message::prose(code);
}

} // namespace retrograde
