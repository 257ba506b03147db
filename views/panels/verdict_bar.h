#pragma once

#include "views/document/theme.h"
#include "views/panels/common/panel.h"

class QHBoxLayout;
class QLabel;
class QPushButton;

namespace retrograde {

/// The current finding in one sentence, above its story as a row of links, and what was not examined.
class VerdictBar : public Panel {
    Q_OBJECT

public:
    explicit VerdictBar(Document& document);

Q_SIGNALS:
    /// By its position among the current finding's fixes.
    void fixRequested(int fix);

private:
    void reset() override { outdated_ = true; }
    void refresh() override;
    void changeEvent(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;

    void wrapStory();
    void showVerdict();
    void showStory();
    void showGaps();
    void markCurrentLink();
    QString allClearText() const;
    const Tint& tint() const;

    QLabel* kind_;
    QLabel* sentence_;
    QPushButton* next_;
    QPushButton* fix_;
    QLabel* gaps_;
    QWidget* story_;
    QHBoxLayout* storyLayout_;
    bool outdated_ = true;
    int storyOf_ = -1;
};

} // namespace retrograde
