#pragma once

#include "views/panels/common/panel.h"

class QTextBrowser;
class QUrl;

namespace retrograde {

/// What the verdict leaves out: why PyTorch objects, the fixes, races, the other findings, and what the run covers.
class FindingsPanel : public Panel {
    Q_OBJECT

public:
    explicit FindingsPanel(Document& document);

    /// Fixes are still being tried.
    void setTryingFixes(bool trying);

Q_SIGNALS:
    /// By its position among the current finding's fixes.
    void fixRequested(int fix);
    /// The user wants to replay the run with this finding's node ahead of its rivals.
    void runFirstRequested(int finding);

private:
    void refresh() override;

    void follow(const QUrl& link);
    QString listHtml() const;
    QString fixesHtml(const Finding& finding) const;
    QString racesHtml(const Finding& finding) const;
    QString gapsHtml() const;
    QString runHtml() const;

    QTextBrowser* browser_;
    QString shown_;
    bool tryingFixes_ = false;
};

} // namespace retrograde
