#pragma once

#include <QString>

#include <vector>

namespace retrograde::report {

/// A stretch of plain text. No format may take any of it for markup.
struct Phrase {
    QString text;
    bool isCode = false;
};

using Text = std::vector<Phrase>;

Text plain(const QString& text);
Text code(const QString& text);
/// With the code in backticks.
QString flattened(const Text& text);
/// Escaped, with the code in <code> elements.
QString inlineHtml(const Text& text);

} // namespace retrograde::report
