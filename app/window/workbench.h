#pragma once

#include "views/document/document.h"

#include <QMainWindow>

class QPlainTextEdit;

namespace retrograde {

class BreakpointsPanel;
class FindingsPanel;
class GraphPanel;
class ModelText;
class SourcePanel;

/// The graph with the panels docked around it.
class Workbench : public QMainWindow {
    Q_OBJECT

public:
    Workbench(Document& document, ModelText& model);

    GraphPanel& graph() const { return *graph_; }
    SourcePanel& source() const { return *source_; }
    FindingsPanel& findings() const { return *findings_; }
    BreakpointsPanel& breakpoints() const { return *breakpoints_; }
    QPlainTextEdit& output() const { return *output_; }
    /// In the order of their shortcuts.
    const QList<QDockWidget*>& docks() const { return docks_; }

    /// Brings a panel or the graph to the front and gives it the keyboard.
    void reveal(QWidget* panel);

    /// Tabbed panels need no title bar of their own, except to be dragged by.
    void setRearranging(bool rearranging);
    void resetLayout();
    QByteArray saveLayout() const;
    void restoreLayout(const QByteArray& layout);

private:
    bool event(QEvent* event) override;

    QDockWidget* addDock(QWidget* panel, const char* name);
    QDockWidget* dock(const char* name) const;
    void shareOutSpace();
    void updateTitleBars();

    GraphPanel* graph_;
    SourcePanel* source_;
    FindingsPanel* findings_;
    BreakpointsPanel* breakpoints_;
    QPlainTextEdit* output_;
    QList<QDockWidget*> docks_;
    bool rearranging_ = false;
    /// The default layout keeps its proportions until the user drags a separator.
    bool isProportional_ = false;
    bool hasSizes_ = false;
};

} // namespace retrograde
