// The partition panel's widgets, and the words and figures that they show.

#include "core/analysis/findings/wording.h"
#include "core/program/compilation.h"
#include "views/graph/canvas.h"
#include "views/graph/legend.h"
#include "views/panels/common/plot.h"
#include "views/panels/common/row_table.h"
#include "views/panels/common/text.h"
#include "views/partition/partition_panel.h"

#include <QComboBox>
#include <QLabel>
#include <QMenu>
#include <QSlider>
#include <QTableView>
#include <QTextDocumentFragment>
#include <QToolBar>
#include <QVBoxLayout>

#include <cmath>

namespace retrograde {

using namespace partition;

namespace {

constexpr int kBudgetSteps = 100;

QString bytesLabel(std::int64_t bytes) {
    return toQString(bytesText(bytes));
}

QString workLabel(double operations) {
    constexpr std::array kPrefixes{"", "k", "M", "G", "T", "P"};
    size_t prefix = 0;
    for (; operations >= 999.5 && prefix + 1 < kPrefixes.size(); ++prefix) {
        operations /= 1000;
    }
    return QStringLiteral("%1 %2FLOP").arg(numberText(operations, 3), QLatin1String(kPrefixes[prefix]));
}

QLabel* paragraph(const QString& name) {
    auto* label = new QLabel;
    label->setObjectName(name);
    label->setTextFormat(Qt::RichText);
    label->setWordWrap(true);
    label->setAlignment(Qt::AlignLeft | Qt::AlignTop);
    label->setTextInteractionFlags(Qt::TextSelectableByMouse);
    label->setContentsMargins(10, 6, 10, 6);
    return label;
}

QWidget* stacked(QWidget* upper, QWidget* lower, bool upperGrows) {
    auto* both = new QWidget;
    auto* column = new QVBoxLayout(both);
    column->setContentsMargins({});
    column->setSpacing(0);
    column->addWidget(upper, upperGrows ? 1 : 0);
    column->addWidget(lower, upperGrows ? 0 : 1);
    return both;
}

QSplitter* split(Qt::Orientation orientation, QWidget* first, QWidget* second, int firstPercent) {
    auto* splitter = new QSplitter(orientation);
    splitter->addWidget(first);
    splitter->addWidget(second);
    splitter->setSizes({100 * firstPercent, 100 * (100 - firstPercent)});
    return splitter;
}

} // namespace

QToolBar* PartitionPanel::createToolBar() {
    callBox_ = new QComboBox;
    callBox_->setAccessibleName(tr("Backward call"));
    callBox_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    connect(callBox_, &QComboBox::activated, this, [this] {
        pins_.clear();
        clear(tr("Partitioning…"));
        recut();
    });
    methodBox_ = new QComboBox;
    methodBox_->addItems({tr("Min-cut"), tr("Default")});
    methodBox_->setAccessibleName(tr("Partitioner"));
    methodBox_->setToolTip(tr("The default partitioner saves whatever the eager backward reads."));
    connect(methodBox_, &QComboBox::currentIndexChanged, this, &PartitionPanel::recut);

    budget_ = new QSlider(Qt::Horizontal);
    budget_->setRange(0, kBudgetSteps);
    budget_->setValue(kBudgetSteps);
    budget_->setSingleStep(kBudgetSteps / 20);
    budget_->setFixedWidth(150);
    budget_->setAccessibleName(tr("Memory budget"));
    budget_->setToolTip(tr("activation_memory_budget: 1 is the plain cut, and 0 keeps only inputs and random draws."));
    auto* budgetLabel = new QLabel(tr("&Budget"));
    budgetLabel->setBuddy(budget_);
    budgetLabel->setContentsMargins(8, 0, 4, 0);
    auto* budgetValue = new QLabel(QStringLiteral("1.00"));
    budgetValue->setContentsMargins(4, 0, 8, 0);
    connect(budget_, &QSlider::valueChanged, this, [this, budgetValue](int value) {
        budgetValue->setText(QString::number(static_cast<double>(value) / kBudgetSteps, 'f', 2));
        const QSignalBlocker blocker(methodBox_);
        methodBox_->setCurrentIndex(static_cast<int>(Method::MinCut));
        recut();
    });

    auto* bar = new QToolBar(this);
    bar->setAccessibleName(tr("Partition tools"));
    callAction_ = bar->addWidget(callBox_);
    for (QWidget* widget : std::initializer_list<QWidget*>{methodBox_, budgetLabel, budget_, budgetValue}) {
        bar->addWidget(widget);
    }
    addPinActions(bar);
    addStepActions(bar);
    for (QAction* action : actions()) {
        action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
        action->setToolTip(
            QStringLiteral("%1 (%2)").arg(action->text(), action->shortcut().toString(QKeySequence::NativeText)));
    }
    return bar;
}

void PartitionPanel::addPinActions(QToolBar* bar) {
    const auto add = [this](Pin pin, const QString& text, const QString& shortText, Qt::Key key) {
        QAction* action = pinActions_[pin] = addAction(text, key);
        action->setIconText(shortText);
        action->setCheckable(true);
        connect(action, &QAction::triggered, this,
                [this, pin](bool on) { pinSelected(on ? std::optional(pin) : std::nullopt); });
    };
    add(Pin::Saved, tr("Pin as Saved"), tr("Save"), Qt::Key_S);
    add(Pin::Recomputed, tr("Pin as Recomputed"), tr("Recompute"), Qt::Key_R);
    add(Pin::Dropped, tr("Pin as Dropped"), tr("Drop"), Qt::Key_D);
    unpinAll_ = addAction(tr("Unpin All"), Qt::Key_U, this, [this] {
        pins_.clear();
        curveIsStale_ = true;
        recut();
    });
    bar->addSeparator();
    bar->addWidget(new QLabel(tr(" Pin: ")));
    bar->addActions(actions());
}

void PartitionPanel::addStepActions(QToolBar* bar) {
    stepBack_ = addAction(tr("Previous Op of the Backward Graph"), Qt::SHIFT | Qt::Key_F10, this,
                          [this] { step(Direction::Back); });
    stepBack_->setIconText(tr("◀ Back"));
    stepOn_ = addAction(tr("Next Op of the Backward Graph"), Qt::Key_F10, this, [this] { step(Direction::Forward); });
    stepOn_->setIconText(tr("Step ▶"));
    debug_ = addAction(tr("Open the Partitioned Run in the Main Window"), Qt::Key_F11, this,
                       &PartitionPanel::debugPartitionedRun);
    debug_->setIconText(tr("Debug with Values"));
    bar->addSeparator();
    foldAll_ = addAction(tr("Fold the Modules"), Qt::Key_M, this, [this] {
        opened_.clear();
        recut();
    });
    foldAll_->setIconText(tr("Fold"));
    bar->addActions({stepBack_, stepOn_, debug_, foldAll_});
}

QWidget* PartitionPanel::createBody() {
    summary_ = paragraph(QStringLiteral("summary"));
    explanation_ = paragraph(QStringLiteral("explanation"));
    explanation_->setMinimumHeight(8 * fontMetrics().height());
    legend_ = new graph::Legend;
    canvas_ = new graph::Canvas;
    canvas_->setAccessibleName(tr("Forward and backward graphs"));
    canvas_->setDescriber([this](int box) {
        const JointId node = cut_->picture.subjects[box].node;
        if (!cut_->picture.subjects[box].module.empty()) {
            return cut_->picture.scene.boxes[box].title + u'\n' + tr("Double-click or press Enter to open it.");
        }
        return cut_->picture.scene.boxes[box].title + u'\n' +
               plainText(explain(cut_->partition, node)).replace(QLatin1String(". "), QLatin1String(".\n"));
    });
    connect(canvas_, &graph::Canvas::boxPicked, this, &PartitionPanel::selectBox);
    connect(canvas_, &graph::Canvas::boxActivated, this,
            [this](int box) { openModule(cut_->picture.subjects[box].module); });
    connect(canvas_, &graph::Canvas::menuRequested, this, [this](int /*box*/, QPoint position) {
        auto* menu = new QMenu(this);
        menu->setAttribute(Qt::WA_DeleteOnClose);
        menu->addActions(actions());
        menu->popup(position);
    });

    table_ = new QTableView;
    model_ = showRows(*table_,
                      {{tr("Node"), tr("What crosses the cut, largest first, and then what is recomputed")},
                       {tr("Fate"), tr("What the partition does with it"), 13},
                       {tr("Size"), tr("Of its own elements"), 8, true}},
                      tr("Saved and recomputed nodes"));

    connect(table_->selectionModel(), &QItemSelectionModel::selectionChanged, this, [this](const QItemSelection& rows) {
        if (!rows.isEmpty() && listed_[rows.first().top()] != selected_) {
            select(listed_[rows.first().top()]);
        }
    });

    budgetPlot_ = new Plot(tr("Saved activations against recomputation"), workLabel,
                           [](double bytes) { return bytesLabel(std::llround(bytes)); });
    connect(budgetPlot_, &Plot::pointChosen, this, [this](int index) { setBudget(curve_[index].budget); });
    memory_ = new MemoryView(document_);

    QSplitter* upper = split(Qt::Horizontal, stacked(canvas_, legend_, true), stacked(explanation_, table_, false), 70);
    return stacked(summary_, split(Qt::Vertical, upper, split(Qt::Horizontal, budgetPlot_, memory_, 30), 72), false);
}

void PartitionPanel::listCalls() {
    calls_ = trace_ ? outermostCalls(*trace_) : std::vector<CallId>();
    callBox_->clear();
    for (size_t i = 0; i < calls_.size(); ++i) {
        callBox_->addItem(
            tr("Call %1, %2").arg(i + 1).arg(toQString(locationText(*trace_, trace_->calls[calls_[i]].stack))));
    }
    const auto works = std::find_if(calls_.rbegin(), calls_.rend(),
                                    [&](CallId call) { return static_cast<bool>(trace_->calls[call].end); });
    callBox_->setCurrentIndex(works == calls_.rend() ? callBox_->count() - 1
                                                     : static_cast<int>(calls_.rend() - works) - 1);
    callAction_->setVisible(calls_.size() > 1);

    const QSignalBlocker blocker(methodBox_);
    const auto compiled = static_cast<int>(Method::Compiled);
    const bool hasRegions = trace_ && trace_->program->compilation && !trace_->program->compilation->calls.empty();
    if (hasRegions && methodBox_->count() == compiled) {
        methodBox_->addItem(tr("PyTorch's own"));
        methodBox_->setCurrentIndex(compiled);
    } else if (!hasRegions && methodBox_->count() > compiled) {
        methodBox_->removeItem(compiled);
        methodBox_->setCurrentIndex(0);
    }
}

void PartitionPanel::listNodes() {
    model_->setRows(0, {});
    listed_.clear();
    if (!cut_) {
        return;
    }
    const Partition& partition = cut_->partition;
    for (size_t i = 0; i < graph_->nodes.size(); ++i) {
        const Fate fate = partition.decisions[JointId(i)].fate;
        if ((fate != Fate::Forward && fate != Fate::Backward) || partition.options.pins.contains(JointId(i))) {
            listed_.emplace_back(i);
        }
    }
    const auto rankOf = [&](JointId node) {
        const Fate fate = partition.decisions[node].fate;
        return std::tuple(fate != Fate::Missing, fate != Fate::Saved, graph_->liesInInput(node),
                          -graph_->nodes[node].bytes);
    };
    std::stable_sort(listed_.begin(), listed_.end(), [&](JointId a, JointId b) { return rankOf(a) < rankOf(b); });
    model_->setRows(static_cast<int>(listed_.size()), [this](int row) {
        const JointId id = listed_[row];
        const Fate fate = cut_->partition.decisions[id].fate;
        const Theme& theme = Theme::of(palette());
        const Tint& tint = fate == Fate::Missing ? theme.red : fate == Fate::Saved ? theme.violet : theme.amber;
        QString words = toQString(fateName(fate));
        if (cut_->partition.options.pins.contains(id)) {
            words += tr(", pinned");
        } else if (fate == Fate::Saved && graph_->liesInInput(id)) {
            words += tr(" input");
        } else if (graph_->nodes[id].wasDonated && cut_->partition.options.method == Method::Compiled) {
            words = tr("donated");
        }
        const Symbol module = trace_->sources().moduleOf(graph_->nodes[id].stack);
        const std::string name = module.empty() ? graph_->nodes[id].name : module.str() + ": " + graph_->nodes[id].name;
        return Row{.cells = {toQString(name), {words, tint.ink}, bytesLabel(graph_->nodes[id].bytes)},
                   .toolTip = plainText(explain(cut_->partition, id))};
    });
}

void PartitionPanel::showSummary() {
    const Partition& partition = cut_->partition;
    if (partition.fault) {
        summary_->setText(tr("<b>✕ Invalid partition.</b> %1").arg(toHtml(partition.fault->finding.message)));
        return;
    }
    const QString recomputed =
        partition.recomputed.empty()
            ? tr("nothing")
            : QStringLiteral("%1 (%2)").arg(toQString(counted(partition.recomputed.size(), "op")),
                                            workLabel(partition.recomputeCost));
    const std::optional<std::int64_t> eager = graph_->eagerModeBytes();
    summary_->setText(tr("<b>Keeps %1 of activations for backward%2</b>, and %3 of inputs. Recomputes %4. %5")
                          .arg(bytesLabel(partition.activationBytes),
                               eager ? tr(", against %1 in eager mode").arg(bytesLabel(*eager)) : QString(),
                               bytesLabel(partition.inputBytes), recomputed, check_.toHtmlEscaped()) +
                      comparison());
}

QString PartitionPanel::comparison() const {
    const std::optional<Partition>& other = cut_->other;
    if (!other) {
        return {};
    }
    const Partition& shown = cut_->partition;
    const bool isReal = other->options.method != Method::Compiled;
    std::vector<JointId> differing;
    std::ranges::set_symmetric_difference(shown.saved, other->saved, std::back_inserter(differing));
    std::erase_if(differing, [&](JointId node) { return graph_->liesInInput(node); });
    const QString text =
        (isReal ? tr("<br>This is the cut that PyTorch made. Our own min-cut keeps %1, and differs in %2. ")
                : tr("<br>The cut that PyTorch made keeps %1, and differs in %2. "))
            .arg(bytesLabel(other->activationBytes), toQString(counted(differing.size(), "tensor")));
    return text + toHtml(isReal ? adviceFor(*other, shown) : adviceFor(shown, *other));
}

void PartitionPanel::showExplanation() {
    QStringList lines;
    if (const int count = cut_ ? static_cast<int>(cut_->partition.backward.size()) : 0; turn_ >= 0) {
        lines << (turn_ < count ? tr("Backward op %1 of %2").arg(turn_ + 1).arg(count)
                                : tr("The backward graph has finished."));
    }
    if (selected_) {
        const JointNode& node = graph_->nodes[selected_];
        const std::string type = node.kind == JointKind::Tuple ? "" : typeText(node.layout) + ", ";
        lines << QStringLiteral("<b>%1</b> %2")
                     .arg(toQString(node.name).toHtmlEscaped(),
                          toQString(type + bytesText(node.bytes)).toHtmlEscaped());
        if (node.stack) {
            lines << toHtml(describePlace(*trace_, node.stack) + " " + asCode(codeAt(*trace_, node.stack)));
        }
        lines << toHtml(explain(cut_->partition, selected_));
    } else if (cut_) {
        lines << tr("Select a node to see why it is saved or recomputed, and to pin it.");
    }
    explanation_->setText(lines.join(QLatin1String("<br>")));
}

void PartitionPanel::showBudgetCurve() {
    if (!cut_) {
        budgetPlot_->setSeries({});
        return;
    }
    Plot::Series series{.name = tr("budgets from 1 to 0; this cut is ringed"), .hasDots = true};
    for (const BudgetPoint& point : curve_) {
        series.points.emplace_back(point.recomputeCost, static_cast<double>(point.activationBytes));
    }
    if (!cut_->partition.fault) {
        series.mark = QPointF(cut_->partition.recomputeCost, static_cast<double>(cut_->partition.activationBytes));
    }
    budgetPlot_->setSeries({series});
}

void PartitionPanel::updateActions() {
    const bool canPin = selected_ && graph_->nodes[selected_].side != partition::Side::Backward;
    const auto pinned = canPin ? pins_.find(graph_->nodes[selected_].name) : pins_.end();
    for (const auto& [pin, action] : pinActions_) {
        action->setEnabled(canPin);
        action->setChecked(pinned != pins_.end() && pinned->second == pin);
    }
    const bool isValid = cut_ && !cut_->partition.fault;
    foldAll_->setEnabled(!opened_.empty());
    unpinAll_->setEnabled(!pins_.empty());
    stepBack_->setEnabled(isValid && turn_ >= 0);
    stepOn_->setEnabled(isValid && turn_ < std::ssize(cut_->partition.backward));
    debug_->setEnabled(executed_.trace != nullptr);
    budget_->setEnabled(static_cast<Method>(methodBox_->currentIndex()) != Method::Default);
}

QString PartitionPanel::summary() const {
    return QTextDocumentFragment::fromHtml(summary_->text()).toPlainText();
}

QString PartitionPanel::explanation() const {
    return QTextDocumentFragment::fromHtml(explanation_->text()).toPlainText();
}

} // namespace retrograde
