#include "app/recorder/launcher.h"

#include "core/load/formats/output_file.h"
#include "core/load/input_error.h"

#include <QDir>
#include <QDirIterator>
#include <QFile>
#include <QFileInfo>
#include <QResource>
#include <QStandardPaths>

#include <sys/stat.h>

namespace retrograde::recorder {
namespace {

using namespace Qt::StringLiterals;

// Kept to what any Python can parse, so that an old one gets a message and not a SyntaxError.
constexpr char kEntryScript[] = R"(import sys
if sys.version_info < (3, 9):
    sys.stderr.write("retrograde: %s is older than Python 3.9, which recording needs.\n" % sys.executable)
    sys.exit(2)
import os
sys.path.insert(0, os.path.dirname(os.path.dirname(__file__)))
from retrograde.cli import main
del sys.path[0]
main()
)";

std::string encoded(const QString& path) {
    return QFile::encodeName(path).toStdString();
}

/// The same rule as the Python package has, which leaves a name that already has the rank alone.
QString pathForRank(const QString& output) {
    const QFileInfo file(output);
    bool isRank = false;
    const uint rank = qEnvironmentVariable("RANK").toUInt(&isRank);
    const QString tag = u".rank%1"_s.arg(rank);
    const QString suffix = file.suffix().isEmpty() ? QString() : u'.' + file.suffix();
    const QString stem = file.fileName().chopped(suffix.size());
    if (!isRank || qEnvironmentVariable("WORLD_SIZE", u"1"_s) == u"1" || stem.endsWith(tag)) {
        return file.absoluteFilePath();
    }
    return file.absoluteDir().filePath(stem + tag + suffix);
}

/// Changes whenever the file is replaced. Empty if there is none.
QByteArray identityOf(const QString& path) {
    struct stat status = {};
    if (::stat(QFile::encodeName(path).constData(), &status) != 0) {
        return {};
    }
    return QByteArray::number(qulonglong{status.st_ino}) + ' ' + QByteArray::number(qlonglong{status.st_mtim.tv_nsec});
}

void writeFile(const QString& path, const QByteArray& bytes) {
    QFile file(path);
    if (!QDir().mkpath(QFileInfo(path).path()) || !file.open(QIODevice::WriteOnly) ||
        file.write(bytes) != bytes.size() || !file.flush()) {
        throw InputError(path.toStdString(), "cannot unpack the recorder: " + file.errorString().toStdString());
    }
}

} // namespace

QString defaultPython() {
    const QString python = QStandardPaths::findExecutable(u"python"_s);
    return python.isEmpty() ? QStandardPaths::findExecutable(u"python3"_s) : python;
}

QString findInterpreter(const QString& python) {
    if (python.isEmpty()) {
        QString found = defaultPython();
        if (found.isEmpty()) {
            throw InputError("python", "there is no Python on PATH; name the one that runs your script with --python");
        }
        return found;
    }
    // Links are left as they are: a virtual environment is found by the path that Python was started with.
    const QFileInfo file(python.contains(u'/') ? python : QStandardPaths::findExecutable(python));
    if (!file.exists()) {
        throw InputError(python.toStdString(), "there is no such Python interpreter");
    }
    if (!file.isFile() || !file.isExecutable()) {
        throw InputError(python.toStdString(), "this is not a Python interpreter: it cannot be run");
    }
    return file.absoluteFilePath();
}

Launch::Launch(const Request& request)
    : folder_(QDir::temp().filePath(u"retrograde-XXXXXX"_s)), program_(findInterpreter(request.python)),
      output_(pathForRank(request.output)), outputBefore_(identityOf(output_)) {
    // The recorder does the writing. Under torchrun the name that was given is not the one that is written.
    const bool isAsGiven = output_ == QFileInfo(request.output).absoluteFilePath();
    const OutputFile checked(encoded(isAsGiven ? request.output : output_), FileType::Recording,
                             {request.isModule ? std::string() : encoded(request.script)});
    unpackRecorder(folder_);
    writeFile(folder_.filePath(u"entry/record.py"_s), kEntryScript);
    arguments_ = {folder_.filePath(u"entry/record.py"_s), u"record"_s, u"--quiet"_s, u"--output="_s + output_};
    if (request.valueBytes) {
        arguments_ << u"--values=%1B"_s.arg(*request.valueBytes);
    }
    if (request.eager) {
        arguments_ << u"--eager"_s;
    }
    if (request.isModule) {
        arguments_ << u"--module"_s;
    }
    if (!request.iterations.isEmpty()) {
        arguments_ << u"--iterations="_s + request.iterations;
    }
    for (const QString& package : request.ownPackages) {
        arguments_ << u"--own="_s + package;
    }
    arguments_ << u"--"_s << request.script << request.arguments;
}

bool Launch::wroteRecording() const {
    const QByteArray now = identityOf(output_);
    return !now.isEmpty() && now != outputBefore_;
}

void unpackRecorder(const QTemporaryDir& folder) {
    if (!folder.isValid()) {
        throw InputError(QDir::tempPath().toStdString(),
                         "cannot unpack the recorder: " + folder.errorString().toStdString());
    }
    const QDir carried(u":/recorder"_s);
    for (QDirIterator entries(carried.path(), QDir::Files, QDirIterator::Subdirectories); entries.hasNext();) {
        const QString path = entries.next();
        writeFile(folder.filePath(carried.relativeFilePath(path)), QResource(path).uncompressedData());
    }
}

} // namespace retrograde::recorder
