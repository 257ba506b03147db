#pragma once

#include "core/trace/trace.h"

#include <QStringList>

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

/// Whatever a report quotes from a run passes through here, so that one place makes it printable and redacts it.
class Quoter {
public:
    Quoter(const Trace& trace, bool redact);

    bool redacts() const { return redact_; }
    QString path(std::string_view path) const;
    /// Source code, patches and names.
    QString verbatim(std::string_view text) const;
    /// Sentences, which may hold values of tensors.
    QString sentences(std::string_view text) const;
    /// The same, split at the backticks that mark code, and cut short if very long.
    Text prose(std::string_view text) const;

private:
    const Sources& sources_;
    bool redact_;
    /// The absolute folders of the run's files, longest first.
    QStringList folders_;
    /// Users' text that has backticks of its own.
    QStringList literals_;
};

} // namespace retrograde::report
