#include "views/panels/common/text.h"

#include "core/analysis/findings/wording.h"

#include <QApplication>
#include <QFontDatabase>
#include <QLabel>
#include <QLocale>
#include <QPainter>

namespace retrograde {
namespace {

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

QString plainText(const Message& message) {
    QString plain;
    for (const Piece& piece : message.pieces()) {
        plain += toQString(piece.text);
    }
    return plain;
}

QString toHtml(const Message& message, qsizetype longest) {
    QString html;
    for (const Piece& piece : message.pieces()) {
        const QString text = toQString(piece.text);
        const QString escaped = text.left(longest).toHtmlEscaped();
        html += piece.kind == PieceKind::Code ? QStringLiteral("<code>%1</code>").arg(escaped) : escaped;
        if (text.size() > longest) {
            return html + u'…';
        }
        longest -= text.size();
    }
    return html;
}

QString placeText(const Trace& trace, StackId stack) {
    return plainText(describePlace(trace, stack));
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
