#include "app/window/welcome_page.h"

#include "views/document/theme.h"
#include "views/panels/common/text.h"

#include <QAbstractButton>
#include <QAction>
#include <QBoxLayout>
#include <QDir>
#include <QGridLayout>
#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>
#include <QKeyEvent>
#include <QLabel>
#include <QPainter>
#include <QResource>

namespace retrograde {
namespace {

constexpr int kExampleColumns = 3;
constexpr int kRecentFilesShown = 6;

QFont scaled(QFont font, double factor, bool bold) {
    font.setPointSizeF(font.pointSizeF() * factor);
    font.setBold(bold);
    return font;
}

QLabel* sectionLabel(const QString& text) {
    QLabel* label = mutedLabel(text.toUpper());
    label->setFont(scaled(label->font(), 0.9, true));
    label->setContentsMargins(2, 12, 0, 0);
    return label;
}

/// A title above some lines of explanation, all of it one button.
class Card : public QAbstractButton {
public:
    enum class Look : std::uint8_t { Boxed, Bare };

    Card(const QString& title, QString summary, Look look) : title_(title), summary_(std::move(summary)), look_(look) {
        setAccessibleName(title);
        setAccessibleDescription(summary_);
        setCursor(Qt::PointingHandCursor);
        setAttribute(Qt::WA_Hover);
        setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    }

    QSize sizeHint() const override {
        return {200, look_ == Look::Boxed ? 4 * fontMetrics().height() + 20 : 2 * fontMetrics().height() + 10};
    }

private:
    void keyPressEvent(QKeyEvent* event) override {
        if (event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter) {
            click();
        } else {
            QAbstractButton::keyPressEvent(event);
        }
    }

    void paintEvent(QPaintEvent* /*event*/) override {
        const Theme& theme = Theme::of(palette());
        const bool isBoxed = look_ == Look::Boxed;
        QPainter painter(this);
        painter.setRenderHint(QPainter::Antialiasing);
        if (const bool isLit = underMouse() || hasFocus(); isBoxed || isLit) {
            painter.setPen(isLit ? theme.accent : theme.border);
            painter.setBrush(theme.base);
            painter.drawRoundedRect(QRectF(rect()).adjusted(0.5, 0.5, -0.5, -0.5), 6, 6);
        }
        QRect room = isBoxed ? rect().adjusted(12, 8, -10, -6) : rect().adjusted(8, 4, -8, -2);
        painter.setFont(scaled(font(), 1, isBoxed));
        painter.setPen(isBoxed ? theme.text : theme.accent);
        painter.drawText(room, Qt::AlignTop, painter.fontMetrics().elidedText(title_, Qt::ElideRight, room.width()));
        room.setTop(room.top() + fontMetrics().height() + (isBoxed ? 4 : 1));
        painter.setFont(font());
        painter.setPen(theme.mutedText);
        painter.drawText(room, Qt::TextWordWrap,
                         isBoxed ? summary_ : fontMetrics().elidedText(summary_, Qt::ElideMiddle, room.width()));
    }

