#include "views/graph/legend.h"

#include "views/graph/metrics.h"
#include "views/graph/symbols.h"

#include <QPainter>

#include <algorithm>
#include <set>

namespace retrograde::graph {
namespace {

/// The most needed first.
constexpr std::array kStates{NodeState::Failed, NodeState::Running, NodeState::Waiting,     NodeState::Ready,
                             NodeState::Done,   NodeState::Freed,   NodeState::NeverReached};
constexpr std::array kFamilies{OpFamily::Product, OpFamily::Reduction, OpFamily::Pointwise, OpFamily::View};
constexpr double kGap = 11;
constexpr double kSampleWidth = 22;

} // namespace

Legend::Legend(QWidget* parent) : QWidget(parent) {
    QStringList lines;
    for (const NodeState state : kStates) {
        lines << glyph(state) + u' ' + nameOf(state);
    }
    lines << tr("A chip is a saved tensor: struck through once released, solid once overwritten.");
    lines << tr("The bar at a box's left edge is blue for a product or a convolution, amber for a reduction, a norm or "
                "a softmax,")
          << tr("green for a pointwise op and teal for a view.");
    setToolTip(lines.join(u'\n'));
    setAccessibleName(tr("Legend"));
    setAccessibleDescription(toolTip());
    setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
}

void Legend::explain(const Scene& scene) {
    std::set<EdgeKind> kinds;
    for (const Edge& edge : scene.edges) {
        kinds.insert(edge.kind);
    }
    kinds_.assign(kinds.begin(), kinds.end());
    families_.clear();
    std::ranges::copy_if(kFamilies, std::back_inserter(families_), [&](OpFamily family) {
        return std::ranges::find(scene.boxes, family, &Box::family) != scene.boxes.end();
    });
    update();
}

void Legend::setScale(const QString& low, const QString& high, bool isTwoSided) {
    isTwoSided_ = isTwoSided;
    low_ = low;
    high_ = high;
    update();
}

QSize Legend::sizeHint() const {
    return {200, 22};
}

void Legend::paintEvent(QPaintEvent* /*event*/) {
    const Theme& theme = Theme::of(palette());
    const Typeface face(11, QFont::Normal);
    QPainter painter(this);
    painter.fillRect(rect(), theme.canvas);
    painter.fillRect(QRect(0, 0, width(), 1), theme.border);
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setFont(face.font());
    const int middle = height() / 2;
    const double y = middle + 0.5;
    double x = 8;
    const auto write = [&](const QString& text, const QColor& color, double gap) {
        painter.setPen(color);
        painter.drawText(QPointF(x, y + 4), text);
        x += face.widthOf(text) + gap;
    };
    const auto fits = [&](const QString& name) { return x + kSampleWidth + face.widthOf(name) + 4 <= width(); };
    if (!low_.isEmpty()) {
        write(low_, theme.text, high_.isEmpty() ? kGap : 4);
    }
    if (!high_.isEmpty()) {
        constexpr int kSwatches = 8;
        for (int i = 1; i <= kSwatches; ++i, x += kSwatches) {
            painter.fillRect(QRectF(x, y - 5, kSwatches + 0.5, 10),
                             heatColor((i - 1.0) / (kSwatches - 1), isTwoSided_, theme));
        }
        x += 4;
        write(high_, theme.text, kGap);
    }
    for (const NodeState state : kStates) {
        if (!fits(nameOf(state))) {
            return;
        }
        write(glyph(state), theme.tint(state).ink, 3);
        write(nameOf(state), theme.mutedText, kGap);
    }
    for (const EdgeKind kind : kinds_) {
        if (!fits(nameOf(kind))) {
            return;
        }
        const QPen pen = penOf(kind, theme);
        painter.setPen(pen);
        painter.drawLine(QPointF(x, y), QPointF(x + kSampleWidth - 4, y));
        drawArrowHead(painter, kind, {x + kSampleWidth, y}, {1, 0}, pen.color(), theme.canvas);
        x += kSampleWidth + 4;
        write(nameOf(kind), theme.mutedText, kGap);
    }
    for (const OpFamily family : families_) {
        if (!fits(nameOf(family))) {
            return;
        }
        painter.fillRect(QRectF(x, y - 5, 3, 10), tintOf(family, theme).ink);
        x += 7;
        write(nameOf(family), theme.mutedText, kGap);
    }
}

} // namespace retrograde::graph
