#include "views/panels/timeline_strip.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/badge.h"
#include "views/panels/common/text.h"

#include <QHelpEvent>
#include <QPainter>
#include <QToolTip>

#include <algorithm>
#include <numeric>

namespace retrograde {
namespace {

constexpr int kSideMargin = 9;
constexpr int kBadge = 14;
constexpr int kBandHeight = 22;
constexpr int kFoot = 5;

/// A storage counts once, however many slots hold it. Parameters would be alive anyway.
std::vector<std::int64_t> savedBytesByStep(const Trace& trace) {
    std::vector<std::int64_t> change(trace.steps.size());
    const auto add = [&](EventId event, std::int64_t bytes) {
        if (event <= trace.steps.back().event) {
            change[trace.stepOf(event).index] += bytes;
        }
    };
    for (const StorageRecord& storage : trace.storages) {
        if (storage.firstTensor && trace.tensors[storage.firstTensor].isParameter) {
            continue;
        }
        std::optional<EventId> heldUntil;
        for (const SlotId id : trace.slotsOn(trace.storages.idOf(storage))) {
            const SlotRecord& slot = trace.slots[id];
            if (slot.keeping != Keeping::Checked) {
                continue;
            }
            if (heldUntil && *heldUntil < slot.saved) {
                add(*std::exchange(heldUntil, std::nullopt), -storage.bytes);
            }
            if (!heldUntil) {
                add(slot.saved, storage.bytes);
            }
            heldUntil = std::max(heldUntil.value_or(slot.saved), std::min(slot.released, trace.nodes[slot.node].died));
        }
        if (heldUntil) {
            add(*heldUntil, -storage.bytes);
        }
    }
    std::partial_sum(change.begin(), change.end(), change.begin());
    return change;
}

/// 0 in forward, 1 in backward and 2 in a nested backward call.
int phaseOf(const Trace& trace, StepId id) {
    const Step& step = trace.steps[id];
    const bool isBoundary = step.kind == StepKind::CallStart || step.kind == StepKind::CallEnd;
    const CallId call = isBoundary ? CallId(step.subject) : step.call;
    if (!call) {
        return 0;
    }
    return trace.calls[call].outer ? 2 : 1;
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
    connect(&document, &Document::stepChanged, this, [this] { setValue(static_cast<int>(document_.step().index)); });
    connect(this, &QAbstractSlider::valueChanged, this, [this](int value) {
        if (StepId(value) != document_.step()) {
            document_.setStep(StepId(value));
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
    savedBytes_.clear();
    measurer_.cancel();
    if (step) {
        measurer_.start([trace = document_.trace()](const JobRunner::ProgressPtr&) { return savedBytesByStep(*trace); },
                        [this](std::vector<std::int64_t> bytes) {
                            savedBytes_ = std::move(bytes);
                            dropPicture();
                        });
    }
    dropPicture();
}

void TimelineStrip::dropPicture() {
    picture_ = {};
    update();
}

QRect TimelineStrip::band() const {
    return {kSideMargin, kBadge + 2, std::max(1, width() - 2 * kSideMargin), kBandHeight};
}

double TimelineStrip::edgeOf(std::size_t step) const {
    return band().left() + band().width() * static_cast<double>(step) / (maximum() + 1);
}

double TimelineStrip::positionOf(StepId step) const {
    return (edgeOf(step.index) + edgeOf(step.index + 1)) / 2;
}

StepId TimelineStrip::stepAt(double x) const {
    const double step = (x - band().left()) / band().width() * (maximum() + 1);
    return StepId(static_cast<std::size_t>(std::clamp<double>(step, 0, maximum())));
}

/// Badges that would overlap stand side by side.
QRectF TimelineStrip::badgeBox(int storyStep) const {
    const std::vector<StoryStep>& story = document_.finding()->story;
    double left = -kBadge;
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

QString TimelineStrip::toolTipAt(QPointF position) const {
    if (const int badge = badgeAt(position); badge >= 0) {
        return plainText(document_.finding()->story[badge].label);
    }
    const StepId step = stepAt(position.x());
    QString text = tr("Step %1: %2").arg(countText(step.index + 1), plainText(describeStep(*document_.trace(), step)));
    if (!savedBytes_.empty()) {
        text += tr("\nSaved tensors hold %1, parameters aside").arg(toQString(bytesText(savedBytes_[step.index])));
    }
    return text;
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

void TimelineStrip::paintPhases(QPainter& painter) const {
    const Theme& theme = Theme::of(palette());
    const Trace& trace = *document_.trace();
    const Tint* tints[] = {&theme.grey, &theme.blue, &theme.violet};
    const QString names[] = {tr("forward"), tr("backward"), tr("nested backward")};
    const QRect box = band();
    for (int from = box.left(), x = from + 1; x <= box.right() + 1; ++x) {
        const int phase = phaseOf(trace, stepAt(from + 0.5));
        if (x <= box.right() && phaseOf(trace, stepAt(x + 0.5)) == phase) {
            continue;
        }
        const QRect part(from, box.top(), x - from, box.height());
        painter.fillRect(part, tints[phase]->fill);
        // A bar along the top tells backward from forward without colour, and where there is no room for a word.
        painter.fillRect(QRect(part.topLeft(), QSize(part.width(), 2 * phase)), tints[phase]->ink);
        if (part.width() > fontMetrics().horizontalAdvance(names[phase]) + 10) {
            painter.setPen(tints[phase]->ink);
            painter.drawText(part.adjusted(5, 0, 0, 0), Qt::AlignVCenter, names[phase]);
        }
        from = x;
    }
    painter.setPen(theme.border);
    constexpr int kNarrowestTicked = 6;
    for (int step = 1; box.width() > kNarrowestTicked * maximum() && step <= maximum(); ++step) {
        painter.drawLine(QLineF(edgeOf(step), box.bottom() - 3, edgeOf(step), box.bottom()));
    }
    painter.drawRect(box.adjusted(0, 0, -1, -1));
}

void TimelineStrip::paintSavedBytes(QPainter& painter) const {
    const std::int64_t peak = savedBytes_.empty() ? 0 : *std::max_element(savedBytes_.begin(), savedBytes_.end());
    if (peak == 0) {
        return;
    }
    QColor shade = Theme::of(palette()).text;
    shade.setAlphaF(0.1F);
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
