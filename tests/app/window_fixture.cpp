#include "tests/app/window_fixture.h"

#include "views/graph/graph_panel.h"
#include "views/overview/memory_panel.h"
#include "views/overview/overview_panel.h"
#include "views/panels/common/text.h"

#include <QAbstractItemModelTester>
#include <QSaveFile>
#include <QTableView>

namespace retrograde::test {

QByteArray contentsOf(const QString& path) {
    QFile file(path);
    return file.open(QIODevice::ReadOnly) ? file.readAll() : QByteArray();
}

bool click(const QWidget& parent, const QString& text) {
    // What has just been added to a layout is shown by a queued call.
    QCoreApplication::processEvents();
    for (QAbstractButton* button : parent.findChildren<QAbstractButton*>()) {
        if (button->isVisible() && button->isEnabled() && button->text().remove('&') == text) {
            QTest::mouseClick(button, Qt::LeftButton);
            return true;
        }
    }
    return false;
}

QString WindowFixture::kind() {
    return document().finding() != nullptr ? toQString(kindId(document().finding()->kind)) : "none";
}

void WindowFixture::start(const RunOptions& options) {
    window_.reset();
    store_.emplace(folder_->filePath("settings.ini"), QSettings::IniFormat);
    window_.emplace(*store_, options);
    for (const QTableView* table : window_->findChildren<QTableView*>()) {
        new QAbstractItemModelTester(table->model(), QAbstractItemModelTester::FailureReportingMode::QtTest,
                                     table->model());
    }
    window_->showNormal();
    window_->resize(1366, 768);
    QVERIFY(QTest::qWaitForWindowActive(&*window_));
}

QString WindowFixture::write(const QString& name, const QByteArray& text) {
    QSaveFile file(folder_->filePath(name));
    return file.open(QIODevice::WriteOnly) && file.write(text) >= 0 && file.commit() ? file.fileName() : QString();
}

bool WindowFixture::settle() {
    return QTest::qWaitFor(
        [&] {
            return !window_->session().runner().isBusy() && !window_->session().isTryingFixes() &&
                   !window_->workbench().graph().isBusy() && !window_->workbench().overview().isBusy() &&
                   !window_->workbench().memory().isBusy();
        },
        kPatience);
}

bool WindowFixture::open(const QString& path) {
    window_->open(path);
    return settle();
}

void WindowFixture::press(int key, Qt::KeyboardModifiers modifiers) {
    window_->activateWindow();
    QVERIFY(QTest::qWaitForWindowActive(&*window_));
    QTest::keyClick(window_->focusWidget(), static_cast<Qt::Key>(key), modifiers);
}

bool WindowFixture::trigger(const QString& text) {
    for (QAction* action : window_->findChildren<QAction*>()) {
        if (action->iconText() == text && action->isEnabled()) {
            action->trigger();
            return true;
        }
    }
    return false;
}

QString WindowFixture::highlighted() {
    if (!window_->workbench().graph().isVisible()) {
        press(Qt::Key_G, Qt::ControlModifier);
    }
    settle();
    const NodeId node = window_->workbench().graph().highlightedNode();
    return node ? QString::fromStdString(document().trace()->nodes[node].name.str()) : "none";
}

void WindowFixture::typeAtEnd(const QString& text) {
    press(Qt::Key_1, Qt::ControlModifier);
    press(Qt::Key_End, Qt::ControlModifier);
    QTest::keyClicks(&editor(), text);
}

void WindowFixture::setUp() {
    folder_.emplace();
    qputenv("XDG_DATA_HOME", folder_->filePath("data").toUtf8());
    qputenv("XDG_CONFIG_HOME", folder_->filePath("config").toUtf8());
    start();
}

void WindowFixture::tearDown() {
    window_.reset();
    store_.reset();
}

} // namespace retrograde::test
