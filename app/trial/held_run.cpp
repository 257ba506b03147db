#include "app/trial/held_run.h"

#include "app/recorder/launcher.h"
#include "core/analysis/fixes/saved_text.h"
#include "core/load/formats/files.h"
#include "core/load/input_error.h"

#include <QDir>
#include <QRandomGenerator>
#include <nlohmann/json.hpp>

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace retrograde::trial {
namespace {

using namespace Qt::StringLiterals;

constexpr int kPollMilliseconds = 100;
constexpr int kStopMilliseconds = 30'000;
/// A quick program goes on for this long after its iterations, and so most often to its end.
constexpr double kExtraSeconds = 3;

QString decoded(const std::string& text) {
    return QFile::decodeName(text.c_str());
}

std::string encoded(const QString& text) {
    return QFile::encodeName(text).toStdString();
}

QString startWord(Job::Start start) {
    switch (start) {
    case Job::Start::Module:
        return u"module"_s;
    case Job::Start::Launcher:
        return u"launcher"_s;
    case Job::Start::Script:
        break;
    }
    return u"script"_s;
}

} // namespace

bool canFenceWrites() {
    constexpr long kLandlockCreateRuleset = 444;
    constexpr unsigned kAskVersion = 1;
    return syscall(kLandlockCreateRuleset, nullptr, 0, kAskVersion) >= 2;
}

Workshop::Workshop(Job job)
    : job_(std::move(job)), python_(recorder::findInterpreter(decoded(job_.python))),
      folder_(QDir::temp().absoluteFilePath(u"retrograde-XXXXXX"_s)),
      seed_(QRandomGenerator::global()->bounded(1U << 30)) {
    recorder::unpackRecorder(folder_);
    QDir(folder_.path()).mkdir(u"tmp"_s);
}

HeldRun::HeldRun(const Workshop& workshop, const fixes::Changes& changes, std::optional<std::int64_t> iterations)
    : folder_(workshop.folder_.filePath(u"run-XXXXXX"_s)) {
    if (!folder_.isValid() || !QDir(folder_.path()).mkdir(u"recordings"_s)) {
        throw InputError(encoded(workshop.folder_.path()), "cannot make a folder for the trial");
    }
    writeSettings(workshop, changes, iterations);

    const QString startup = workshop.folder_.filePath(u"retrograde/trial/startup"_s);
    QProcessEnvironment environment = QProcessEnvironment::systemEnvironment();
    const QString path = environment.value(u"PYTHONPATH"_s);
    environment.insert(u"PYTHONPATH"_s, path.isEmpty() ? startup : startup + u':' + path);
    environment.insert(u"PYTHONDONTWRITEBYTECODE"_s, u"1"_s);
    environment.insert(u"RETROGRADE_TRIAL"_s, folder_.path());
    environment.insert(u"TMPDIR"_s, workshop.folder_.filePath(u"tmp"_s));

    QStringList arguments{startup + u"/enter_trial.py"_s, u"first"_s, startWord(workshop.job_.start)};
    for (const std::string& word : workshop.job_.command) {
        arguments << decoded(word);
    }
    process_.setProcessEnvironment(environment);
    process_.setWorkingDirectory(decoded(workshop.job_.workingFolder));
    process_.setStandardInputFile(QProcess::nullDevice());
    process_.setProcessChannelMode(QProcess::MergedChannels);
    process_.setStandardOutputFile(folder_.filePath(u"output"_s));
    process_.setChildProcessModifier([] {
        setsid();
        prctl(PR_SET_PDEATHSIG, SIGTERM);
    });
    process_.start(workshop.python_, arguments);
    if (!process_.waitForStarted()) {
        throw InputError(encoded(workshop.python_), "cannot be run: " + process_.errorString().toStdString());
    }
    group_ = process_.processId();
}

void HeldRun::writeSettings(const Workshop& workshop, const fixes::Changes& changes,
                            std::optional<std::int64_t> iterations) {
    nlohmann::json patched = nlohmann::json::array();
    for (const FileChange& change : changes) {
        const std::string copy = encoded(folder_.filePath(u"patched-%1"_s.arg(patched.size())));
        writeFileAtomically(copy, fixes::encodedSource(change.after).value_or(change.after));
        patched.push_back(nlohmann::json::array({change.path, copy}));
    }
    const Job& job = workshop.job_;
    const auto orNull = [](std::optional<std::int64_t> number) {
        return number ? nlohmann::json(*number) : nlohmann::json();
    };
    const nlohmann::json settings{{"scratch", encoded(workshop.folder_.path())},
                                  {"patched", patched},
                                  {"iterations", orNull(iterations)},
                                  {"extra_seconds", kExtraSeconds},
                                  {"seed", workshop.seed_},
                                  {"values", orNull(job.valueBytes)},
                                  {"eager", job.eager},
                                  {"own", job.ownPackages}};
    writeFileAtomically(encoded(folder_.filePath(u"settings.json"_s)),
                        settings.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

HeldRun::~HeldRun() {
    constexpr int kGraceMilliseconds = 2000;
    // A launcher keeps its workers in groups of their own, and needs a moment to end them.
    if (process_.state() != QProcess::NotRunning) {
        signalAll(SIGTERM);
        process_.waitForFinished(kGraceMilliseconds);
    }
    signalAll(SIGKILL);
    process_.waitForFinished();
}

void HeldRun::signalAll(int number) const {
    if (group_ > 0) {
        kill(-static_cast<pid_t>(group_), number);
    }
}

bool HeldRun::hasEnded() {
    return process_.state() == QProcess::NotRunning || process_.waitForFinished(kPollMilliseconds);
}

void HeldRun::stop() {
    signalAll(SIGTERM);
    if (!process_.waitForFinished(kStopMilliseconds)) {
        signalAll(SIGKILL);
        process_.waitForFinished();
    }
}

bool HeldRun::hasFailed() const {
    return process_.exitStatus() != QProcess::NormalExit || process_.exitCode() != 0;
}

double HeldRun::seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

std::int64_t HeldRun::iterations() const {
    QFile file(folder_.filePath(u"progress"_s));
    return file.open(QIODevice::ReadOnly) ? file.readAll().toLongLong() : 0;
}

std::vector<std::string> HeldRun::recordings() const {
    QFileInfoList files = QDir(folder_.filePath(u"recordings"_s)).entryInfoList({u"*.rgz"_s}, QDir::Files);
    // Each has the number of its process in its name.
    std::ranges::sort(files, {},
                      [](const QFileInfo& file) { return file.fileName().section(u'.', 1, 1).toLongLong(); });
    std::vector<std::string> paths;
    for (const QFileInfo& file : files) {
        paths.push_back(encoded(file.filePath()));
    }
    return paths;
}

std::string HeldRun::lastOutput() const {
    constexpr qint64 kMostBytes = 4000;
    constexpr qsizetype kMostLines = 12;
    QFile file(folder_.filePath(u"output"_s));
    if (!file.open(QIODevice::ReadOnly) || !file.seek(std::max<qint64>(file.size() - kMostBytes, 0))) {
        return {};
    }
    const QByteArrayList lines = file.readAll().trimmed().split('\n');
    return lines.last(std::min(lines.size(), kMostLines)).join('\n').toStdString();
}

} // namespace retrograde::trial
