#include "app/window/session.h"

#include "core/analysis/diagnosis/diagnose.h"
#include "core/analysis/fixes/changes.h"
#include "core/analysis/fixes/fixes.h"
#include "core/load/formats/file_types.h"
#include "core/load/formats/files.h"
#include "core/load/load.h"
#include "core/load/recording/recording.h"
#include "core/trace/gap_kind.h"
#include "views/panels/common/text.h"

#include <QCryptographicHash>
#include <QDir>
#include <QSaveFile>
#include <QStandardPaths>
#include <QTextDocument>

#include <mutex>

namespace retrograde {
namespace {

/// One rank's file brings those of the others that lie beside it.
TracePtr runWithJob(const std::string& path, RunOptions options) {
    if (options.otherFiles.empty()) {
        options.otherFiles = otherFilesOfJob(path, options);
    }
    return runFile(path, options);
}

using namespace std::chrono_literals;

bool hasSuffix(const QString& path, QStringView suffix) {
    return path.endsWith(suffix, Qt::CaseInsensitive);
}

QByteArray readBytes(const QString& path, std::int64_t atMost = INT64_MAX) {
    if (QFile example(path); path.startsWith(u':') && example.open(QIODevice::ReadOnly)) {
        return example.readAll();
    }
    return QByteArray::fromStdString(readFile(path.toStdString(), atMost));
}

Run examined(TracePtr trace, const RunOptions& options, bool gradcheck) {
    std::vector<Finding> findings = diagnose(*trace, {.engine = options, .gradcheck = gradcheck});
    return Run(std::move(trace), std::move(findings));
}

InputError inputErrorOf(const QString& path, const std::exception& error) {
    if (const auto* unusable = dynamic_cast<const InputError*>(&error)) {
        return *unusable;
    }
    if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
        return {path.toStdString(), "the run does not fit in memory", InputError::Remedy::ShapesOnly};
    }
    return {path.toStdString(), error.what()};
}

} // namespace

bool isExportedModel(const QString& path) {
    return hasSuffix(path, u".pt2") || hasSuffix(path, u".onnx");
}

/// Carries what a model prints from its thread to this one. A model that prints without end loses its oldest output.
class Session::PrintBuffer {
public:
    void append(std::string_view text) {
        constexpr std::size_t kKept = 1 << 17;
        const std::lock_guard lock(mutex_);
        text_ += text;
        if (text_.size() > 2 * kKept) {
            text_.erase(0, text_.size() - kKept);
        }
    }

    std::string take() {
        const std::lock_guard lock(mutex_);
        return std::exchange(text_, {});
    }

private:
    std::mutex mutex_;
    std::string text_;
};

Session::Session(RunOptions options, QObject* parent) : QObject(parent), options_(std::move(options)) {
    printTimer_.setInterval(100ms);
    connect(&printTimer_, &QTimer::timeout, this, &Session::flushPrinted);
    // The partition view, too, can put another run in the document.
    connect(&document_, &Document::runChanged, &fixer_, &JobRunner::cancel);
    connect(&fixer_, &JobRunner::busyChanged, this, &Session::tryingFixesChanged);

    // An editor saves in several steps, often by renaming; wait until it is done.
    diskTimer_.setSingleShot(true);
    diskTimer_.setInterval(200ms);
    connect(&watcher_, &QFileSystemWatcher::fileChanged, this, [this] {
        if (!diskTimer_.isActive() || !isGrowing()) {
            diskTimer_.start();
        }
    });
    connect(&watcher_, &QFileSystemWatcher::directoryChanged, this, [this] {
        if (watcher_.files().isEmpty() && !diskTimer_.isActive()) {
            diskTimer_.start();
        }
    });
    connect(&diskTimer_, &QTimer::timeout, this, &Session::checkDisk);

    draftTimer_.setSingleShot(true);
    draftTimer_.setInterval(500ms);
    connect(model_.textDocument(), &QTextDocument::contentsChanged, &draftTimer_, qOverload<>(&QTimer::start));
    connect(&draftTimer_, &QTimer::timeout, this, &Session::writeDraft);
}

QString Session::fileName() const {
    return QFileInfo(path_).fileName();
}

std::optional<QByteArray> Session::modelTextOf(const QString& path) const {
    // A script past the size limit is left to the loader, which says which flag raises it.
    const bool isScript = typeBySignature(readBytes(path, kSignatureBytes).toStdString()) != FileType::Recording &&
                          hasSuffix(path, u".py");
    return isScript && QFileInfo(path).size() <= options_.limits.fileBytes ? std::optional(readBytes(path))
                                                                           : std::nullopt;
}

/// Inputs and sizes are choices for one model.
RunOptions Session::optionsForAnotherFile() const {
    RunOptions options = options_;
    if (isOpen()) {
        options.inputsPath.clear();
        options.dynamicSizes.clear();
        options.loss.clear();
        options.otherFiles.clear();
        options.rank.reset();
    }
    return options;
}

