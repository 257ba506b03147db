#pragma once

#include "core/trace/trace.h"

#include <QRegularExpression>

namespace retrograde::report {

/// Gives the paths of a run as a report may show them: relative to the project, and never with the home folder.
/// The project is the nearest folder above the script that is a Git repository or the working folder; else the
/// recording's folder, if the script is under it; else the script's own.
class ProjectPaths {
public:
    explicit ProjectPaths(const Trace& trace);

    /// "models/net.py", "../shared/util.py", "site-packages/timm/layers.py" or "~/scratch/data.py".
    QString shown(const QString& path) const;
    /// For a sentence: the paths in it lose the project's folder, and the home folder.
    QString shownIn(QString text) const;
    /// For code, in which a path must keep its meaning: the home folder becomes "~".
    QString withoutHome(QString text) const;

private:
    bool isAboveProjects(const QString& folder) const;
    QString findRoot(const Trace& trace) const;

    /// That of this process, and those in which the run's files lie: it may have been recorded by someone else.
    QStringList homes_;
    QRegularExpression homePattern_;
    /// The file that was run.
    QString input_;
    QString root_;
    QRegularExpression rootPattern_;
};

} // namespace retrograde::report
