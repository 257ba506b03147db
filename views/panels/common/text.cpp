#include "views/panels/common/text.h"

#include "core/analysis/findings/wording.h"

#include <QApplication>
#include <QFontDatabase>
#include <QLabel>
#include <QLocale>
#include <QPainter>

namespace retrograde {
namespace {

/// Calls `visit(piece, isCode)` for each piece. A backtick with no partner is text.
template <class Visit>
void forEachPiece(std::string_view text, Visit visit) {
    for (;;) {
        const std::size_t open = text.find('`');
        const std::size_t close = open == std::string_view::npos ? open : text.find('`', open + 1);
        if (close == std::string_view::npos) {
            visit(toQString(text), false);
            return;
        }
        visit(toQString(text.substr(0, open)), false);
        visit(toQString(text.substr(open + 1, close - open - 1)), true);
        text.remove_prefix(close + 1);
    }
}

class ElidedLabel : public QLabel {
    void paintEvent(QPaintEvent* /*event*/) override {
        const QRect room = contentsRect().adjusted(std::max(indent(), 0), 0, -2, 0);
        QPainter(this).drawText(room, Qt::AlignVCenter, fontMetrics().elidedText(text(), Qt::ElideRight, room.width()));
    }
};

} // namespace

QString toQString(std::string_view text) {
    return QString::fromUtf8(text.data(), static_cast<qsizetype>(text.size()));
}

QString withoutMarks(std::string_view text) {
    QString plain;
    forEachPiece(text, [&](const QString& piece, bool) { plain += piece; });
    return plain;
}

QString toHtml(std::string_view text) {
    QString html;
    forEachPiece(text, [&](const QString& piece, bool isCode) {
        html += isCode ? QStringLiteral("<code>%1</code>").arg(piece.toHtmlEscaped()) : piece.toHtmlEscaped();
    });
    return html;
}

QString plainToolTip(const QString& text) {
    if (text.isEmpty()) {
        return {};
    }
    constexpr int kLongestUnwrapped = 100;
    return QStringLiteral("<p style='white-space:%1'>%2</p>")
        .arg(text.size() > kLongestUnwrapped ? u"pre-wrap" : u"pre", text.toHtmlEscaped());
}

QString withoutMnemonics(QString text) {
    return text.replace(u'&', QStringLiteral("&&"));
}

QLabel* plainLabel(const QString& text, QWidget* parent) {
    auto* label = new QLabel(parent);
    label->setTextFormat(Qt::PlainText);
    label->setMinimumWidth(1);
    label->setText(text);
    return label;
}

QLabel* mutedLabel(const QString& text, QWidget* parent) {
    QLabel* label = plainLabel(text, parent);
    label->setForegroundRole(QPalette::PlaceholderText);
    return label;
}

QLabel* elidedLabel(QPalette::ColorRole role) {
    auto* label = new ElidedLabel;
    label->setTextFormat(Qt::PlainText);
    label->setForegroundRole(role);
    label->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    return label;
}

QString storageLabel(const Trace& trace, StorageId storage) {
    constexpr std::size_t kAliasesTried = 16;
    const auto aliases = trace.aliasesOf(storage);
    TensorId best = trace.storages[storage].firstTensor;
    const auto rank = [&](TensorId id) {
        return std::pair(trace.tensors[id].isParameter, !trace.tensors[id].name.empty());
    };
    for (const TensorId alias : aliases.first(std::min(aliases.size(), kAliasesTried))) {
        best = !best || rank(alias) > rank(best) ? alias : best;
    }
    return best ? toQString(tensorLabel(trace, best)) : QString();
}

QString countText(std::int64_t count) {
    static const QLocale english(QLocale::English, QLocale::UnitedStates);
    return english.toString(static_cast<qlonglong>(count));
}

QString numberText(double value, int digits) {
    return QString::number(value, 'g', digits);
}

QFont codeFont() {
    QFont font = QFontDatabase::systemFont(QFontDatabase::FixedFont);
    font.setPointSizeF(QApplication::font().pointSizeF());
    return font;
}

} // namespace retrograde
