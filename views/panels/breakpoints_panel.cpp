#include "views/panels/breakpoints_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"

#include <QAction>
#include <QBoxLayout>
#include <QCompleter>
#include <QFileInfo>
#include <QLineEdit>
#include <QTableView>
#include <QToolButton>

#include <algorithm>
#include <unordered_set>

namespace retrograde {

BreakpointsPanel::BreakpointsPanel(Document& document)
    : TablePanel(document, tr("Breakpoints"),
                 {{tr("Stop at"), tr("Double-click to go to its next stop; Delete removes it")},
                  {tr("Passed"), tr("Its stops up to this step, of all in the run"), 14, true}}),
      opType_(new QLineEdit), nonFinite_(new QToolButton) {
    opType_->setPlaceholderText(tr("Op or node type, then Enter"));
    opType_->setAccessibleName(tr("Op or node type to stop at"));
    connect(opType_, &QLineEdit::textEdited, this, &BreakpointsPanel::offerOpTypes);
    connect(opType_, &QLineEdit::returnPressed, this, [this] {
        const auto breakpoint = Breakpoint::onOpType(opType_->text().trimmed().toStdString());
        if (!breakpoint.name.empty() && !this->document().hasBreakpoint(breakpoint)) {
            this->document().toggleBreakpoint(breakpoint);
        }
        // The completer writes its choice back after this signal.
        QMetaObject::invokeMethod(opType_, &QLineEdit::clear, Qt::QueuedConnection);
    });

    nonFinite_->setText(tr("First NaN or Inf"));
    nonFinite_->setCheckable(true);
    connect(nonFinite_, &QToolButton::clicked, this,
            [this] { this->document().toggleBreakpoint(Breakpoint::onNonFinite()); });

    auto* remove = new QAction(tr("Remove"), this);
    remove->setShortcut(QKeySequence::Delete);
    remove->setShortcutContext(Qt::WidgetShortcut);
    connect(remove, &QAction::triggered, this, &BreakpointsPanel::removeCurrent);
    table()->addAction(remove);
    table()->setContextMenuPolicy(Qt::ActionsContextMenu);

    headingLayout()->setStretch(0, 0);
    headingLayout()->insertWidget(0, opType_, 1);
    headingLayout()->insertWidget(1, nonFinite_);
    connect(&document, &Document::breakpointsChanged, this, [this] {
        TablePanel::reset();
        invalidate();
    });
}

void BreakpointsPanel::askForOpType() {
    opType_->setFocus();
}

void BreakpointsPanel::reset() {
    TablePanel::reset();
    delete opType_->completer();
}

void BreakpointsPanel::offerOpTypes() {
    if (opType_->completer() != nullptr || !document().trace()) {
        return;
    }
    std::unordered_set<Symbol> symbols;
    for (const OpRecord& op : trace().ops) {
        if (op.phase == Phase::Program) {
            symbols.insert(op.name);
        }
    }
    for (const NodeRecord& node : trace().nodes) {
        symbols.insert(node.name);
    }
    QStringList names;
    for (const Symbol symbol : symbols) {
        names.append(toQString(opName(symbol)));
    }
    names.removeDuplicates();
    names.sort(Qt::CaseInsensitive);
    auto* completer = new QCompleter(names, this);
    completer->setCaseSensitivity(Qt::CaseInsensitive);
    opType_->setCompleter(completer);
}

QString BreakpointsPanel::describe(const Breakpoint& breakpoint) const {
    switch (breakpoint.kind) {
    case Breakpoint::Kind::Node: {
        const NodeRecord& node = trace().nodes[breakpoint.node];
        return tr("The %1 made at %2").arg(toQString(node.name.str()), placeText(trace(), node.stack));
    }
    case Breakpoint::Kind::OpType:
        return tr("Every %1").arg(toQString(breakpoint.name));
    case Breakpoint::Kind::Line:
        return tr("%1:%2").arg(QFileInfo(toQString(breakpoint.name)).fileName(), QString::number(breakpoint.line));
    case Breakpoint::Kind::NonFinite:
        return tr("The first NaN or Inf of forward, and of backward");
    case Breakpoint::Kind::Write:
        break;
    }
    return tr("Every write to the storage of %1").arg(storageLabel(trace(), breakpoint.storage));
}

void BreakpointsPanel::refresh() {
    const Timeline& timeline = document().timeline();
    nonFinite_->setChecked(timeline.has(Breakpoint::onNonFinite()));
    if (timeline.breakpoints().empty()) {
        setEmpty(tr("F9 sets a breakpoint on a line or a node, and F8 and Shift+F8 run to it."));
        return;
    }
    const auto rowOf = [this, &timeline](int row) {
        const auto& hits = timeline.hitsOf(row);
        const auto passed = std::upper_bound(hits.begin(), hits.end(), timeline.step()) - hits.begin();
        return Row{.cells = {describe(timeline.breakpoints()[row]),
                             hits.empty() ? tr("never hit")
                                          : tr("%1 of %2").arg(countText(passed), countText(std::ssize(hits)))},
                   .isMuted = hits.empty(),
                   .isBold = std::binary_search(hits.begin(), hits.end(), timeline.step())};
    };
    setRows(static_cast<int>(timeline.breakpoints().size()), rowOf, currentRow());
}

void BreakpointsPanel::activate(int row) {
    if (const auto& hits = document().timeline().hitsOf(row); !hits.empty()) {
        const auto next = std::upper_bound(hits.begin(), hits.end(), document().step());
        document().setStep(next == hits.end() ? hits.front() : *next);
    }
}

void BreakpointsPanel::removeCurrent() {
    if (const int row = currentRow(); row >= 0) {
        const Breakpoint breakpoint = document().timeline().breakpoints()[row];
        document().toggleBreakpoint(breakpoint);
    }
}

} // namespace retrograde
