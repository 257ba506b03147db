#pragma once

#include "views/graph/scene.h"

#include <QWidget>

namespace retrograde::graph {

/// A strip that explains the marks of a scene. What does not fit is left to its tool tip.
class Legend : public QWidget {
    Q_OBJECT

public:
    explicit Legend(QWidget* parent = nullptr);

    /// Lists the states of nodes, and the kinds of edge and of op that the scene has.
    void explain(const Scene& scene);
    /// Shows a colour scale ahead of the rest, or `low` alone if `high` is empty. Two empty strings remove it.
    void setScale(const QString& low, const QString& high, bool isTwoSided = false);

    QSize sizeHint() const override;

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    std::vector<EdgeKind> kinds_;
    std::vector<OpFamily> families_;
    bool isTwoSided_ = false;
    QString low_;
    QString high_;
};

} // namespace retrograde::graph
