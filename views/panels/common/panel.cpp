#include "views/panels/common/panel.h"

#include <QEvent>

namespace retrograde {

Panel::Panel(Document& document, const QString& title) : document_(document) {
    setWindowTitle(title);
    setAccessibleName(title);
    connect(&document, &Document::runChanged, this, [this] {
        reset();
        invalidate();
    });
    connect(&document, &Document::stepChanged, this, &Panel::catchUp);
    connect(&document, &Document::selectionChanged, this, &Panel::catchUp);
}

void Panel::setCovered(bool covered) {
    covered_ = covered;
    catchUp();
}

void Panel::invalidate() {
    stale_ = true;
    catchUp();
}

void Panel::catchUp() {
    stale_ = stale_ || shownStep_ != document_.step() || shownSelection_ != document_.selection();
    if (stale_ && !covered_ && isVisible()) {
        stale_ = false;
        shownStep_ = document_.step();
        shownSelection_ = document_.selection();
        refresh();
    }
}

void Panel::showEvent(QShowEvent* event) {
    QWidget::showEvent(event);
    catchUp();
}

void Panel::changeEvent(QEvent* event) {
    QWidget::changeEvent(event);
    if (event->type() == QEvent::PaletteChange) {
        invalidate();
    }
}

} // namespace retrograde
