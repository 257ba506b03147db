#include "tests/support/processes.h"

#include <QCoreApplication>
#include <QDir>
#include <QProcess>
#include <QStandardPaths>

namespace retrograde::test {

ProcessResult runProcess(const QString& program, const QStringList& arguments, const ProcessOptions& options) {
    constexpr int kHangMilliseconds = 600'000;
    QProcess process;
    process.setWorkingDirectory(options.workingFolder);
    process.setProcessEnvironment(options.environment);
    process.start(program, arguments);
    process.write(options.input);
    process.closeWriteChannel();
    const bool exited = process.waitForFinished(kHangMilliseconds) && process.exitStatus() == QProcess::NormalExit;
    ProcessResult result{exited ? process.exitCode() : -1, process.readAllStandardOutput(),
                         process.readAllStandardError()};
    if (!exited) {
        result.err += program.toUtf8() + ": " + process.errorString().toUtf8();
    }
    return result;
}

QString retrogradePath() {
    const QString built = QCoreApplication::applicationDirPath() + QStringLiteral("/../../bin/retrograde");
    return QDir::cleanPath(QDir().absoluteFilePath(qEnvironmentVariable("RETROGRADE_BINARY", built)));
}

ProcessResult runRetrograde(const QStringList& arguments, const ProcessOptions& options) {
    return runProcess(retrogradePath(), arguments, options);
}

QString testPython() {
    const QString name = qEnvironmentVariable("RETROGRADE_TEST_PYTHON");
    return name.isEmpty() ? name : QStandardPaths::findExecutable(name);
}

ProcessResult runPython(const QStringList& arguments, const ProcessOptions& options) {
    return runProcess(testPython(), arguments, options);
}

} // namespace retrograde::test
