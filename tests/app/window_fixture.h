#pragma once

#include "app/window/main_window.h"
#include "app/window/notices.h"
#include "app/window/workbench.h"
#include "views/panels/source/source_panel.h"

#include <QAbstractButton>
#include <QApplication>
#include <QDialog>
#include <QSettings>
#include <QTemporaryDir>
#include <QTest>

namespace retrograde::test {

using Topic = Notices::Topic;

/// Long enough for PyTorch to start on a busy machine.
inline constexpr int kPatience = 120'000;

inline constexpr char kOverwritten[] = R"(import torch
x = torch.ones(3, requires_grad=True)
y = x.exp()
y.add_(1)
print("sum", y.sum().item() > 0)
y.cos().sum().backward()
)";

inline constexpr char kClean[] = R"(import torch
x = torch.ones(3, requires_grad=True)
x.sin().sum().backward()
)";

QByteArray contentsOf(const QString& path);

template <class Widget>
Widget* named(const QWidget& parent, const QString& name) {
    const auto children = parent.findChildren<Widget*>();
    const auto found =
        std::find_if(children.begin(), children.end(), [&](Widget* w) { return w->accessibleName() == name; });
    return found == children.end() ? nullptr : *found;
}

/// False if there is no such button to click.
bool click(const QWidget& parent, const QString& text);

/// A main window with a folder and settings of its own, and the means to drive it as a user does.
class WindowFixture {
protected:
    void setUp();
    void tearDown();
    /// A new window, on the same settings.
    void start(const RunOptions& options = {});

    Document& document() { return window_->session().document(); }
    CodeEditor& editor() { return *window_->workbench().source().editor(); }
    QString notice(Topic topic) { return window_->notices().text(topic); }
    static QDialog* dialog() { return qobject_cast<QDialog*>(QApplication::activeModalWidget()); }
    /// Of the current finding, or "none".
    QString kind();
    /// The node that the graph highlights, once it has caught up.
    QString highlighted();

    /// Gives the file's path.
    QString write(const QString& name, const QByteArray& text);
    /// Waits for the run, its fixes and its graph.
    bool settle();
    bool open(const QString& path);
    void press(int key, Qt::KeyboardModifiers modifiers = {});
    /// False if there is no such action, or it is disabled.
    bool trigger(const QString& text);
    void typeAtEnd(const QString& text);

    std::optional<QTemporaryDir> folder_;
    std::optional<QSettings> store_;
    std::optional<MainWindow> window_;
};

} // namespace retrograde::test
