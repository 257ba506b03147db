#pragma once

#include "views/document/theme.h"

#include <QSyntaxHighlighter>

namespace retrograde {

/// Colours Python by its tokens alone, so that it also serves files outside the model-file subset.
class PythonHighlighter : public QSyntaxHighlighter {
    Q_OBJECT

public:
    PythonHighlighter(QTextDocument* document, const Theme& theme);

    void setTheme(const Theme& theme);

private:
    void highlightBlock(const QString& text) override;
    /// Colours a string from `start`, looks for its end from `from`, and returns the position after it.
    int highlightString(const QString& text, int start, int from, const QString& quote);

    const Theme* theme_;
};

} // namespace retrograde
