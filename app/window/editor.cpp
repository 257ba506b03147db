#include "app/window/editor.h"

#include <QProcess>
#include <QStandardPaths>

namespace retrograde {

QString suggestEditor() {
    for (const char* known :
         {"code --goto {file}:{line}", "cursor --goto {file}:{line}", "pycharm --line {line} {file}",
          "zed {file}:{line}", "subl {file}:{line}", "kate --line {line} {file}", "gedit +{line} {file}"}) {
        QString command = QLatin1String(known);
        if (!QStandardPaths::findExecutable(command.section(u' ', 0, 0)).isEmpty()) {
            return command;
        }
    }
    return {};
}

bool startEditor(const QString& command, const QString& path, int line) {
    QStringList words = QProcess::splitCommand(command);
    if (words.isEmpty()) {
        return false;
    }
    const QString program = words.takeFirst();
    if (!command.contains(u"{file}")) {
        words << QStringLiteral("{file}");
    }
    words.replaceInStrings(QStringLiteral("{line}"), QString::number(line))
        .replaceInStrings(QStringLiteral("{file}"), path);
    return QProcess::startDetached(program, words);
}

} // namespace retrograde