    QString title_;
    QString summary_;
    Look look_;
};

} // namespace

const std::vector<Example>& bundledExamples() {
    static const std::vector<Example> examples = [] {
        const QResource index(QStringLiteral(":/examples/index.json"));
        const QJsonArray entries =
            QJsonDocument::fromJson(index.uncompressedData()).object().value(u"examples").toArray();
        std::vector<Example> all;
        all.reserve(entries.size());
        for (const auto& entry : entries) {
            const auto field = [&](QStringView key) { return entry.toObject().value(key).toString(); };
            const QString folder = QStringLiteral(":/examples/");
            all.push_back({field(u"group"), field(u"title"), field(u"summary"), folder + field(u"file"),
                           field(u"fixed").isEmpty() ? QString() : folder + field(u"fixed")});
        }
        return all;
    }();
    return examples;
}

WelcomePage::WelcomePage(QAction* open, QAction* record) : recent_(new QVBoxLayout) {
    setAccessibleName(tr("Welcome"));
    setFrameShape(QFrame::NoFrame);
    setWidgetResizable(true);

    const int character = fontMetrics().horizontalAdvance(u'0');
    auto* content = new QWidget;
    content->setMinimumWidth(120 * character);
    content->setMaximumWidth(175 * character);
    auto* columns = new QHBoxLayout(content);
    columns->setSpacing(32);
    columns->addLayout(createIntroduction(open, record), 1);
    columns->addLayout(createExamples(), kExampleColumns);

    auto* page = new QWidget;
    auto* centring = new QGridLayout(page);
    centring->addWidget(content, 1, 1);
    centring->setColumnStretch(0, 1);
    centring->setColumnStretch(1, 100);
    centring->setColumnStretch(2, 1);
    centring->setRowStretch(0, 1);
    centring->setRowStretch(2, 2);
    setWidget(page);
}

QLayout* WelcomePage::createIntroduction(QAction* open, QAction* record) {
    auto* logo = new QLabel;
    logo->setPixmap(QIcon(QStringLiteral(":/icons/retrograde.svg")).pixmap(QSize(48, 48), devicePixelRatio()));
    QLabel* name = plainLabel(tr("Retrograde"));
    name->setFont(scaled(font(), 2.1, true));
    auto* title = new QHBoxLayout;
    title->addWidget(logo);
    title->addWidget(name, 1);
    QLabel* purpose = mutedLabel(tr("Finds the line that broke your backward, and shows how."));
    purpose->setWordWrap(true);

    auto* openCard = new Card(tr("Open a file…"),
                              tr("A script of plain tensors, a recording, a .pt2 or an .onnx. Or drop one here."),
                              Card::Look::Boxed);
    auto* recordCard = new Card(tr("Record a script…"), tr("Any PyTorch program, unchanged, run by your own Python."),
                                Card::Look::Boxed);
    connect(openCard, &Card::clicked, open, &QAction::trigger);
    connect(recordCard, &Card::clicked, record, &QAction::trigger);
    setFocusProxy(openCard);
    recent_->setSpacing(0);

    auto* column = new QVBoxLayout;
    column->setSpacing(8);
    column->addLayout(title);
    column->addWidget(purpose);
    column->addSpacing(8);
    column->addWidget(openCard);
    column->addWidget(recordCard);
    column->addLayout(recent_);
    column->addStretch();
    return column;
}

QLayout* WelcomePage::createExamples() {
    auto* grid = new QGridLayout;
    grid->setSpacing(8);
    QString group;
    int cell = 0;
    for (const Example& example : bundledExamples()) {
        if (std::exchange(group, example.group) != example.group) {
            const int row = (cell + kExampleColumns - 1) / kExampleColumns;
            grid->addWidget(sectionLabel(tr("Examples: %1").arg(group)), row, 0, 1, kExampleColumns);
            cell = (row + 1) * kExampleColumns;
        }
        auto* card = new Card(example.title, example.summary, Card::Look::Boxed);
        card->setToolTip(plainToolTip(example.title));
        connect(card, &Card::clicked, this, [this, &example] { Q_EMIT openRequested(example.path); });
        grid->addWidget(card, cell / kExampleColumns, cell % kExampleColumns);
        grid->setColumnStretch(cell++ % kExampleColumns, 1);
    }
    grid->setRowStretch(grid->rowCount(), 1);
    return grid;
}

void WelcomePage::setRecentFiles(const QStringList& paths) {
    while (const QLayoutItem* item = recent_->takeAt(0)) {
        item->widget()->hide();
        item->widget()->deleteLater();
        delete item;
    }
    if (!paths.isEmpty()) {
        recent_->addWidget(sectionLabel(tr("Recent files")));
    }
    for (const QString& path : paths.mid(0, kRecentFilesShown)) {
        auto* card = new Card(QFileInfo(path).fileName(), QFileInfo(path).path(), Card::Look::Bare);
        card->setToolTip(plainToolTip(path));
        connect(card, &Card::clicked, this, [this, path] { Q_EMIT openRequested(path); });
        recent_->addWidget(card);
    }
}

} // namespace retrograde
