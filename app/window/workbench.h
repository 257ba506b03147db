#pragma once

#include "views/document/document.h"

#include <QMainWindow>

class QComboBox;
class QPlainTextEdit;
class QTabWidget;

namespace retrograde {

class BreakpointsPanel;
class FindingsPanel;
class GraphPanel;
class MemoryPanel;
class ModelText;
class OverviewPanel;
class RanksPanel;
class SourcePanel;

/// The overview, the graph, the memory and the ranks as pages, with the panels docked around them.
class Workbench : public QMainWindow {
    Q_OBJECT

public:
    Workbench(Document& document, ModelText& model);

    OverviewPanel& overview() const { return *overview_; }
    MemoryPanel& memory() const { return *memory_; }
    RanksPanel& ranks() const { return *ranks_; }
    GraphPanel& graph() const { return *graph_; }
    SourcePanel& source() const { return *source_; }
    FindingsPanel& findings() const { return *findings_; }
    BreakpointsPanel& breakpoints() const { return *breakpoints_; }
    QPlainTextEdit& output() const { return *output_; }
    /// In the order of their shortcuts.
    const QList<QDockWidget*>& docks() const { return docks_; }

    /// Brings a panel or a page to the front and gives it the keyboard.
    void reveal(QWidget* panel);
    QWidget* currentPage() const;
    /// Whether the run is one rank's of a job.
    bool hasRanks() const;
    /// Gives all the room to the panel or page that has the keyboard, or gives it back.
    void toggleMaximised();

    /// Tabbed panels need no title bar of their own, except to be dragged by.
    void setRearranging(bool rearranging);
    void resetLayout();
    QByteArray saveLayout() const;
    void restoreLayout(const QByteArray& layout);

Q_SIGNALS:
    void pageChanged();
    void rankRequested(int rank);

private:
    void connectPages(Document& document);
    void showJob(const TracePtr& trace);
    void bringToFront(QWidget* panel);
    void leaveMaximised();
    bool event(QEvent* event) override;

    QDockWidget* addDock(QWidget* panel, const char* name);
    QDockWidget* dock(const char* name) const;
    void shareOutSpace();
    void updateTitleBars();

    QTabWidget* pages_;
    OverviewPanel* overview_;
    GraphPanel* graph_;
    MemoryPanel* memory_;
    RanksPanel* ranks_;
    QComboBox* rankBox_;
    SourcePanel* source_;
    FindingsPanel* findings_;
    BreakpointsPanel* breakpoints_;
    QPlainTextEdit* output_;
    QList<QDockWidget*> docks_;
    /// The layout to go back to. Empty unless something is maximised.
    QByteArray unmaximised_;
    bool rearranging_ = false;
    /// The default layout keeps its proportions until the user drags a separator.
    bool isProportional_ = false;
    bool hasSizes_ = false;
};

} // namespace retrograde