void Session::open(const QString& path) {
    const QString absolute = QFileInfo(path).absoluteFilePath();
    if (modelTextOf(absolute) || !(document_.trace() || model_.isOpen())) {
        switchTo(absolute);
        return;
    }
    runner_.start(
        [file = absolute.toStdString(), options = optionsForAnotherFile(),
         gradcheck = gradcheck_](const JobRunner::ProgressPtr& progress) {
            RunOptions watched = options;
            watched.progress = progress;
            return examined(runWithJob(file, watched), watched, gradcheck);
        },
        [this, absolute](Run run) {
            adopt(absolute);
            Q_EMIT fileChanged();
            finish(std::move(run), options_, {});
        },
        [this, absolute](const std::exception& error) { Q_EMIT openFailed(absolute, inputErrorOf(absolute, error)); });
}

void Session::switchTo(const QString& path) {
    const std::optional<QByteArray> text = modelTextOf(path);
    adopt(path);
    if (text) {
        model_.load(isExample() ? fileName() : path_, *text);
    }
    Q_EMIT fileChanged();
    restoreDraft();
    run();
}

void Session::adopt(const QString& path) {
    options_ = optionsForAnotherFile();
    close();
    path_ = path;
    watch();
}

void Session::close() {
    cancel();
    discardDraft();
    path_.clear();
    hasGrown_ = false;
    fixes_.clear();
    document_.clearBreakpoints();
    document_.setRun({});
    model_.close();
    watch();
    Q_EMIT fileChanged();
}

void Session::run() {
    start(options_);
}

void Session::runWithFirst(NodeId node) {
    RunOptions options = options_;
    options.runFirst = node;
    start(std::move(options));
}

void Session::cancel() {
    runner_.cancel();
    fixer_.cancel();
    flushPrinted();
}

void Session::start(RunOptions options) {
    if (!isOpen()) {
        return;
    }
    fixer_.cancel();
    hasGrown_ = false;
    printBuffer_ = std::make_shared<PrintBuffer>();
    Q_EMIT runStarted();

    const QByteArray text = model_.bytes();
    const auto work =
        [options, text, isModel = model_.isOpen(), gradcheck = gradcheck_, buffer = printBuffer_,
         path = (model_.isOpen() ? model_.path() : path_).toStdString()](const JobRunner::ProgressPtr& progress) {
            RunOptions watched = options;
            watched.progress = progress;
            watched.print = [buffer](std::string_view printed) { buffer->append(printed); };
            return examined(isModel ? runSource(path, text.toStdString(), watched) : runWithJob(path, watched), watched,
                            gradcheck);
        };
    runner_.start(
        work, [this, options = std::move(options), text](Run run) { finish(std::move(run), options, text); },
        [this, text](const std::exception& error) { fail(error, text); });
    printTimer_.start();
}

void Session::finish(Run run, const RunOptions& options, const QByteArray& text) {
    flushPrinted();
    // A breakpoint stays with its line of code when lines are added above it.
    const std::vector<Breakpoint> breakpoints = document_.timeline().breakpoints();
    std::vector<Breakpoint> moved;
    for (const Breakpoint& breakpoint : breakpoints) {
        if (breakpoint.kind == Breakpoint::Kind::Line && model_.isOpen()) {
            document_.toggleBreakpoint(breakpoint);
            moved.push_back(Breakpoint::onLine(run.trace->path, model_.lineNow(breakpoint.line)));
        }
    }
    model_.markRun(text);
    document_.setRun(std::move(run));
    for (const Breakpoint& breakpoint : moved) {
        if (breakpoint.line > 0 && !document_.hasBreakpoint(breakpoint)) {
            document_.toggleBreakpoint(breakpoint);
        }
    }
    tryFixes(options);
    setFollowing(isFollowing_);
}

void Session::fail(const std::exception& error, const QByteArray& text) {
    flushPrinted();
    // A recording cannot be run again, so what was read of one that is now gone or spoiled stays open.
    if (model_.isOpen()) {
        model_.markRun(text);
        document_.setRun({});
    }
    Q_EMIT runFailed(inputErrorOf(path_, error));
}

/// Trying a fix runs the program again, so the verdict does not wait for it.
void Session::tryFixes(const RunOptions& options) {
    if (!hasProblems(document_.findings())) {
        return;
    }
    const auto work = [trace = document_.trace(), found = document_.findings(),
                       analysis = AnalysisOptions{.engine = options, .gradcheck = gradcheck_}](
                          const JobRunner::ProgressPtr& progress) {
        AnalysisOptions watched = analysis;
        watched.engine.progress = progress;
        std::vector<Finding> findings = found;
        proposeFixes(*trace, findings, watched);
        return findings;
    };
    fixer_.start(work, [this](std::vector<Finding> findings) { document_.updateFindings(std::move(findings)); });
}

void Session::flushPrinted() {
    if (const std::string text = printBuffer_ ? printBuffer_->take() : std::string(); !text.empty()) {
        Q_EMIT printed(toQString(text));
    }
    if (!runner_.isBusy()) {
        printTimer_.stop();
    }
}

