#include "app/window/status_bar.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QLabel>
#include <QProgressBar>
#include <QToolButton>

#include <algorithm>

namespace retrograde {

StatusBar::StatusBar(Document& document, QAction* cancel)
    : document_(document), step_(elidedLabel()), coverage_(plainLabel()), modes_(mutedLabel()), busy_(new QWidget),
      activity_(plainLabel()), progress_(new QProgressBar) {
    setSizeGripEnabled(false);
    step_->setAccessibleName(tr("Current step"));

    step_->setIndent(6);
    progress_->setAccessibleName(tr("Progress"));
    progress_->setTextVisible(false);
    progress_->setFixedSize(120, 12);
    auto* button = new QToolButton;
    button->setDefaultAction(cancel);
    button->setAutoRaise(true);
    button->setFixedHeight(fontMetrics().height() + 4);
    step_->setMinimumHeight(button->maximumHeight());

    auto* row = new QHBoxLayout(busy_);
    row->setContentsMargins(0, 0, 0, 0);
    row->addWidget(activity_);
    row->addWidget(progress_);
    row->addWidget(button);
    addWidget(step_, 1);
    addPermanentWidget(busy_);
    addPermanentWidget(coverage_);
    addPermanentWidget(modes_);
    coverage_->setAccessibleName(tr("Coverage"));
    coverage_->hide();
    busy_->hide();

    // Work that ends before the first tick never flashes a progress bar.
    timer_.setInterval(150);
    connect(&timer_, &QTimer::timeout, this, &StatusBar::showProgress);
    connect(&document, &Document::runChanged, this, &StatusBar::showStep);
    connect(&document, &Document::runChanged, this, &StatusBar::showCoverage);
    connect(&document, &Document::stepChanged, this, &StatusBar::showStep);
}

void StatusBar::follow(JobRunner& runner) {
    runners_.push_back(&runner);
    connect(&runner, &JobRunner::busyChanged, this, [this](bool isBusy) { isBusy ? timer_.start() : showProgress(); });
}

void StatusBar::setModes(const QString& text) {
    modes_->setText(text);
}

void StatusBar::showStep() {
    clearMessage();
    const StepId step = document_.step();
    if (!step) {
        step_->clear();
        return;
    }
    const Trace& trace = *document_.trace();
    const StackId stack = trace.steps[step].stack;
    step_->setText(tr("Step %1 of %2:  %3")
                       .arg(countText(step.index + 1), countText(std::ssize(trace.steps)),
                            plainText(describeStep(trace, step)).section(u'\n', 0, 0)) +
                   (stack ? tr("  ·  %1").arg(placeText(trace, stack)) : QString()));
}

void StatusBar::showCoverage() {
    QStringList sentences;
    for (const Coverage::Gap& gap : document_.coverage().gaps) {
        sentences.append(plainText(gap.sentence));
    }
    coverage_->setVisible(!sentences.isEmpty());
    coverage_->setText(tr("▲ %1 not examined").arg(toQString(counted(sentences.size(), "part"))));
    coverage_->setToolTip(plainToolTip(sentences.join(u'\n')));
}

void StatusBar::showProgress() {
    const auto busy =
        std::find_if(runners_.begin(), runners_.end(), [](JobRunner* runner) { return runner->isBusy(); });
    busy_->setVisible(busy != runners_.end());
    if (busy == runners_.end()) {
        timer_.stop();
        return;
    }
    constexpr int kSteps = 1000;
    const std::int64_t done = (*busy)->progress()->opsDone;
    const std::int64_t expected = (*busy)->progress()->opsExpected;
    activity_->setText(done > 0 ? tr("%1: %2 ops").arg((*busy)->objectName(), countText(done)) : (*busy)->objectName());
    progress_->setRange(0, done < expected ? kSteps : 0);
    progress_->setValue(done < expected ? static_cast<int>(kSteps * done / expected) : 0);
}

} // namespace retrograde
