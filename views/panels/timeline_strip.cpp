#include "views/panels/timeline_strip.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/stats/saved_bytes.h"
#include "core/trace/iterations.h"
#include "views/panels/common/badge.h"
#include "views/panels/common/text.h"

#include <QHelpEvent>
#include <QPainter>
#include <QToolTip>

#include <algorithm>
#include <array>
#include <cmath>

namespace retrograde {
namespace {

constexpr int kSideMargin = 9;
constexpr int kBadge = 14;
constexpr int kBandHeight = 22;
constexpr int kFoot = 5;

constexpr double kFewestSteps = 8;
constexpr double kZoomStep = 1.5;

struct Band {
    IterationPhase phase = IterationPhase::Forward;
    bool isNested = false;

    bool operator==(const Band&) const = default;
};

Band bandOf(const Trace& trace, StepId id) {
    const Step& step = trace.steps[id];
    const bool isBoundary = step.kind == StepKind::CallStart || step.kind == StepKind::CallEnd;
    if (const CallId call = isBoundary ? CallId(step.subject) : step.call) {
        return {IterationPhase::Backward, static_cast<bool>(trace.calls[call].outer)};
    }
    return {phaseAt(trace, step.event).value_or(IterationPhase::SetUp)};
}

const Tint& tintOf(Band band, const Theme& theme) {
    const std::array tints{&theme.plain, &theme.grey, &theme.blue, &theme.green, &theme.teal};
    return band.isNested ? theme.violet : *tints.at(static_cast<std::size_t>(band.phase));
}

QString nameOf(Band band) {
    return band.isNested ? TimelineStrip::tr("nested backward") : toQString(phaseName(band.phase));
}

} // namespace

TimelineStrip::TimelineStrip(Document& document) : document_(document) {
    setAccessibleName(tr("Timeline"));
    setOrientation(Qt::Horizontal);
    setFocusPolicy(Qt::StrongFocus);
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Fixed);
    connect(&document, &Document::runChanged, this, &TimelineStrip::showRun);
    connect(&document, &Document::findingChanged, this, &TimelineStrip::dropPicture);
    connect(&document, &Document::breakpointsChanged, this, &TimelineStrip::dropPicture);
    connect(&document, &Document::stepChanged, this, &TimelineStrip::showStep);
    connect(this, &QAbstractSlider::valueChanged, this, [this](int value) {
        if (StepId(value) != document_.step()) {
            document_.scrubTo(StepId(value));
        }
    });
    showRun();
}

QSize TimelineStrip::sizeHint() const {
    return {200, kBadge + 2 + kBandHeight + kFoot};
}

void TimelineStrip::showRun() {
    const QSignalBlocker blocker(this);
    const StepId step = document_.step();
    setRange(0, step ? static_cast<int>(document_.trace()->steps.size()) - 1 : 0);
    setPageStep(std::max(1, maximum() / 20));
    setValue(step ? static_cast<int>(step.index) : 0);
    first_ = 0;
    count_ = maximum() + 1;
    savedBytes_.clear();
    measurer_.cancel();
    if (step) {
        measurer_.start(
            [trace = document_.trace()](const JobRunner::ProgressPtr&) { return stats::savedBytesByStep(*trace); },
            [this](std::vector<std::int64_t> bytes) {
                savedBytes_ = std::move(bytes);
                dropPicture();
            });
    }
    dropPicture();
}

void TimelineStrip::showStep() {
    const double step = document_.step().index;
    setValue(static_cast<int>(step));
    if (step + 1 <= first_ || step >= first_ + count_) {
        setView(step - count_ / 2, count_);
    }
}

void TimelineStrip::setView(double first, double count) {
    const double all = maximum() + 1;
    count_ = std::clamp(count, std::min(kFewestSteps, all), all);
    first_ = std::clamp(first, 0.0, all - count_);
    dropPicture();
}

void TimelineStrip::zoomAround(double x, double factor) {
    const double share = std::clamp((x - band().left()) / band().width(), 0.0, 1.0);
    const double held = first_ + share * count_;
    setView(first_, count_ / factor);
    setView(held - share * count_, count_);
}

