// What surrounds a run: the welcome page, settings, keys and the names of controls.

#include "app/window/dialogs/interpreters.h"
#include "app/window/welcome_page.h"
#include "tests/app/window_fixture.h"
#include "views/document/theme.h"
#include "views/graph/graph_panel.h"

#include <QDir>
#include <QDockWidget>
#include <QTabBar>
#include <QTextBrowser>

using namespace retrograde;
using namespace retrograde::test;

class WindowFrameTest : public QObject, WindowFixture {
    Q_OBJECT

private Q_SLOTS:
    void init() { setUp(); }
    void cleanup() { tearDown(); }

    void welcomePageOpensEachExample() {
        QVERIFY(bundledExamples().size() >= 4);
        for (const Example& example : bundledExamples()) {
            QAbstractButton* card = named<QAbstractButton>(*window_, example.title);
            QVERIFY(card != nullptr && card->isVisible());
            QTest::mouseClick(card, Qt::LeftButton);
            QVERIFY(settle() && document().trace());
            QVERIFY(window_->windowTitle().startsWith(QFileInfo(example.path).fileName()));
            if (!example.fixedPath.isEmpty()) {
                QVERIFY2(kind() != "none", qPrintable(example.title));
                QVERIFY(open(example.fixedPath));
                QCOMPARE(kind(), "none");
            }
            press(Qt::Key_W, Qt::ControlModifier);
        }
    }

    void remembersDocksThemeAndFiles() {
        const QString path = write("m.py", kClean);
        QVERIFY(open(path));
        QVERIFY(trigger("Dark"));
        window_->findChild<QDockWidget*>("tensor")->close();
        QVERIFY(window_->close());
        QApplication::setPalette(Theme::light().palette());

        start();
        QVERIFY(Theme::of(window_->palette()).isDark);
        QTest::mouseClick(named<QAbstractButton>(*window_, "m.py"), Qt::LeftButton);
        QVERIFY(settle());
        QCOMPARE(window_->session().path(), path);
        QVERIFY(!window_->findChild<QDockWidget*>("tensor")->isVisible());
        QVERIFY(window_->findChild<QDockWidget*>("findings")->isVisible());
        press(Qt::Key_3, Qt::ControlModifier);
        QVERIFY(window_->findChild<QDockWidget*>("tensor")->widget()->isVisible());
    }

    void anyPanelCanBeMaximised() {
        QVERIFY(open(write("m.py", kOverwritten)));
        const Workbench& bench = window_->workbench();
        QTRY_VERIFY(2 * bench.graph().width() * bench.graph().height() > bench.width() * bench.height());
        for (const auto& [key, panel] :
             {std::pair<Qt::Key, QWidget*>(Qt::Key_G, &bench.graph()), {Qt::Key_1, &bench.source()}}) {
            press(key, Qt::ControlModifier);
            const int before = panel->width();
            press(Qt::Key_M, Qt::ControlModifier);
            QTRY_VERIFY(panel->width() > bench.width() - 20);
            press(Qt::Key_M, Qt::ControlModifier);
            QTRY_COMPARE(panel->width(), before);
        }
    }

    void findsInterpretersWithPyTorchFirst() {
        for (const QString& name :
             QStringList{"project/.venv/bin", "conda/bin", "conda/lib/python3.12/site-packages/torch", ".conda"}) {
            QDir(folder_->path()).mkpath(name);
        }
        const QStringList pythons{write("conda/bin/python", ""), write("project/.venv/bin/python", "")};
        for (const QString& python : pythons) {
            QFile::setPermissions(python, QFile::ReadOwner | QFile::ExeOwner);
        }
        write(".conda/environments.txt",
              (folder_->filePath("gone") + '\n' + folder_->filePath("conda") + '\n').toUtf8());
        const QByteArray home = qgetenv("HOME");
        qputenv("HOME", folder_->path().toUtf8());
        const QStringList found = findInterpreters(folder_->filePath("project"));
        qputenv("HOME", home);
        QCOMPARE(found.filter(folder_->path()), pythons);
    }

    void readsTheSettingsOfVersion1() {
        const Settings settings = Settings::load(QSettings("tests/app/settings/version_1.ini", QSettings::IniFormat));
        QCOMPARE(settings.theme, ThemeChoice::Dark);
        QCOMPARE(settings.recentFiles, QStringList({"/home/user/train.rgz", "/home/user/a, b/model.py"}));
        QCOMPARE(settings.command.python, "/home/user/venv/bin/python");
        QVERIFY(!settings.reloadOnChange);
    }

    void leavesNewerSettingsAlone() {
        const QByteArray newer = "[General]\nversion=2\n\n[window]\ntheme=dark\n";
        QSettings store(write("newer.ini", newer), QSettings::IniFormat);
        QCOMPARE(Settings::load(store).theme, ThemeChoice::System);
        Settings().save(store);
        store.sync();
        QCOMPARE(contentsOf(store.fileName()), newer);
    }

    void everyKeyIsListedAndMeansOneThing() {
        press(Qt::Key_F1);
        const QString listed = named<QTextBrowser>(*window_, "Keyboard Shortcuts")->toPlainText();
        QStringList seen;
        for (const QAction* action : window_->findChildren<QAction*>()) {
            for (const QKeySequence& keys : action->shortcuts()) {
                const QString text = keys.toString(QKeySequence::NativeText);
                if (action->shortcutContext() == Qt::WindowShortcut) {
                    QVERIFY2(!seen.contains(text), qPrintable(text));
                    QVERIFY2(listed.contains(text) || action->text().startsWith("Story Step"), qPrintable(text));
                    seen.append(text);
                }
            }
        }
        QVERIFY(seen.size() > 30);
    }

    void everyControlHasAName() {
        QVERIFY(open(write("m.py", kOverwritten)));
        for (const QWidget* widget : window_->findChildren<QWidget*>()) {
            const auto* button = qobject_cast<const QAbstractButton*>(widget);
            const bool isQtsOwn = widget->objectName().startsWith("qt_") || widget->inherits("QTabBar") ||
                                  qobject_cast<const QTabBar*>(widget->parent()) || widget->window() != &*window_;
            if ((widget->focusPolicy() & Qt::TabFocus) != 0 && widget->focusProxy() == nullptr && widget->isVisible() &&
                !isQtsOwn) {
                QVERIFY2(!widget->accessibleName().isEmpty() || (button != nullptr && !button->text().isEmpty()),
                         widget->metaObject()->className());
            }
        }
    }
};

QTEST_MAIN(WindowFrameTest)
#include "tst_window_frame.moc"
