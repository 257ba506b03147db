#pragma once

#include <QScrollArea>

class QVBoxLayout;

namespace retrograde {

struct Example {
    QString group;
    QString title;
    QString summary;
    /// For Session::open. `fixedPath` is that of the corrected twin, and empty if there is none.
    QString path;
    QString fixedPath;
};

const std::vector<Example>& bundledExamples();

/// What the window shows with no file: how to start, recent files and the examples.
class WelcomePage : public QScrollArea {
    Q_OBJECT

public:
    WelcomePage(QAction* open, QAction* record);

    void setRecentFiles(const QStringList& paths);

Q_SIGNALS:
    void openRequested(const QString& path);

private:
    QLayout* createIntroduction(QAction* open, QAction* record);
    QLayout* createExamples();

    QVBoxLayout* recent_;
};

} // namespace retrograde
