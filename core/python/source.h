#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace retrograde::python {

/// A half-open range of bytes in the file as it was saved.
struct Span {
    uint32_t begin = 0;
    uint32_t end = 0;

    bool contains(Span other) const { return begin <= other.begin && other.end <= end; }
    bool overlaps(Span other) const { return begin < other.end && other.begin < end; }
    bool operator==(const Span&) const = default;
};

/// Both count from 1; the column counts bytes.
struct Position {
    uint32_t line = 1;
    uint32_t column = 1;
};

/// The text is not Python, or is too deep to be read.
class ParseError : public std::runtime_error {
public:
    enum class Reason { Syntax, TooDeep };

    ParseError(Span span, const std::string& message, Reason reason = Reason::Syntax)
        : std::runtime_error(message), span(span), reason(reason) {}

    Span span;
    Reason reason;
};

/// A file's text, and the Python code within it.
///
/// What is not code, such as a byte order mark, is overwritten with kFiller instead of being cut out, so that an offset
/// in code() is the same offset in the user's file.
class Source {
public:
    static constexpr char kFiller = '\0';

    explicit Source(std::string text);

    const std::string& text() const { return text_; }
    const std::string& code() const { return code_; }
    std::string_view text(Span span) const { return std::string_view(text_).substr(span.begin, span.end - span.begin); }

    Position position(uint32_t offset) const;
    uint32_t lineCount() const { return static_cast<uint32_t>(lineStarts_.size()); }
    /// Without the line ending.
    Span line(uint32_t number) const;
    /// The line ending that the file uses.
    std::string_view newline() const;

    /// Refuses anything but UTF-8 text.
    void checkEncoding() const;
    /// Blanks the Markdown around fenced blocks, and `>>>` prompts and the output between them. False if there is none.
    bool blankPastedText();

private:
    std::string_view codeOf(uint32_t number) const;
    void blank(uint32_t begin, uint32_t end);
    void blankMarkdown();
    void blankPrompts();

    std::string text_;
    std::string code_;
    std::vector<uint32_t> lineStarts_;
};

} // namespace retrograde::python
