#include "app/window/transport.h"

#include "app/window/appearance.h"
#include "views/panels/timeline_strip.h"

#include <QAction>
#include <QBoxLayout>
#include <QToolBar>

#include <algorithm>

namespace retrograde {
namespace {

void nameKeyInToolTip(QAction* action) {
    action->setToolTip(
        QStringLiteral("%1 (%2)").arg(action->iconText(), action->shortcut().toString(QKeySequence::NativeText)));
}

} // namespace

Transport::Transport(Document& document, QAction* runAgain) : document_(document) {
    setAccessibleName(tr("Stepping"));
    constexpr auto kForward = Direction::Forward;
    constexpr auto kBack = Direction::Back;
    QAction* over = addMove(tr("Step &Over"), "step_over", {Qt::Key_F10}, &Document::stepOver, kForward);
    QAction* into =
        addMove(tr("Step &Into"), "step_into", {Qt::Key_F11, Qt::ALT | Qt::Key_Right}, &Document::stepInto, kForward);
    QAction* out = addMove(tr("Step O&ut"), "step_out", {Qt::Key_F12}, &Document::stepOut, kForward);
    QAction* resume = addMove(tr("&Continue"), "continue", {Qt::Key_F8}, &Document::resume, kForward);
    addAction(QString())->setSeparator(true);
    QAction* backOver =
        addMove(tr("Step &Back Over"), "step_over", {Qt::SHIFT | Qt::Key_F10}, &Document::stepOver, kBack);
    QAction* backInto = addMove(tr("Step Back Into"), "step_into", {Qt::SHIFT | Qt::Key_F11, Qt::ALT | Qt::Key_Left},
                                &Document::stepInto, kBack);
    QAction* backOut = addMove(tr("Step Back Out"), "step_out", {Qt::SHIFT | Qt::Key_F12}, &Document::stepOut, kBack);
    QAction* resumeBack = addMove(tr("Continue Bac&k"), "continue", {Qt::SHIFT | Qt::Key_F8}, &Document::resume, kBack);
    addAction(QString())->setSeparator(true);
    addStride(tr("Next &Line"), tr("Previous Line"), Stride::Line, Qt::ALT | Qt::Key_Down, Qt::ALT | Qt::Key_Up);
    addStride(tr("Next &Module"), tr("Previous Module"), Stride::Module, Qt::ALT | Qt::SHIFT | Qt::Key_Down,
              Qt::ALT | Qt::SHIFT | Qt::Key_Up);
    addStride(tr("Next It&eration"), tr("Previous Iteration"), Stride::Iteration, Qt::ALT | Qt::Key_PageDown,
              Qt::ALT | Qt::Key_PageUp);
    addAction(QString())->setSeparator(true);
    lastWrite_ = addAction(themedIcon("last_write"), tr("Run Back to Last &Write"), Qt::Key_F7, this,
                           &Transport::runBackToWrite);
    play_ = addAction(themedIcon("play"), tr("&Play"), Qt::CTRL | Qt::Key_Space);
    play_->setCheckable(true);

    auto* buttons = new QToolBar;
    buttons->setIconSize({16, 16});
    buttons->addAction(runAgain);
    buttons->addSeparator();
    buttons->addActions({resumeBack, backOut, backInto, backOver, play_, over, into, out, resume});
    buttons->addSeparator();
    buttons->addAction(lastWrite_);
    for (QAction* action : buttons->actions()) {
        nameKeyInToolTip(action);
    }
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(2, 2, 2, 0);
    layout->setSpacing(0);
    layout->addWidget(buttons, 0, Qt::AlignBottom);
    layout->addWidget(new TimelineStrip(document), 1);

    connect(play_, &QAction::toggled, this, &Transport::setPlaying);
    connect(&playTimer_, &QTimer::timeout, this, &Transport::advance);
    connect(&document, &Document::runChanged, play_, [this] { play_->setChecked(false); });
    for (const auto signal : {&Document::runChanged, &Document::stepChanged, &Document::selectionChanged}) {
        connect(&document, signal, this, &Transport::updateActions);
    }
    updateActions();
}

QAction* Transport::addMove(const QString& text, const char* icon, const QList<QKeySequence>& keys,
                            void (Document::*move)(Direction), Direction direction) {
    QAction* action = addAction(themedIcon(icon, direction == Direction::Back), text, this, [this, move, direction] {
        play_->setChecked(false);
        (document_.*move)(direction);
    });
    action->setShortcuts(keys);
    moves_.emplace_back(action, direction);
    return action;
}

void Transport::addStride(const QString& next, const QString& previous, Stride stride, QKeyCombination nextKey,
                          QKeyCombination previousKey) {
    for (const Direction direction : {Direction::Forward, Direction::Back}) {
        const bool isForward = direction == Direction::Forward;
        QAction* action =
            addAction(isForward ? next : previous, isForward ? nextKey : previousKey, this, [this, stride, direction] {
                play_->setChecked(false);
                document_.stepBy(stride, direction);
            });
        moves_.emplace_back(action, direction);
    }
}

void Transport::updateActions() {
    for (const auto& [action, direction] : moves_) {
        action->setEnabled(document_.timeline().canMove(direction));
    }
    play_->setEnabled(static_cast<bool>(document_.step()));
    lastWrite_->setEnabled(static_cast<bool>(document_.selection().tensor));
}

void Transport::setPlaying(bool playing) {
    play_->setIcon(themedIcon(playing ? "pause" : "play"));
    if (!playing) {
        playTimer_.stop();
        return;
    }
    if (!document_.timeline().canMove(Direction::Forward)) {
        document_.setStep(StepId(0));
    }
    // A short run plays slowly enough to read, and a long one as fast as the eye follows.
    constexpr std::size_t kWholeRunMilliseconds = 20'000;
    playTimer_.start(
        static_cast<int>(std::clamp<std::size_t>(kWholeRunMilliseconds / document_.trace()->steps.size(), 30, 500)));
}

void Transport::advance() {
    document_.stepInto(Direction::Forward);
    const Timeline& timeline = document_.timeline();
    bool stops = !timeline.canMove(Direction::Forward);
    for (std::size_t i = 0; i < timeline.breakpoints().size() && !stops; ++i) {
        stops = std::binary_search(timeline.hitsOf(i).begin(), timeline.hitsOf(i).end(), timeline.step());
    }
    play_->setChecked(!stops);
}

void Transport::runBackToWrite() {
    play_->setChecked(false);
    if (!document_.runBackToWrite()) {
        Q_EMIT hinted(tr("Nothing wrote to this tensor's storage before this step."));
    }
}

} // namespace retrograde
