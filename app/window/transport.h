#pragma once

#include "views/document/document.h"

#include <QTimer>
#include <QWidget>

class QToolBar;

namespace retrograde {

/// The buttons that move through the run, beside the timeline. Its actions() are for the window's menu.
class Transport : public QWidget {
    Q_OBJECT

public:
    Transport(Document& document, QAction* runAgain);

Q_SIGNALS:
    /// Why a key did nothing.
    void hinted(const QString& text);

private:
    QAction* addMove(const QString& text, const char* icon, const QList<QKeySequence>& keys,
                     void (Document::*move)(Direction), Direction direction);
    void addStride(const QString& next, const QString& previous, Stride stride, QKeyCombination nextKey,
                   QKeyCombination previousKey);
    void setPlaying(bool playing);
    void advance();
    void runBackToWrite();
    void updateActions();

    Document& document_;
    std::vector<std::pair<QAction*, Direction>> moves_;
    QAction* play_;
    QAction* lastWrite_;
    QTimer playTimer_;
};

} // namespace retrograde
