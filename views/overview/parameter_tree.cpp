#include "views/overview/parameter_tree.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/stats/render.h"
#include "views/document/theme.h"
#include "views/overview/figure_item.h"
#include "views/panels/common/text.h"

#include <QEvent>
#include <QHeaderView>
#include <QPainter>
#include <QScopedValueRollback>
#include <QScrollBar>
#include <QStyledItemDelegate>

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

using stats::Mark;

constexpr int kPathRole = Qt::UserRole + 1;
/// A height from 0 to 1 for each stretch of the run; NaN for a non-finite one, and negative where there is none.
constexpr int kTrendRole = Qt::UserRole + 2;

/// On a log scale. A norm that hardly changes stays flat.
QList<double> heightsOf(const stats::Trend& trend) {
    double low = INFINITY;
    double high = 0;
    for (const std::optional<double>& norm : trend) {
        if (norm > 0.0 && std::isfinite(*norm)) {
            low = std::min(low, *norm);
            high = std::max(high, *norm);
        }
    }
    QList<double> heights;
    for (const std::optional<double>& norm : trend) {
        if (!norm || !std::isfinite(*norm)) {
            heights << (norm ? NAN : -1);
        } else {
            heights << (*norm > 0 ? std::log(*norm / low) / std::log(std::max(high / low, 2.0)) : 0);
        }
    }
    return heights;
}

class Sparkline : public QStyledItemDelegate {
public:
    using QStyledItemDelegate::QStyledItemDelegate;

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        QStyledItemDelegate::paint(painter, option, index);
        const Theme& theme = Theme::of(option.palette);
        const auto heights = index.data(kTrendRole).value<QList<double>>();
        const QRectF room = option.rect.adjusted(6, 3, -4, -3);
        QPolygonF line;
        for (qsizetype i = 0; i < heights.size() && heights.size() > 1; ++i) {
            const double x =
                room.left() + room.width() * static_cast<double>(i) / static_cast<double>(heights.size() - 1);
            if (std::isnan(heights[i])) {
                painter->fillRect(QRectF(x - 1, room.top(), 2, room.height()), theme.red.ink);
            } else if (heights[i] >= 0) {
                line << QPointF(x, room.bottom() - heights[i] * room.height());
            }
        }
        painter->save();
        painter->setRenderHint(QPainter::Antialiasing);
        painter->setPen(theme.accent);
        painter->drawPolyline(line);
        painter->restore();
    }
};

const Tint& tintOf(Mark mark, const Theme& theme) {
    if (mark == Mark::Smallest) {
        return theme.blue;
    }
    return mark == Mark::Largest || mark == Mark::Growing ? theme.amber : theme.red;
}

} // namespace

ParameterTree::ParameterTree() {
    setUpTree(*this, tr("Modules and parameters"),
              {tr("Module"), tr("Class"), tr("Count"), tr("Gradient"), tr("Trend"), tr("Update"), tr("Zeros"),
               tr("Saved"), tr("Stands out")},
              {12, 9, 9, 8, 8, 6, 8, 11});
    const std::initializer_list<std::pair<Column, QString>> tips{
        {kCount, tr("Elements")},
        {kGradient, tr("The median over the run of the gradient's norm")},
        {kTrend, tr("The gradient's norm over the run, on a log scale. Sorts by how much it grows.")},
        {kUpdate, tr("The median norm of an update, over that of the weight")},
        {kZeros, tr("The median share of the gradient's elements that are zero")},
        {kSaved, tr("What it has saved when the last backward call starts, without parameters")}};
    for (const auto& [column, tip] : tips) {
        headerItem()->setToolTip(column, tip);
    }
    setItemDelegateForColumn(kTrend, new Sparkline(this));
    setSortingEnabled(true);
    sortByColumn(kName, Qt::AscendingOrder);
    for (const auto signal : {&QTreeWidget::itemClicked, &QTreeWidget::itemActivated}) {
        connect(this, signal, this,
                [this](const QTreeWidgetItem* item) { Q_EMIT pathChosen(item->data(kName, kPathRole).toString()); });
    }
    for (const auto signal : {&QTreeWidget::itemExpanded, &QTreeWidget::itemCollapsed}) {
        connect(this, signal, this, [this](const QTreeWidgetItem* item) {
            if (!isFilling_) {
                chosen_[item->data(kName, kPathRole).toString()] = item->isExpanded();
            }
        });
    }
}

