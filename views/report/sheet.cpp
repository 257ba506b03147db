#include "views/report/sheet.h"

#include "core/layout/layouter.h"
#include "views/graph/metrics.h"
#include "views/graph/scene_painter.h"
#include "views/graph/symbols.h"

#include <QBuffer>
#include <QImage>
#include <QPainter>
#include <QRegularExpression>
#include <QSvgGenerator>
#include <QTextLayout>

#include <algorithm>
#include <cmath>

namespace retrograde::report {
namespace {

constexpr double kMargin = 18;
constexpr double kLegendRowHeight = 18;
constexpr double kSampleWidth = 30;
constexpr double kGlyphWidth = 15;
constexpr double kLegendGap = 16;
constexpr double kNarrowestHeading = 560;

double legendWidthOf(graph::EdgeKind kind, const graph::Metrics& metrics) {
    return kSampleWidth + 6 + metrics.detail.widthOf(nameOf(kind)) + kLegendGap;
}

double legendWidthOf(NodeState state, const graph::Metrics& metrics) {
    return kGlyphWidth + metrics.detail.widthOf(graph::nameOf(state)) + kLegendGap;
}

template <class Entry>
double legendWidthOf(const std::set<Entry>& row, const graph::Metrics& metrics) {
    double width = -kLegendGap;
    for (const Entry entry : row) {
        width += legendWidthOf(entry, metrics);
    }
    return width;
}

/// Wraps the heading, with its code in bold, and gives its height.
double layOutHeading(QTextLayout& layout, const Text& heading, double width) {
    QString text;
    QList<QTextLayout::FormatRange> ranges;
    for (const Phrase& phrase : heading) {
        QTextCharFormat format;
        format.setFontWeight(phrase.isCode ? QFont::Bold : QFont::Normal);
        ranges.append({static_cast<int>(text.size()), static_cast<int>(phrase.text.size()), format});
        text += phrase.text;
    }
    QTextOption wrapping;
    wrapping.setWrapMode(QTextOption::WrapAtWordBoundaryOrAnywhere);
    layout.setText(text.replace(u'\n', QChar::LineSeparator));
    layout.setFont(graph::Typeface(14, QFont::Normal).font());
    layout.setFormats(ranges);
    layout.setTextOption(wrapping);
    layout.beginLayout();
    double height = 0;
    for (QTextLine line = layout.createLine(); line.isValid(); line = layout.createLine()) {
        line.setLineWidth(width);
        line.setPosition({0, height});
        height += line.height() + 3;
    }
    layout.endLayout();
    return height;
}

} // namespace

Sheet::Sheet(graph::Scene scene, Text heading, const Options& options)
    : scene_(std::move(scene)), heading_(std::move(heading)) {
    layout::Layouter layouter;
    if (!arrange(scene_, layouter, {.cancel = options.run.progress ? &options.run.progress->cancelled : nullptr})) {
        throw Cancelled();
    }
    for (const graph::Edge& edge : scene_.edges) {
        edgeKinds_.insert(edge.kind);
    }
    for (const graph::Box& box : scene_.boxes) {
        states_.insert(box.look.state);
    }
    states_.erase(NodeState::Idle);

    const graph::Metrics metrics;
    const QRectF bounds = scene_.bounds();
    const double width =
        std::ceil(std::max({bounds.width() - 2 * kMargin, legendWidthOf(edgeKinds_, metrics),
                            legendWidthOf(states_, metrics), heading_.empty() ? 0 : kNarrowestHeading}));
    QTextLayout lines;
    const double top = heading_.empty() ? 0 : kMargin + std::ceil(layOutHeading(lines, heading_, width));
    // The scene's bounds have margins of their own.
    offset_ =
        QPointF(std::round(kMargin + (width - bounds.width()) / 2 - bounds.left()), std::round(top - bounds.top()));
    size_ = QSizeF(width + 2 * kMargin, std::ceil(top + bounds.height() + kLegendRowHeight + kMargin));
}

void Sheet::clearStates() {
    for (graph::Box& box : scene_.boxes) {
        box.look = {.overwritten = box.look.overwritten};
    }
}

void Sheet::paint(QPainter& painter) const {
    const Theme& theme = Theme::light();
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    painter.fillRect(QRectF({0, 0}, size_), theme.canvas);
    if (!heading_.empty()) {
        QTextLayout lines;
        layOutHeading(lines, heading_, size_.width() - 2 * kMargin);
        painter.setPen(theme.text);
        lines.draw(&painter, {kMargin, kMargin});
    }
    paintLegend(painter);
    painter.translate(offset_);
    graph::paintScene(painter, scene_);
    painter.restore();
}

void Sheet::paintLegend(QPainter& painter) const {
    const Theme& theme = Theme::light();
    const graph::Metrics metrics;
    const QPointF toBaseline(0, 4);
    painter.setFont(metrics.detail.font());
    QPointF at(kMargin, size_.height() - kMargin - kLegendRowHeight);
    for (const graph::EdgeKind kind : edgeKinds_) {
        const QPointF tip = at + QPointF(kSampleWidth, 0);
        const QPen pen = graph::penOf(kind, theme);
        painter.setPen(pen);
        painter.drawLine(at, tip - QPointF(4, 0));
        graph::drawArrowHead(painter, kind, tip, {1, 0}, pen.color(), theme.canvas);
        painter.setPen(theme.mutedText);
        painter.drawText(tip + QPointF(6, 0) + toBaseline, nameOf(kind));
        at.rx() += legendWidthOf(kind, metrics);
    }
    at = QPointF(kMargin, size_.height() - kMargin) + toBaseline;
    for (const NodeState state : states_) {
        painter.setPen(theme.tint(state).ink);
        painter.drawText(at, glyph(state));
        painter.setPen(theme.mutedText);
        painter.drawText(at + QPointF(kGlyphWidth, 0), graph::nameOf(state));
        at.rx() += legendWidthOf(state, metrics);
    }
}

QString Sheet::svg() const {
    QBuffer buffer;
    QSvgGenerator generator;
    generator.setOutputDevice(&buffer);
    generator.setViewBox(QRectF({0, 0}, size_));
    QPainter painter(&generator);
    paint(painter);
    painter.end();

    // Qt escapes the quotes and brackets in text, so these patterns match only its own markup. It writes a group at
    // each change of pen, most of them empty, and names a font that the reader's machine may lack.
    static const QRegularExpression clutter(QStringLiteral(R"(<g [^>]*>\s*</g>\s*| font-family="[^"]*")"));
    const QString generated = QString::fromUtf8(buffer.data());
    return QStringLiteral(R"(<svg xmlns="http://www.w3.org/2000/svg" width="%1" height="%2" viewBox="0 0 %1 %2" )"
                          R"(font-family="'DejaVu Sans', Verdana, sans-serif">)")
               .arg(size_.width())
               .arg(size_.height()) +
           generated.mid(generated.indexOf(u"<g ")).remove(clutter);
}

QByteArray Sheet::png() const {
    constexpr double kLongestSide = 16000;
    const double scale = std::min(2.0, kLongestSide / std::max(size_.width(), size_.height()));
    QImage image((size_ * scale).toSize(), QImage::Format_RGB32);
    if (image.isNull()) {
        throw std::bad_alloc();
    }
    image.fill(Theme::light().canvas);
    QPainter painter(&image);
    painter.scale(scale, scale);
    paint(painter);
    painter.end();
    QBuffer buffer;
    image.save(&buffer, "PNG");
    return buffer.data();
}

} // namespace retrograde::report
