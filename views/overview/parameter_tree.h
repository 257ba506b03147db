#pragma once

#include "views/overview/overview.h"

#include <QTreeWidget>

namespace retrograde {

/// Modules and their parameters, with medians over the run. It opens on the way to whatever stands out.
class ParameterTree : public QTreeWidget {
    Q_OBJECT

public:
    enum Column : std::uint8_t { kName, kClass, kCount, kGradient, kTrend, kUpdate, kZeros, kSaved, kMarks };

    ParameterTree();

    /// Null for nothing. What the user has opened and closed stays so, as far as the paths are the same.
    void setOverview(std::shared_ptr<const Overview> overview);
    /// Lists the parameters alone, so that sorting ranks them all.
    void setFlat(bool flat);

Q_SIGNALS:
    void pathChosen(const QString& path);

private:
    void changeEvent(QEvent* event) override;

    void fill();
    QTreeWidgetItem* itemFor(const stats::Line& line, int position) const;

    std::shared_ptr<const Overview> overview_;
    bool isFlat_ = false;
    bool isFilling_ = false;
    QHash<QString, bool> chosen_;
};

} // namespace retrograde
