#include "views/panels/source/python_highlighter.h"

#include <QRegularExpression>

namespace retrograde {
namespace {

enum Token : std::uint8_t { kComment = 1, kQuote, kKeyword, kDecorator, kNumber, kInPlaceCall };

const QRegularExpression& tokenPattern() {
    static const QRegularExpression pattern(QStringLiteral(
        R"re((#.*)|("""|'''|"|')|\b(False|None|True|and|as|assert|async|await|break|class|continue|def|del|elif|)re"
        R"re(else|except|finally|for|from|global|if|import|in|is|lambda|nonlocal|not|or|pass|raise|return|try|while|)re"
        R"re(with|yield)\b|(^\s*@[\w.]+)|(\b\d[\d_]*\.?\d*(?:[eE][-+]?\d+)?)|((?<=\.)[a-z]\w*[a-z\d]_(?=\()))re"));
    return pattern;
}

} // namespace

PythonHighlighter::PythonHighlighter(QTextDocument* document, const Theme& theme)
    : QSyntaxHighlighter(document), theme_(&theme) {}

void PythonHighlighter::setTheme(const Theme& theme) {
    if (std::exchange(theme_, &theme) != &theme) {
        rehighlight();
    }
}

int PythonHighlighter::highlightString(const QString& text, int start, int from, const QString& quote) {
    const auto length = static_cast<int>(text.size());
    int end = from;
    while (end < length && !QStringView(text).mid(end).startsWith(quote)) {
        end += text[end] == u'\\' ? 2 : 1;
    }
    if (end >= length && quote.size() == 3) {
        // The state of a block is the quote character of the string that it leaves open.
        setCurrentBlockState(quote.front().unicode());
    }
    end = std::min(end + static_cast<int>(quote.size()), length);
    setFormat(start, end - start, theme_->green.ink);
    return end;
}

void PythonHighlighter::highlightBlock(const QString& text) {
    setCurrentBlockState(0);
    int at = previousBlockState() > 0 ? highlightString(text, 0, 0, QString(3, QChar(previousBlockState()))) : 0;
    for (auto match = tokenPattern().match(text, at); match.hasMatch(); match = tokenPattern().match(text, at)) {
        const auto start = static_cast<int>(match.capturedStart());
        at = static_cast<int>(match.capturedEnd());
        QTextCharFormat format;
        switch (match.lastCapturedIndex()) {
        case kQuote:
            at = highlightString(text, start, at, match.captured());
            continue;
        case kComment:
            format.setForeground(theme_->mutedText);
            break;
        case kKeyword:
            format.setForeground(theme_->blue.ink);
            break;
        case kDecorator:
            format.setForeground(theme_->violet.ink);
            break;
        case kNumber:
            format.setForeground(theme_->teal.ink);
            break;
        default:
            // In-place calls are the usual suspects.
            format.setFontWeight(QFont::Bold);
        }
        setFormat(start, at - start, format);
    }
}

} // namespace retrograde
