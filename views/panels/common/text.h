#pragma once

// Qt guesses whether a label or tooltip is markup. Names, source lines and messages come from the
// user, so they reach such widgets only through these functions.

#include "core/analysis/findings/message.h"
#include "core/trace/trace.h"

#include <QFont>
#include <QPalette>
#include <QString>

#include <string_view>

class QLabel;
class QWidget;

namespace retrograde {

/// A message may be the user's own, of any length. The verdict shows this much, and the Findings panel all of it.
constexpr qsizetype kLongestVerdict = 420;

QString toQString(std::string_view text);
/// With nothing to mark names and code.
QString plainText(const Message& message);
/// Escaped, with the names and code in a fixed-width font. Past `longest` characters it ends in an ellipsis.
QString toHtml(const Message& message, qsizetype longest = INT_MAX);
/// "train.py:27", or in an installed package "models.py:12 (from train.py:27)".
QString placeText(const Trace& trace, StackId stack);
/// A tooltip that shows `text` as it is. Empty for empty text.
QString plainToolTip(const QString& text);
/// For menus, buttons and tabs, where "&" marks a shortcut.
QString withoutMnemonics(QString text);
/// A label that never reads its text as markup, and never forces its parent to grow.
QLabel* plainLabel(const QString& text = {}, QWidget* parent = nullptr);
/// A label for muted text, as plainLabel.
QLabel* mutedLabel(const QString& text = {}, QWidget* parent = nullptr);

/// One line of plain text in whatever room there is, ending in an ellipsis if it must.
QLabel* elidedLabel(QPalette::ColorRole role = QPalette::WindowText);

/// By the best name among its first aliases: a parameter's storage starts life as the result of `empty`.
QString storageLabel(const Trace& trace, StorageId storage);
/// "12,345"
QString countText(std::int64_t count);
/// As Python prints it: "nan", "-inf", "0.1235". Never with a decimal comma.
QString numberText(double value, int digits = 4);
QFont codeFont();

} // namespace retrograde
