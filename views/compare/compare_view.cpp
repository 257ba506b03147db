#include "views/compare/compare_view.h"

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/wording.h"
#include "views/compare/run_side.h"
#include "views/graph/graph_panel.h"
#include "views/panels/common/row_table.h"
#include "views/panels/common/text.h"
#include "views/panels/tensor/tensor_view.h"

#include <QBoxLayout>
#include <QFileInfo>
#include <QLabel>
#include <QPushButton>
#include <QScopedValueRollback>
#include <QSplitter>
#include <QTableView>
#include <QTextDocumentFragment>

namespace retrograde {
namespace {

/// The parting as a finding of one run, so that its graph opens there with the place marked.
std::vector<Finding> partingIn(const Comparison& comparison, int side) {
    if (!comparison.parting) {
        return {};
    }
    const PartingPoint& point = comparison.parting->points[side];
    if (!point.step) {
        return {};
    }
    const NodeId node = comparison.parting->inBackward ? point.node : NodeId();
    return {{.message = comparison.parting->message,
             .story = {{Role::Cause, "the runs part", point.stack, point.step, node, point.tensor}},
             .node = node,
             .causedAt = point.stack,
             .step = point.step,
             .tensor = point.tensor}};
}

/// Where forward agrees and just one run fails in a node, they part there: at that node, and at its twin in the other.
void meetAtFailure(const std::array<const Trace*, 2>& runs, Comparison& comparison) {
    const int failing = runs[0]->fatalFailure() ? 0 : 1;
    const Trace& failed = *runs[failing];
    const Trace& other = *runs[1 - failing];
    if (!failed.fatalFailure() || other.fatalFailure() || (comparison.parting && !comparison.parting->inBackward)) {
        return;
    }
    const Failure& failure = failed.failures[failed.fatalFailure()];
    const OpId op = failure.node ? makerOf(failed, failure.node) : OpId();
    const OpId twin =
        op.index < comparison.counterparts[failing].size() ? comparison.counterparts[failing][op.index] : OpId();
    const NodeId node = twin ? other.ops[twin].node : NodeId();
    if (!node || other.runsOf(node).empty()) {
        return;
    }
    Parting parting{.inBackward = true,
                    .message = compose("They part at {}, which fails in {}.",
                                       asCode(failed.nodes[failure.node].name.str()), failing == 0 ? "A" : "B")};
    parting.points[failing] = {op, failure.node, failed.nodes[failure.node].tensor, failed.ops[op].stack, failure.step};
    parting.points[1 - failing] = {twin, node, other.nodes[node].tensor, other.ops[twin].stack,
                                   other.runs[other.runsOf(node).front()].step};
    comparison.parting = std::move(parting);
}

OpId selectedOp(const Document& document) {
    const Selection& selection = document.selection();
    const Trace& trace = *document.trace();
    if (selection.node) {
        const NodeRecord& node = trace.nodes[selection.node];
        if (const OpId op = trace.nodes[node.wrapped ? node.wrapped : selection.node].op) {
            return op;
        }
    }
    return selection.tensor ? trace.tensors[selection.tensor].op : OpId();
}

Row rowOf(const ComparedTensor& tensor, const Theme& theme) {
    const Difference& difference = tensor.difference;
    const bool decides = tensor.role != ComparedTensor::Role::Intermediate;
    const bool isKnown = difference.agreement != Agreement::NoValues;
    const QColor colour = !isKnown                  ? theme.mutedText
                          : !difference.disagrees() ? theme.green.ink
                          : decides                 ? theme.red.ink
                                                    : theme.amber.ink;
    const QString mark = !isKnown                 ? QStringLiteral("? ")
                         : difference.disagrees() ? QStringLiteral("✕ ")
                                                  : QStringLiteral("✓ ");
    const bool isMeasured = difference.agreement == Agreement::Same || difference.agreement == Agreement::Differs;
    return {.cells = {toQString(tensor.name),
                      toQString(roleName(tensor.role)),
                      isMeasured ? numberText(difference.relative, 2) : QString(),
                      {mark + toQString(describeDifference(difference, tensor.values[0], tensor.values[1])), colour}},
            .isBold = decides && difference.disagrees()};
}

} // namespace

struct CompareView::Result {
    Comparison comparison;
    std::array<Run, 2> runs;
};

CompareView::CompareView(const TracePtr& a, const TracePtr& b, QWidget* parent)
    : QWidget(parent), verdict_(new QLabel(tr("Comparing…"))), hint_(mutedLabel()),
      partingButton_(new QPushButton(tr("Go to Where They &Part"))),
      sides_{new RunSide(QStringLiteral("A")), new RunSide(QStringLiteral("B"))}, table_(new QTableView),
      difference_(new TensorView) {
    const auto nameOf = [](const TracePtr& trace) { return QFileInfo(toQString(trace->path)).fileName(); };
    setWindowTitle(tr("%1 against %2").arg(nameOf(a), nameOf(b)));
    setAccessibleName(tr("Comparison"));
    verdict_->setTextFormat(Qt::RichText);
    verdict_->setWordWrap(true);
    verdict_->setTextInteractionFlags(Qt::TextSelectableByMouse);
    partingButton_->hide();
    hint_->setContentsMargins(6, 2, 6, 2);
    createTable();

    auto* heading = new QHBoxLayout;
    heading->setContentsMargins(10, 8, 10, 6);
    heading->addWidget(verdict_, 1);
    heading->addWidget(partingButton_, 0, Qt::AlignTop);
    auto* halves = new QSplitter;
    halves->addWidget(sides_[0]);
    halves->addWidget(sides_[1]);
    auto* body = new QSplitter(Qt::Vertical);
    body->addWidget(halves);
    auto* tensors = new QSplitter;
    tensors->addWidget(table_);
    tensors->addWidget(difference_);
    tensors->setSizes({6000, 4000});
    body->addWidget(tensors);
    body->setSizes({6800, 3200});
    difference_->showMessage(tr("Choose a tensor to see its values in A → B."));
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins({});
    column->setSpacing(0);
    column->addLayout(heading);
    column->addWidget(body, 1);
    column->addWidget(hint_);

    connect(partingButton_, &QPushButton::clicked, this, &CompareView::showParting);
    for (const int index : {0, 1}) {
        connect(&sides_[index]->document(), &Document::selectionChanged, this, [this, index] { follow(index); });
    }
    jobs_.start(
        [a, b](const JobRunner::ProgressPtr& progress) {
            Result result{compareRuns(*a, *b, {}, progress.get())};
            meetAtFailure({a.get(), b.get()}, result.comparison);
            result.runs = {Run(a, partingIn(result.comparison, 0)), Run(b, partingIn(result.comparison, 1))};
            return result;
        },
        [this](Result result) { showResult(std::move(result)); },
        [this](const std::exception& error) {
            verdict_->setText(tr("The runs cannot be compared: %1").arg(toQString(error.what()).toHtmlEscaped()));
        });
}

QString CompareView::verdict() const {
    return QTextDocumentFragment::fromHtml(verdict_->text()).toPlainText();
}

void CompareView::createTable() {
    model_ = showRows(
        *table_,
        {{tr("Tensor"), tr("An output, a gradient, or another variable that both runs have"), 26},
         {tr("Kind"), tr("Outputs and gradients decide the verdict. A rewrite may change an intermediate."), 14},
         {tr("Relative error"), tr("The norm of the difference over the larger of the two norms"), 14, true},
         {tr("A against B"), tr("How many elements differ, and the worst of them")}},
        tr("Compared tensors"));

    connect(table_->selectionModel(), &QItemSelectionModel::selectionChanged, this, [this](const QItemSelection& rows) {
        if (!rows.isEmpty()) {
            showTensor(rows.first().top());
        }
    });
}

void CompareView::showResult(Result result) {
    comparison_ = std::move(result.comparison);
    const QString mark = !comparison_.same              ? QStringLiteral("✕")
                         : comparison_.comparedValues() ? QStringLiteral("✓")
                                                        : QStringLiteral("?");
    QStringList lines{QStringLiteral("<b>%1 %2</b>").arg(mark, toHtml(comparison_.verdict))};
    if (comparison_.parting) {
        lines << toHtml(comparison_.parting->message);
    }
    for (const Message& remark : comparison_.remarks) {
        lines << toHtml(remark);
    }
    verdict_->setText(lines.join(QLatin1String("<br>")));
    partingButton_->setVisible(comparison_.parting.has_value());
    const QScopedValueRollback guard(isFollowing_, true);
    const bool inBackward = comparison_.parting && comparison_.parting->inBackward;
    for (const int index : {0, 1}) {
        sides_[index]->graph().setMode(inBackward ? graph::Mode::Backward : graph::Mode::Forward);
        sides_[index]->document().setRun(std::move(result.runs[index]));
    }
    listTensors();
}

void CompareView::listTensors() {
    model_->setRows(static_cast<int>(comparison_.tensors.size()),
                    [this](int row) { return rowOf(comparison_.tensors[row], Theme::of(palette())); });
}

void CompareView::showTensor(int row) {
    const QScopedValueRollback guard(isFollowing_, true);
    hint_->clear();
    for (const int index : {0, 1}) {
        if (const TensorId tensor = comparison_.tensors[row].tensors[index]) {
            sides_[index]->document().selectTensor(tensor);
        }
    }
    const auto& [inA, inB] = comparison_.tensors[row].values;
    if (inA.hasValues() && inB.hasValues() && inA.sizes == inB.sizes && inA.numel() > 0) {
        difference_->showValues(sides_[1]->document().trace(), inB, inA);
    } else {
        difference_->showMessage(tr("The two have no values of one shape to set side by side."));
    }
}

void CompareView::showParting() {
    const QScopedValueRollback guard(isFollowing_, true);
    hint_->clear();
    for (RunSide* side : sides_) {
        if (side->document().finding() != nullptr) {
            side->document().showFinding(0);
        }
    }
}

void CompareView::follow(int leader) {
    if (isFollowing_) {
        return;
    }
    const QScopedValueRollback guard(isFollowing_, true);
    const OpId op = selectedOp(sides_[leader]->document());
    const std::vector<OpId>& counterparts = comparison_.counterparts[leader];
    const OpId counterpart = op.index < counterparts.size() ? counterparts[op.index] : OpId();
    const QString other = leader == 0 ? QStringLiteral("B") : QStringLiteral("A");
    Document& follower = sides_[1 - leader]->document();
    if (!counterpart) {
        hint_->setText(op ? tr("No op of run %1 gives the values of this one.").arg(other) : QString());
        follower.select({});
        return;
    }
    const Trace& trace = *follower.trace();
    const OpRecord& record = trace.ops[counterpart];
    const auto outputs = trace.outputsOf(counterpart);
    hint_->setText(tr("In run %1, %2 at %3 gives the same values.")
                       .arg(other, toQString(opName(record.name)), placeText(trace, record.stack)));
    follower.select({.node = record.node, .tensor = outputs.empty() ? TensorId() : outputs[0], .stack = record.stack});
}

} // namespace retrograde