void TimelineStrip::zoomToIteration() {
    const Trace& trace = *document_.trace();
    const IterationRecord& iteration = trace.iterations[document_.iteration()];
    const double first = trace.stepOf(iteration.first).index;
    setView(first, trace.stepOf(iteration.last).index + 1 - first);
}

void TimelineStrip::dropPicture() {
    picture_ = {};
    update();
}

QRect TimelineStrip::band() const {
    return {kSideMargin, kBadge + 2, std::max(1, width() - 2 * kSideMargin), kBandHeight};
}

double TimelineStrip::edgeOf(std::size_t step) const {
    return band().left() + band().width() * (static_cast<double>(step) - first_) / count_;
}

double TimelineStrip::positionOf(StepId step) const {
    return (edgeOf(step.index) + edgeOf(step.index + 1)) / 2;
}

StepId TimelineStrip::stepAt(double x) const {
    const double step = first_ + (x - band().left()) / band().width() * count_;
    return StepId(static_cast<std::size_t>(std::clamp<double>(step, 0, maximum())));
}

/// Badges that would overlap stand side by side.
QRectF TimelineStrip::badgeBox(int storyStep) const {
    const std::vector<StoryStep>& story = document_.finding()->story;
    double left = -kBadge - 1;
    for (int i = 0; i <= storyStep; ++i) {
        if (story[i].step) {
            left = std::max(left + kBadge + 1, positionOf(story[i].step) - kBadge / 2.0);
        }
    }
    const auto following = static_cast<double>(std::ssize(story) - storyStep);
    return {std::min(left, width() - following * (kBadge + 1)), 0, kBadge, kBadge};
}

int TimelineStrip::badgeAt(QPointF position) const {
    const Finding* finding = document_.finding();
    for (int i = 0; finding != nullptr && i < std::ssize(finding->story); ++i) {
        if (finding->story[i].step && badgeBox(i).contains(position)) {
            return i;
        }
    }
    return -1;
}

bool TimelineStrip::hasBadgeOver(int left, int width) const {
    const Finding* finding = document_.finding();
    for (int i = 0; finding != nullptr && i < std::ssize(finding->story); ++i) {
        if (finding->story[i].step && badgeBox(i).intersects(QRectF(left, 0, width, kBadge))) {
            return true;
        }
    }
    return false;
}

QString TimelineStrip::toolTipAt(QPointF position) const {
    if (const int badge = badgeAt(position); badge >= 0) {
        return plainText(document_.finding()->story[badge].label);
    }
    const StepId step = stepAt(position.x());
    QString text = tr("Step %1: %2").arg(countText(step.index + 1), plainText(describeStep(*document_.trace(), step)));
    if (const std::optional<std::int64_t> iteration =
            iterationAt(*document_.trace(), document_.trace()->steps[step].event)) {
        text += tr("\nIteration %1, %2").arg(countText(*iteration), nameOf(bandOf(*document_.trace(), step)));
    }
    if (!savedBytes_.empty()) {
        text += tr("\nSaved tensors hold %1, parameters aside").arg(toQString(bytesText(savedBytes_[step.index])));
    }
    return text + tr("\nThe wheel zooms, and a double click zooms to one iteration and back.");
}

bool TimelineStrip::event(QEvent* event) {
    if (event->type() == QEvent::PaletteChange || event->type() == QEvent::Resize) {
        picture_ = {};
    } else if (event->type() == QEvent::ToolTip && document_.step()) {
        const auto* help = static_cast<QHelpEvent*>(event);
        QToolTip::showText(help->globalPos(), plainToolTip(toolTipAt(help->pos())), this);
        return true;
    }
    return QAbstractSlider::event(event);
}

void TimelineStrip::mousePressEvent(QMouseEvent* event) {
    if (const int badge = badgeAt(event->position()); badge >= 0) {
        document_.showStoryStep(badge);
    } else {
        mouseMoveEvent(event);
    }
}

