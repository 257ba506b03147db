#pragma once

#include "views/graph/scene.h"

#include <QWidget>

namespace retrograde::graph {

/// A strip that explains the marks of a scene. What does not fit is left to its tool tip.
class Legend : public QWidget {
    Q_OBJECT

public:
    explicit Legend(QWidget* parent = nullptr);

    /// Lists the kinds of edge that the scene has, and the states of nodes.
    void explain(const Scene& scene);
    /// Shows a colour scale ahead of the rest, or `low` alone if `high` is empty. Two empty strings remove it.
    void setScale(const QString& low, const QString& high);

    QSize sizeHint() const override;

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    std::vector<EdgeKind> kinds_;
    QString low_;
    QString high_;
};

} // namespace retrograde::graph
