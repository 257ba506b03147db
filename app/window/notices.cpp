#include "app/window/notices.h"

#include "views/document/theme.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QLabel>
#include <QPainter>
#include <QPushButton>
#include <QToolButton>

namespace retrograde {
namespace {

/// The tooltip has the rest.
constexpr int kLongestShown = 700;

class Notice : public QWidget {
public:
    explicit Notice(Severity severity) : severity_(severity) {}

private:
    void paintEvent(QPaintEvent* /*event*/) override {
        const Theme& theme = Theme::of(palette());
        QPainter painter(this);
        painter.fillRect(rect(), theme.tint(severity_).fill);
        painter.fillRect(0, height() - 1, width(), 1, theme.border);
        painter.fillRect(0, 0, 4, height(), theme.tint(severity_).ink);
        painter.setPen(theme.tint(severity_).ink);
        painter.drawText(QRect(4, 0, 26, height()), Qt::AlignCenter, glyph(severity_));
    }

    Severity severity_;
};

} // namespace

Notices::Notices() {
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->setSpacing(0);
}

void Notices::post(Topic topic, Severity severity, const QString& text, const std::vector<Offer>& offers) {
    post(topic, severity, Message::prose(text.toStdString()), offers);
}

void Notices::post(Topic topic, Severity severity, const Message& message, const std::vector<Offer>& offers) {
    dismiss(topic);
    const QString text = plainText(message);
    auto* notice = new Notice(severity);
    notice->setAccessibleName(text);
    auto* row = new QHBoxLayout(notice);
    row->setContentsMargins(32, 4, 6, 5);

    const bool isLong = text.size() > kLongestShown;
    auto* label = new QLabel;
    label->setTextFormat(Qt::RichText);
    label->setText(toHtml(message, kLongestShown));
    label->setToolTip(isLong ? plainToolTip(text) : QString());
    label->setWordWrap(true);
    label->setMinimumWidth(1);
    label->setTextInteractionFlags(Qt::TextSelectableByMouse);
    row->addWidget(label, 1);

    for (const Offer& offer : offers) {
        auto* button = new QPushButton(offer.text);
        connect(button, &QPushButton::clicked, this, [this, topic, take = offer.take] {
            dismiss(topic);
            take();
        });
        row->addWidget(button);
    }
    auto* close = new QToolButton;
    close->setText(tr("✕"));
    close->setAccessibleName(tr("Dismiss"));
    close->setAutoRaise(true);
    connect(close, &QToolButton::clicked, this, [this, topic] { dismiss(topic); });
    row->addWidget(close);

    layout()->addWidget(notice);
    posted_[topic] = notice;
}

void Notices::dismiss(Topic topic) {
    if (const auto entry = posted_.extract(topic)) {
        entry.mapped()->hide();
        entry.mapped()->deleteLater();
    }
}

void Notices::dismissAll() {
    while (!posted_.empty()) {
        dismiss(posted_.begin()->first);
    }
}

QString Notices::text(Topic topic) const {
    const auto found = posted_.find(topic);
    return found == posted_.end() ? QString() : found->second->accessibleName();
}

} // namespace retrograde
