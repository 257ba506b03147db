#pragma once

#include "views/document/job_runner.h"
#include "views/panels/common/panel.h"

class QHBoxLayout;
class QLabel;

namespace retrograde {

class CourseChart;
class ParameterTree;
struct Overview;

/// The whole run on one page: what stands out, the loss and the gradients over time, and every module's figures.
/// A click on any of them goes there in the graph.
class OverviewPanel : public Panel {
    Q_OBJECT

public:
    explicit OverviewPanel(Document& document);

    bool isBusy() const { return jobs_.isBusy(); }
    CourseChart& chart() const { return *chart_; }
    ParameterTree& tree() const { return *tree_; }

Q_SIGNALS:
    /// The document is at the peak.
    void memoryRequested();
    /// Why a click did not lead exactly where it pointed.
    void hinted(const QString& text);

private:
    void reset() override;
    void refresh() override;

    void showOverview(std::shared_ptr<const Overview> overview);
    void listAnswers();
    void addAnswer(const QString& question, const QString& subject, const QString& figure,
                   std::function<void()> follow);
    void showPlace(const QString& path, std::int64_t iteration);
    void showPath(const QString& path);

    QHBoxLayout* answers_;
    QLabel* summary_;
    CourseChart* chart_;
    ParameterTree* tree_;
    /// Of the run before, while a recording that has grown is being summed up.
    std::shared_ptr<const Overview> overview_;
    bool isOutdated_ = true;
    JobRunner jobs_;
};

} // namespace retrograde
