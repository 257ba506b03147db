#include "views/overview/overview_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/document/theme.h"
#include "views/overview/course_chart.h"
#include "views/overview/parameter_tree.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QCheckBox>
#include <QLabel>
#include <QPainter>
#include <QSplitter>

#include <algorithm>

namespace retrograde {
namespace {

/// An everyday question, above its answer.
class Answer : public QAbstractButton {
public:
    Answer(const QString& question, QString subject, QString figure)
        : subject_(std::move(subject)), figure_(std::move(figure)) {
        setText(question);
        setAccessibleName(question);
        setAccessibleDescription(subject_ + QStringLiteral(", ") + figure_);
        setToolTip(plainToolTip(accessibleDescription()));
        setCursor(Qt::PointingHandCursor);
        setFocusPolicy(Qt::TabFocus);
        setAttribute(Qt::WA_Hover);
        setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    }

    QSize sizeHint() const override { return {200, 3 * fontMetrics().height() + 10}; }

private:
    void paintEvent(QPaintEvent* /*event*/) override {
        const Theme& theme = Theme::of(palette());
        QPainter painter(this);
        painter.setRenderHint(QPainter::Antialiasing);
        painter.setPen(underMouse() || hasFocus() ? theme.accent : theme.border);
        painter.setBrush(theme.base);
        painter.drawRoundedRect(QRectF(rect()).adjusted(0.5, 0.5, -0.5, -0.5), 5, 5);
        QRect line(8, 5, width() - 16, fontMetrics().height());
        for (const auto& [words, colour] :
             {std::pair(text(), theme.mutedText), {subject_, theme.accent}, {figure_, theme.text}}) {
            painter.setPen(colour);
            painter.drawText(
                line, Qt::AlignLeft,
                fontMetrics().elidedText(words, words == subject_ ? Qt::ElideLeft : Qt::ElideRight, line.width()));
            line.translate(0, line.height());
        }
    }

