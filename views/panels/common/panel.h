#pragma once

#include "views/document/document.h"

#include <QWidget>

namespace retrograde {

/// A view of the document that costs nothing while it is hidden, and catches up when shown.
class Panel : public QWidget {
    Q_OBJECT

public:
    Panel(Document& document, const QString& title);

    /// Qt counts a dock behind another's tab as visible.
    void setCovered(bool covered);

protected:
    /// Forgets every id of the previous run. Called at once, hidden or not.
    virtual void reset() {}
    /// Shows the document's present state. There may be no run.
    virtual void refresh() = 0;
    /// Asks for a refresh although the step and the selection are the same.
    void invalidate();

    Document& document() const { return document_; }
    /// Only while a run is open.
    const Trace& trace() const { return *document_.trace(); }

    void showEvent(QShowEvent* event) override;
    void changeEvent(QEvent* event) override;

private:
    void catchUp();

    Document& document_;
    bool covered_ = false;
    bool stale_ = true;
    StepId shownStep_;
    Selection shownSelection_;
};

} // namespace retrograde