void ParameterTree::setOverview(std::shared_ptr<const Overview> overview) {
    overview_ = std::move(overview);
    fill();
}

void ParameterTree::setFlat(bool flat) {
    isFlat_ = flat;
    setRootIsDecorated(!flat);
    fill();
}

void ParameterTree::changeEvent(QEvent* event) {
    QTreeWidget::changeEvent(event);
    if (event->type() == QEvent::PaletteChange) {
        fill();
    }
}

QTreeWidgetItem* ParameterTree::itemFor(const stats::Line& line, int position) const {
    auto* item = new FigureItem;
    const QString path = toQString(line.path);
    item->setText(kName, isFlat_ ? path : toQString(line.label));
    item->setToolTip(kName, plainToolTip(path));
    item->setData(kName, kPathRole, path);
    // By name means as the program made them, so that block 10 follows block 9.
    item->setData(kName, FigureItem::kFigureRole, position);
    const LedgerLeaf& leaf = overview_->stats.ledger->leaves[line.leaves.front()];
    item->setText(kClass, toQString(line.isParameter ? shapeText(leaf.sizes)
                                                     : overview_->trace->sources().classOf(Symbol(line.path)).str()));
    item->setFigure(kCount, static_cast<double>(line.elements), countText(line.elements));
    if (line.gradNorm) {
        item->setFigure(kGradient, *line.gradNorm, numberText(*line.gradNorm, 3));
    }
    if (line.growth) {
        item->setFigure(kTrend, *line.growth, {});
    }
    item->setData(kTrend, kTrendRole, QVariant::fromValue(heightsOf(line.trend)));
    if (line.updateRatio) {
        item->setFigure(kUpdate, *line.updateRatio, QString::number(*line.updateRatio, 'e', 1));
    }
    if (line.zeros) {
        item->setFigure(kZeros, *line.zeros, QString::number(100 * *line.zeros, 'f', 0) + u'%');
    }
    if (const auto saved = overview_->savedBytes.find(line.path); saved != overview_->savedBytes.end()) {
        item->setFigure(kSaved, static_cast<double>(saved->second), toQString(bytesText(saved->second)));
    }
    if (!line.marks.empty()) {
        const Tint& tint = tintOf(line.marks.front(), Theme::of(palette()));
        item->setText(kMarks, toQString(stats::marksText(line)));
        item->setToolTip(kMarks, item->text(kMarks));
        item->setData(kMarks, FigureItem::kFigureRole, static_cast<int>(line.marks.front()));
        item->setForeground(kMarks, tint.ink);
        item->setBackground(kGradient, tint.fill);
    }
    return item;
}

void ParameterTree::fill() {
    const QScopedValueRollback guard(isFilling_, true);
    const int scrolled = verticalScrollBar()->value();
    clear();
    if (!overview_) {
        return;
    }
    QList<QTreeWidgetItem*> outermost;
    QSet<QTreeWidgetItem*> open;
    std::vector<QTreeWidgetItem*> modules;
    std::vector<QTreeWidgetItem*> trail;
    int position = 0;
    for (const stats::Line& line : overview_->stats.lines) {
        if (isFlat_ && !line.isParameter) {
            continue;
        }
        QTreeWidgetItem* item = itemFor(line, position++);
        trail.resize(isFlat_ ? 0 : line.depth);
        trail.empty() ? outermost.append(item) : trail.back()->addChild(item);
        const bool leadsHere =
            !line.marks.empty() && (trail.empty() || trail.back()->text(kMarks) != item->text(kMarks));
        for (QTreeWidgetItem* module : leadsHere ? trail : std::vector<QTreeWidgetItem*>()) {
            open.insert(module);
        }
        if (!line.isParameter) {
            modules.push_back(item);
        }
        trail.push_back(item);
    }
    addTopLevelItems(outermost);
    for (QTreeWidgetItem* module : modules) {
        const bool isAlone = outermost.size() == 1 && module == outermost.front();
        module->setExpanded(chosen_.value(module->data(kName, kPathRole).toString(), isAlone || open.contains(module)));
    }
    executeDelayedItemsLayout();
    verticalScrollBar()->setValue(scrolled);
}

} // namespace retrograde
