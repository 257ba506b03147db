#pragma once

#include "views/document/document.h"
#include "views/document/job_runner.h"
#include "views/graph/heat.h"

#include <QTimer>
#include <QWidget>

class QComboBox;
class QLabel;
class QLineEdit;
class QToolBar;

namespace retrograde {

namespace graph {
class Canvas;
class Legend;
class SharedLayouter;
} // namespace graph

/// One iteration of the document's run as a graph. Pictures are made and laid out on a worker thread; a step only
/// repaints. Its actions() are for the window's menu.
class GraphPanel : public QWidget {
    Q_OBJECT

public:
    explicit GraphPanel(Document& document, QWidget* parent = nullptr);

    void setMode(graph::Mode mode);
    void setColouring(graph::Colouring colouring);
    void setAllOpen(bool open);
    void setShowsViews(bool shows);

    graph::Canvas& canvas() const { return *canvas_; }
    /// Null until the first picture of a run is ready.
    const graph::Picture* picture() const { return picture_.get(); }
    /// The node of the highlighted box or edge, if it has one.
    NodeId highlightedNode() const;
    bool isBusy() const { return pictureJobs_.isBusy() || heatJobs_.isBusy(); }

Q_SIGNALS:
    void pictureChanged();

protected:
    void showEvent(QShowEvent* event) override;

private:
    /// Where the view goes when the next picture arrives.
    struct Aim {
        enum class Kind : std::uint8_t { Present, Hold, Reveal, Approach };

        Kind kind = Kind::Present;
        /// For Hold: this place, or the top of this scope, stays at this position of the viewport.
        graph::Place place;
        int scope = -1;
        QPointF position;
    };

    void createActions();
    QToolBar* createToolBar();
    void connectSignals();

    void restart();
    void rebuild(const Aim& aim, bool quickly = true);
    void showPicture(std::shared_ptr<const graph::Picture> picture, const Aim& aim);
    void takeAim(const Aim& aim);
    Aim holdView() const;
    void measureHeat();
    void showStatus();

    graph::Look lookOf(int box) const;
    graph::Place selectedPlace() const;
    void followSelection();
    void followStep();
    void followPlace();
    bool opensFor(graph::Place place) const;
    bool isPicked() const;
    int selectedBox() const;
    void markSelection();
    void showIteration(IterationId iteration);
    void listIterations();
    void approachSelection();
    void showFinding();
    void pick(int box);
    void select(graph::Place place);
    void activate(int box);
    void setOpen(int scope, bool open, const QRectF& from);
    bool openPathTo(graph::Place place);
    void collapseAround(int box);
    void showOnlyAncestors(bool only);
    void findNext(int direction);
    void showMenu(int box, QPoint position);

    Document& document_;
    graph::Canvas* canvas_;
    graph::Legend* legend_;
    QComboBox* iterationBox_ = nullptr;
    QAction* iterationAction_ = nullptr;
    QComboBox* modeBox_ = nullptr;
    QComboBox* colourBox_ = nullptr;
    QLineEdit* searchBox_ = nullptr;
    QLabel* status_ = nullptr;
    QAction* ancestorsAction_ = nullptr;
    QAction* fitAction_ = nullptr;

    JobRunner pictureJobs_;
    JobRunner heatJobs_;
    QTimer slowJob_;
    std::shared_ptr<graph::SharedLayouter> layouter_;

    graph::Folding folding_;
    graph::Colouring colouring_ = graph::Colouring::State;
    /// The unit whose ancestors alone are shown, or -1.
    int ancestorsOf_ = -1;
    /// The one that is on show, or on its way.
    IterationId iteration_;
    /// The finding that the outline tells.
    int findingIndex_ = -1;
    bool isStale_ = false;
    /// It keeps its trace alive.
    std::shared_ptr<const graph::Outline> outline_;
    std::shared_ptr<const graph::Picture> picture_;
    graph::Heat heat_;
    /// The document selects a node and a tensor together, so this remembers which of the two the user meant.
    graph::Place picked_;
    Selection pickedSelection_;
    std::vector<graph::Place> matches_;
    int match_ = -1;
};

} // namespace retrograde