void TimelineStrip::mouseMoveEvent(QMouseEvent* event) {
    if (event->buttons().testFlag(Qt::LeftButton) && document_.step()) {
        setValue(static_cast<int>(stepAt(event->position().x()).index));
    }
}

void TimelineStrip::mouseDoubleClickEvent(QMouseEvent* event) {
    if (!document_.step() || badgeAt(event->position()) >= 0) {
        return;
    }
    isZoomed() ? setView(0, maximum() + 1) : zoomToIteration();
}

void TimelineStrip::wheelEvent(QWheelEvent* event) {
    const QPointF notches = QPointF(event->angleDelta()) / QWheelEvent::DefaultDeltasPerStep;
    if (event->modifiers().testFlag(Qt::ShiftModifier) || notches.y() == 0) {
        setView(first_ - (notches.x() + notches.y()) * count_ / 8, count_);
    } else {
        zoomAround(event->position().x(), std::pow(kZoomStep, notches.y()));
    }
}

void TimelineStrip::keyPressEvent(QKeyEvent* event) {
    const double here = document_.step() ? positionOf(document_.step()) : 0;
    switch (event->key()) {
    case Qt::Key_Plus:
    case Qt::Key_Equal:
        return zoomAround(here, kZoomStep);
    case Qt::Key_Minus:
        return zoomAround(here, 1 / kZoomStep);
    case Qt::Key_0:
        return setView(0, maximum() + 1);
    default:
        QAbstractSlider::keyPressEvent(event);
    }
}

/// Above the band. A gap in the numbers is a stretch of the run whose ops were not kept.
void TimelineStrip::paintIterations(QPainter& painter) const {
    const Trace& trace = *document_.trace();
    if (iterationCount(trace) < 2) {
        return;
    }
    const Theme& theme = Theme::of(palette());
    const QRect box = band();
    const auto iterationUnder = [&](int x) { return iterationNear(trace, trace.steps[stepAt(x + 0.5)].event); };
    int written = box.left() - 1;
    for (int from = box.left(), x = from + 1; x <= box.right() + 1; ++x) {
        const IterationId iteration = iterationUnder(from);
        if (x <= box.right() && iterationUnder(x) == iteration) {
            continue;
        }
        const std::int64_t number = trace.iterations[iteration].number;
        const bool followsGap =
            iteration.index > 0 && trace.iterations[IterationId(iteration.index - 1)].number + 1 < number;
        const QString prefix = followsGap ? QStringLiteral("… ") : QString();
        QString name = prefix + tr("iteration %1").arg(countText(number));
        if (fontMetrics().horizontalAdvance(name) + 8 > x - from ||
            hasBadgeOver(from, fontMetrics().horizontalAdvance(name) + 4)) {
            name = prefix + countText(number);
        }
        if (from > written) {
            painter.fillRect(from, 2, 1, box.bottom() - 2, theme.mutedText);
            painter.setPen(theme.mutedText);
            if (!hasBadgeOver(from, fontMetrics().horizontalAdvance(name) + 4)) {
                painter.drawText(QRect(from + 4, 0, box.right() - from, kBadge + 1), Qt::AlignVCenter, name);
            }
            written = x - from > fontMetrics().horizontalAdvance(name) + 6
                          ? from
                          : from + fontMetrics().horizontalAdvance(name) + 12;
        }
        from = x;
    }
}