    QString subject_;
    QString figure_;
};

/// A factor within this is no change worth a word.
constexpr double kSteady = 1.05;

QString changeText(double growth) {
    if (growth > kSteady) {
        return OverviewPanel::tr("%1 times larger").arg(numberText(growth, 2));
    }
    return growth * kSteady < 1 ? OverviewPanel::tr("%1 times smaller").arg(numberText(1 / growth, 2))
                                : OverviewPanel::tr("steady");
}

/// The innermost module that holds a quarter of the peak, or else the largest below the last that does.
const stats::ModuleMemory* chiefHolder(const stats::PeakMemory& peak) {
    const stats::ModuleMemory* chief = nullptr;
    do {
        const stats::ModuleMemory* largest = nullptr;
        for (const stats::ModuleMemory& each : peak.byModule) {
            const bool isInside = chief == nullptr || each.module.starts_with(chief->module + ".");
            if (isInside && (largest == nullptr || each.totalBytes > largest->totalBytes)) {
                largest = &each;
            }
        }
        if (largest == nullptr) {
            break;
        }
        chief = largest;
    } while (chief->totalBytes * 4 >= peak.bytes);
    return chief;
}

} // namespace

OverviewPanel::OverviewPanel(Document& document)
    : Panel(document, tr("Overview")), answers_(new QHBoxLayout), summary_(elidedLabel(QPalette::PlaceholderText)),
      chart_(new CourseChart), tree_(new ParameterTree) {
    summary_->setAccessibleName(tr("Size of the run"));
    auto* flat = new QCheckBox(tr("Parameters only"));
    flat->setToolTip(tr("One list without the modules, so that sorting ranks them all"));
    auto* heading = new QHBoxLayout;
    heading->setContentsMargins(8, 2, 6, 2);
    heading->addWidget(summary_, 1);
    heading->addWidget(flat);
    auto* lower = new QWidget;
    auto* column = new QVBoxLayout(lower);
    column->setContentsMargins({});
    column->setSpacing(0);
    column->addLayout(heading);
    column->addWidget(tree_, 1);
    auto* body = new QSplitter(Qt::Vertical);
    body->addWidget(chart_);
    body->addWidget(lower);
    body->setSizes({5600, 4400});

    answers_->setContentsMargins(6, 6, 6, 6);
    answers_->setSpacing(6);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addLayout(answers_);
    layout->addWidget(body, 1);
    setFocusProxy(tree_);

    connect(flat, &QCheckBox::toggled, tree_, &ParameterTree::setFlat);
    connect(tree_, &ParameterTree::pathChosen, this, &OverviewPanel::showPath);
    connect(chart_, &CourseChart::placeChosen, this, &OverviewPanel::showPlace);
    connect(chart_, &CourseChart::findingChosen, &document, &Document::showFinding);
}

void OverviewPanel::reset() {
    jobs_.cancel();
    isOutdated_ = true;
    if (!isVisible() || !document().trace() || !overview_ || overview_->trace->path != trace().path) {
        showOverview(nullptr);
    }
}

void OverviewPanel::refresh() {
    if (!document().trace()) {
        return;
    }
    chart_->setIteration(trace().iterations[document().iteration()].number);
    if (!std::exchange(isOutdated_, false)) {
        return;
    }
    if (!overview_) {
        summary_->setText(tr("Summing up…"));
    }
    jobs_.start([run = document().trace(), findings = document().findings()](
                    const JobRunner::ProgressPtr&) { return std::make_shared<const Overview>(run, findings); },
                [this](std::shared_ptr<const Overview> overview) { showOverview(std::move(overview)); },
                [this](const std::exception& error) { summary_->setText(toQString(error.what())); });
}

void OverviewPanel::showOverview(std::shared_ptr<const Overview> overview) {
    overview_ = std::move(overview);
    chart_->setOverview(overview_);
    tree_->setOverview(overview_);
    while (const QLayoutItem* item = answers_->takeAt(0)) {
        item->widget()->hide();
        item->widget()->deleteLater();
        delete item;
    }
    summary_->clear();
    if (!overview_) {
        return;
    }
    const stats::Stats& stats = overview_->stats;
    summary_->setText(stats.lines.empty()
                          ? tr("No parameter got a gradient.")
                          : tr("Medians over %1, for %2 with %3")
                                .arg(toQString(counted(stats.rows.size(), "iteration")),
                                     toQString(counted(stats.whole.leaves.size(), "parameter")),
                                     toQString(counted(static_cast<std::size_t>(stats.whole.elements), "element"))));
    listAnswers();
}

void OverviewPanel::listAnswers() {
    const stats::Stats& stats = overview_->stats;
    std::vector<const stats::Line*> measured;
    for (const stats::Line& line : stats.lines) {
        if (line.isParameter && line.gradNorm) {
            measured.push_back(&line);
        }
    }
    const auto addExtreme = [&](const QString& question, const stats::Line& line) {
        const QString path = toQString(line.path);
        addAnswer(question, path, tr("norm %1").arg(numberText(line.gradNorm.value_or(0), 3)),
                  [this, path] { showPath(path); });
    };
    if (measured.size() > 1) {
        addExtreme(tr("Smallest gradient"), **std::ranges::min_element(measured, {}, &stats::Line::gradNorm));
        addExtreme(tr("Largest gradient"), **std::ranges::max_element(measured, {}, &stats::Line::gradNorm));
    }
    if (const std::optional<double>& growth = stats.whole.growth) {
        const stats::Line* grown =
            measured.empty() ? nullptr : *std::ranges::max_element(measured, {}, &stats::Line::growth);
        const QString most = grown != nullptr && grown->growth > kSteady
                                 ? tr("one is %1").arg(changeText(grown->growth.value_or(1)))
                                 : tr("none grows");
        addAnswer(tr("Gradients over the run"), changeText(*growth), most,
                  [this] { tree_->sortByColumn(ParameterTree::kTrend, Qt::DescendingOrder); });
    }
    if (const stats::PeakMemory& peak = stats.memory; peak.event) {
        const stats::ModuleMemory* chief = chiefHolder(peak);
        const std::int64_t most = std::max({peak.gradients, peak.updates, peak.outsideModules});
        QString holder = tr("results of forward");
        if (most == peak.gradients) {
            holder = tr("gradients");
        } else if (most == peak.updates) {
            holder = tr("the optimizer");
        }
        const bool isModule =
            chief != nullptr && peak.bytes - peak.gradients - peak.updates - peak.outsideModules >= most;
        addAnswer(tr("Memory at the peak"), isModule ? toQString(chief->module) : holder,
                  tr("%1 of %2")
                      .arg(toQString(bytesText(isModule ? chief->totalBytes : most)), toQString(bytesText(peak.bytes))),
                  [this] {
                      if (overview_->trace == document().trace()) {
                          document().setStep(trace().stepOf(overview_->stats.memory.event));
                      }
                      Q_EMIT memoryRequested();
                  });
    }
}

void OverviewPanel::addAnswer(const QString& question, const QString& subject, const QString& figure,
                              std::function<void()> follow) {
    auto* answer = new Answer(question, subject, figure);
    connect(answer, &QAbstractButton::clicked, this, std::move(follow));
    answers_->addWidget(answer, 1);
}

void OverviewPanel::showPath(const QString& path) {
    showPlace(path, trace().iterations[document().iteration()].number);
}

void OverviewPanel::showPlace(const QString& path, std::int64_t iteration) {
    if (!document().showModule(path.toStdString(), iteration)) {
        Q_EMIT hinted(path.isEmpty()
                          ? tr("No backward call was kept near iteration %1.").arg(countText(iteration))
                          : tr("No op that was kept near iteration %1 uses %2.").arg(countText(iteration), path));
    } else if (const std::int64_t shown = trace().iterations[document().iteration()].number; shown != iteration) {
        Q_EMIT hinted(tr("The ops of iteration %1 were not kept. This is iteration %2, the nearest that was.")
                          .arg(countText(iteration), countText(shown)));
    }
}

} // namespace retrograde
