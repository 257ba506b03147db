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

#include <algorithm>
#include <cmath>

namespace retrograde::report {
namespace {

constexpr double kMargin = 18;
constexpr double kLegendHeight = 26;
constexpr double kSampleWidth = 30;
constexpr double kLegendGap = 20;
constexpr double kNarrowestHeading = 560;
constexpr int kHeadingFlags = Qt::AlignLeft | Qt::TextWordWrap | Qt::TextDontClip;

double legendEntryWidth(graph::EdgeKind kind, const graph::Metrics& metrics) {
    return kSampleWidth + 6 + metrics.detail.widthOf(nameOf(kind)) + kLegendGap;
}

} // namespace

Sheet::Sheet(graph::Scene scene, QString heading, const Options& options)
    : scene_(std::move(scene)), heading_(std::move(heading)) {
    layout::Layouter layouter;
    if (!arrange(scene_, layouter, {.cancel = options.run.progress ? &options.run.progress->cancelled : nullptr})) {
        throw Cancelled();
    }
    const graph::Metrics metrics;
    double legendWidth = -kLegendGap;
    for (const graph::Edge& edge : scene_.edges) {
        if (std::find(legend_.begin(), legend_.end(), edge.kind) == legend_.end()) {
            legend_.push_back(edge.kind);
            legendWidth += legendEntryWidth(edge.kind, metrics);
        }
    }
    std::sort(legend_.begin(), legend_.end());

    const QRectF bounds = scene_.bounds();
    double width = std::max(bounds.width(), legendWidth);
    double top = kMargin;
    if (!heading_.isEmpty()) {
        width = std::max(width, kNarrowestHeading);
        headingRect_ =
            QFontMetricsF(metrics.title.font()).boundingRect({kMargin, top, width, 0}, kHeadingFlags, heading_);
        width = std::max(width, headingRect_.width());
        headingRect_.setWidth(width);
        top = headingRect_.bottom() + kMargin;
    }
    offset_ =
        QPointF(std::round(kMargin + (width - bounds.width()) / 2 - bounds.left()), std::round(top - bounds.top()));
    size_ = QSizeF(std::ceil(width + 2 * kMargin), std::ceil(top + bounds.height() + kLegendHeight + kMargin));
}

void Sheet::paint(QPainter& painter) const {
    const Theme& theme = Theme::light();
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    painter.fillRect(QRectF({0, 0}, size_), theme.canvas);
    painter.setFont(graph::Metrics().title.font());
    painter.setPen(theme.text);
    painter.drawText(headingRect_, kHeadingFlags, heading_);
    paintLegend(painter);
    painter.translate(offset_);
    graph::paintScene(painter, scene_);
    painter.restore();
}

void Sheet::paintLegend(QPainter& painter) const {
    const Theme& theme = Theme::light();
    const graph::Metrics metrics;
    painter.setFont(metrics.detail.font());
    QPointF at(kMargin, size_.height() - kMargin);
    for (const graph::EdgeKind kind : legend_) {
        const QPointF tip = at + QPointF(kSampleWidth, 0);
        painter.setPen(graph::penOf(kind, theme));
        painter.drawLine(at, tip - QPointF(4, 0));
        graph::drawArrowHead(painter, kind, tip, {1, 0}, painter.pen().color(), theme.canvas);
        painter.setPen(theme.mutedText);
        painter.drawText(tip + QPointF(6, 4), nameOf(kind));
        at.rx() += legendEntryWidth(kind, metrics);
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