void TimelineStrip::paintPhases(QPainter& painter) const {
    const Theme& theme = Theme::of(palette());
    const Trace& trace = *document_.trace();
    const QRect box = band();
    for (int from = box.left(), x = from + 1; x <= box.right() + 1; ++x) {
        const Band kind = bandOf(trace, stepAt(from + 0.5));
        if (x <= box.right() && bandOf(trace, stepAt(x + 0.5)) == kind) {
            continue;
        }
        const QRect part(from, box.top(), x - from, box.height());
        const Tint& tint = tintOf(kind, theme);
        painter.fillRect(part, tint.fill);
        // A bar along the top tells backward from the rest without colour, and where there is no room for a word.
        if (kind.phase == IterationPhase::Backward) {
            painter.fillRect(QRect(part.topLeft(), QSize(part.width(), kind.isNested ? 4 : 2)), tint.ink);
        }
        if (part.width() > fontMetrics().horizontalAdvance(nameOf(kind)) + 10) {
            painter.setPen(tint.ink);
            painter.drawText(part.adjusted(5, 0, 0, 0), Qt::AlignVCenter, nameOf(kind));
        }
        from = x;
    }
    painter.setPen(theme.border);
    constexpr int kNarrowestTicked = 6;
    for (auto step = static_cast<std::size_t>(first_) + 1;
         box.width() > kNarrowestTicked * count_ && edgeOf(step) < box.right(); ++step) {
        painter.drawLine(QLineF(edgeOf(step), box.bottom() - 3, edgeOf(step), box.bottom()));
    }
    painter.drawRect(box.adjusted(0, 0, -1, -1));
    if (isZoomed()) {
        const double scale = box.width() / (maximum() + 1.0);
        painter.fillRect(QRectF(box.left() + first_ * scale, height() - 2, std::max(count_ * scale, 6.0), 2),
                         theme.accent);
    }
}

void TimelineStrip::paintSavedBytes(QPainter& painter) const {
    const std::int64_t peak = savedBytes_.empty() ? 0 : *std::max_element(savedBytes_.begin(), savedBytes_.end());
    if (peak == 0) {
        return;
    }
    QColor shade = Theme::of(palette()).text;
    shade.setAlphaF(Theme::of(palette()).isDark ? 0.24F : 0.12F);
    const QRect box = band();
    for (int x = box.left(); x <= box.right(); ++x) {
        const double share = static_cast<double>(savedBytes_[stepAt(x + 0.5).index]) / static_cast<double>(peak);
        const int bar = qRound(share * (box.height() - 5));
        painter.fillRect(x, box.bottom() - bar, 1, bar, shade);
    }
}

void TimelineStrip::paintMarks(QPainter& painter) const {
    const Theme& theme = Theme::of(palette());
    const Timeline& timeline = document_.timeline();
    for (std::size_t i = 0; i < timeline.breakpoints().size(); ++i) {
        int painted = -1;
        for (const StepId hit : timeline.hitsOf(i)) {
            if (const int x = qRound(positionOf(hit)); std::exchange(painted, x) != x) {
                painter.fillRect(x - 1, band().bottom() + 2, 3, kFoot - 1, theme.red.ink);
            }
        }
    }
    const Finding* finding = document_.finding();
    for (int i = 0; finding != nullptr && i < std::ssize(finding->story); ++i) {
        if (const StoryStep& told = finding->story[i]; told.step) {
            painter.fillRect(QRectF(positionOf(told.step) - 1, band().top(), 2, band().height()),
                             theme.tint(told.role).ink);
            paintBadge(painter, badgeBox(i), i + 1, told.role, theme);
        }
    }
}

void TimelineStrip::paintEvent(QPaintEvent* /*event*/) {
    if (!document_.step()) {
        return;
    }
    if (picture_.isNull() || picture_.devicePixelRatio() != devicePixelRatio()) {
        picture_ = QPixmap(size() * devicePixelRatio());
        picture_.setDevicePixelRatio(devicePixelRatio());
        picture_.fill(Qt::transparent);
        QPainter painter(&picture_);
        painter.setFont(font());
        paintPhases(painter);
        paintSavedBytes(painter);
        paintIterations(painter);
        paintMarks(painter);
    }
    const Theme& theme = Theme::of(palette());
    QPainter painter(this);
    painter.drawPixmap(0, 0, picture_);
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(QPen(hasFocus() ? theme.accent : theme.text, 2));
    const double x = positionOf(document_.step());
    painter.drawRoundedRect(QRectF(x - 4, band().top() - 1, 8, band().height() + 2), 2, 2);
}

} // namespace retrograde