void Session::save(const QString& path) {
    const QString absolute = QFileInfo(path).absoluteFilePath();
    QSaveFile file(absolute);
    if (!file.open(QIODevice::WriteOnly) || file.write(model_.bytes()) < 0 || !file.commit()) {
        throw InputError(absolute.toStdString(), "cannot be saved: " + file.errorString().toStdString());
    }
    discardDraft();
    const bool moved = std::exchange(path_, absolute) != absolute;
    model_.markSaved(absolute);
    watch();
    if (moved) {
        Q_EMIT fileChanged();
        run();
    }
}

void Session::watch() {
    if (const QStringList watched = watcher_.files() + watcher_.directories(); !watched.isEmpty()) {
        watcher_.removePaths(watched);
    }
    if (isOpen() && !isExample()) {
        const QFileInfo file(path_);
        seenOnDisk_ = file.lastModified();
        // The folder tells when a file that was removed comes back.
        watcher_.addPath(file.exists() ? path_ : file.absolutePath());
    }
}

void Session::checkDisk() {
    const QDateTime before = seenOnDisk_;
    watch();
    if (!isOpen() || isExample()) {
        return;
    }
    if (!QFileInfo(path_).isFile()) {
        if (before.isValid()) {
            Q_EMIT goneFromDisk();
        }
        return;
    }
    if (model_.isOpen() ? !isChangedOnDisk() : seenOnDisk_ == before) {
        return;
    }
    if (isGrowing() && reloadOnChange_) {
        const bool isNews = !std::exchange(hasGrown_, true);
        setFollowing(isFollowing_);
        if (isNews && !isFollowing_) {
            Q_EMIT changedOnDisk();
        }
    } else if (reloadOnChange_ && !model_.isModified()) {
        reload();
    } else {
        Q_EMIT changedOnDisk();
    }
}

bool Session::isGoneFromDisk() const {
    return model_.isOpen() && !isExample() && !QFileInfo::exists(path_);
}

bool Session::isChangedOnDisk() const {
    QFile file(path_);
    return model_.isOpen() && !isExample() && file.open(QIODevice::ReadOnly) &&
           file.read(model_.savedBytes().size() + 1) != model_.savedBytes();
}

/// A recording that is being read for the first time may be, too.
bool Session::isGrowing() const {
    const TracePtr& trace = document_.trace();
    return trace ? std::ranges::count(trace->gaps, GapKind::Unfinished, &Gap::kind) > 0
                 : !model_.isOpen() && runner_.isBusy();
}

void Session::setFollowing(bool following) {
    isFollowing_ = following;
    // Starting again at each write would never let a long read finish.
    if (isFollowing_ && hasGrown_ && !runner_.isBusy()) {
        run();
    }
}

void Session::reload() {
    try {
        if (model_.isOpen()) {
            model_.reload(readBytes(path_, options_.limits.fileBytes + 1));
        }
        run();
    } catch (const InputError& error) {
        Q_EMIT runFailed(error);
    }
}

QString Session::draftPath() const {
    const QByteArray key = QCryptographicHash::hash(path_.toUtf8(), QCryptographicHash::Sha256).toHex().left(16);
    return QStandardPaths::writableLocation(QStandardPaths::AppLocalDataLocation) +
           QStringLiteral("/drafts/%1.py").arg(QLatin1String(key));
}

/// Keeps unsaved edits through a crash, a kill or a logout.
void Session::writeDraft() {
    if (!model_.isModified()) {
        discardDraft();
        return;
    }
    QDir().mkpath(QFileInfo(draftPath()).absolutePath());
    if (QSaveFile file(draftPath()); file.open(QIODevice::WriteOnly)) {
        file.setPermissions(QFile::ReadOwner | QFile::WriteOwner);
        file.write(model_.bytes());
        file.commit();
    }
}

void Session::discardDraft() {
    draftTimer_.stop();
    if (model_.isOpen()) {
        QFile::remove(draftPath());
    }
}

void Session::restoreDraft() {
    if (QFile draft(draftPath()); model_.isOpen() && model_.isEditable() && draft.open(QIODevice::ReadOnly)) {
        model_.replace(draft.readAll());
        if (model_.isModified()) {
            Q_EMIT draftRestored();
        }
    }
}

bool Session::canApplyFix() const {
    return model_.isOpen() && model_.isEditable() && !model_.isAheadOfRun();
}

void Session::applyFix(const Fix& fix) {
    if (canApplyFix() && fix.patchedSource) {
        const QByteArray before = model_.bytes();
        model_.replace(QByteArray::fromStdString(*fix.patchedSource));
        fixes_.emplace_back(before, model_.bytes());
        run();
    } else if (!fix.patchedSource) {
        fixes::applyChanges(fix.changes);
        patches_.push_back(fix.changes);
    }
}

bool Session::canUndoFix() const {
    return model_.isOpen() ? !fixes_.empty() && fixes_.back().second == model_.bytes() : !patches_.empty();
}

void Session::undoFix() {
    if (canUndoFix() && !model_.isOpen()) {
        fixes::applyChanges(fixes::reversed(patches_.back()));
        patches_.pop_back();
    } else if (canUndoFix()) {
        const QByteArray before = fixes_.back().first;
        fixes_.pop_back();
        model_.replace(before);
        run();
    }
}

} // namespace retrograde
