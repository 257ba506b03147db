#include "app/window/application.h"

#include "app/window/main_window.h"

#include <QApplication>
#include <QFile>
#include <QSettings>

#include <clocale>

namespace retrograde {

bool hasDisplay() {
    return !qEnvironmentVariableIsEmpty("DISPLAY") || !qEnvironmentVariableIsEmpty("WAYLAND_DISPLAY") ||
           !qEnvironmentVariableIsEmpty("QT_QPA_PLATFORM");
}

int runWindow(char* programName, const std::string& path, const RunOptions& options, const char* version) {
    int argumentCount = 1;
    const QApplication application(argumentCount, &programName);
    // Qt adopts the user's locale, and a decimal comma must not reach the engine's parsers.
    std::setlocale(LC_NUMERIC, "C");
    QApplication::setApplicationName(QStringLiteral("retrograde"));
    QApplication::setApplicationDisplayName(QStringLiteral("Retrograde"));
    QApplication::setApplicationVersion(QLatin1String(version));
    QApplication::setDesktopFileName(QStringLiteral("local.retrograde.Retrograde"));
    QApplication::setWindowIcon(QIcon(QStringLiteral(":/icons/retrograde.svg")));

    QSettings store(QSettings::IniFormat, QSettings::UserScope, QStringLiteral("retrograde"), QStringLiteral("window"));
    MainWindow window(store, options);
    window.show();
    if (!path.empty()) {
        window.open(QFile::decodeName(path.c_str()));
    }
    return QApplication::exec();
}

} // namespace retrograde
