#pragma once

#include "core/load/input_error.h"
#include "core/load/run_options.h"
#include "views/document/document.h"
#include "views/document/job_runner.h"
#include "views/panels/source/model_text.h"

#include <QDateTime>
#include <QFileSystemWatcher>
#include <QTimer>

namespace retrograde {

/// By its name.
bool isExportedModel(const QString& path);

/// The open file: runs it off the GUI thread into the document, and looks after its text. It asks the user nothing.
class Session : public QObject {
    Q_OBJECT

public:
    explicit Session(RunOptions options, QObject* parent = nullptr);

    Document& document() { return document_; }
    ModelText& model() { return model_; }

    /// Drops whatever is open, unsaved edits included. A path that starts with ":/" is a bundled example.
    /// Throws InputError, and changes nothing, if the file cannot be read. A run that is open stays so until a
    /// recording or an exported model has loaded, and for good if that fails.
    void open(const QString& path);
    /// The same, but at once, so that an exported model which does not load can be given its inputs.
    void switchTo(const QString& path);
    void close();
    bool isOpen() const { return !path_.isEmpty(); }
    const QString& path() const { return path_; }
    QString fileName() const;
    bool isExample() const { return path_.startsWith(u':'); }
    bool isExportedModel() const { return retrograde::isExportedModel(path_); }

    /// Changes take effect at the next run.
    RunOptions& options() { return options_; }
    void setGradcheck(bool enabled) { gradcheck_ = enabled; }
    void setReloadOnChange(bool enabled) { reloadOnChange_ = enabled; }

    /// Runs a model file's text as it stands, saved or not.
    void run();
    /// For this run only, takes the paths to a node before all others.
    void runWithFirst(NodeId node);
    void cancel();
    JobRunner& runner() { return runner_; }
    bool isTryingFixes() const { return fixer_.isBusy(); }

    /// Throws InputError, and a file that was there is then as it was.
    void save(const QString& path);
    /// Takes the file as it is on disk. The text that it replaces comes back with Undo.
    void reload();
    void discardDraft();
    /// The model file's text is now nowhere but here.
    bool isGoneFromDisk() const;
    /// Saving would replace what another program has written.
    bool isChangedOnDisk() const;
    /// Whether a recording that is still being written is read again as it grows. That starts its graph afresh, so it
    /// is for while the overview is in front.
    void setFollowing(bool following);

    /// A patch is against the text that was run.
    bool canApplyFix() const;
    /// For a model file, edits the text and runs it; the file is written only by save(). For a recording, patches the
    /// user's files. This and undoFix() throw InputError if one of those has changed.
    void applyFix(const Fix& fix);
    bool canUndoFix() const;
    void undoFix();

Q_SIGNALS:
    /// Another file, or none, is open.
    void fileChanged();
    void runStarted();
    void runFailed(const retrograde::InputError& error);
    /// What was open before still is.
    void openFailed(const QString& path, const retrograde::InputError& error);
    void printed(const QString& text);
    void tryingFixesChanged(bool trying);
    /// The file changed on disk and was not reloaded.
    void changedOnDisk();
    void goneFromDisk();
    /// Edits that an earlier session never saved are back in the editor.
    void draftRestored();

private:
    class PrintBuffer;

    std::optional<QByteArray> modelTextOf(const QString& path) const;
    RunOptions optionsForAnotherFile() const;
    void adopt(const QString& path);
    bool isGrowing() const;
    void start(RunOptions options);
    void finish(Run run, const RunOptions& options, const QByteArray& text);
    void fail(const std::exception& error, const QByteArray& text);
    void tryFixes(const RunOptions& options);
    void flushPrinted();
    void watch();
    void checkDisk();
    QString draftPath() const;
    void writeDraft();
    void restoreDraft();

    Document document_;
    ModelText model_;
    QString path_;
    RunOptions options_;
    bool gradcheck_ = false;
    bool reloadOnChange_ = true;
    bool isFollowing_ = false;
    bool hasGrown_ = false;

    JobRunner runner_;
    JobRunner fixer_;
    std::shared_ptr<PrintBuffer> printBuffer_;
    QTimer printTimer_;

    QFileSystemWatcher watcher_;
    QTimer diskTimer_;
    QDateTime seenOnDisk_;
    QTimer draftTimer_;

    /// The text before and after each fix that was applied.
    std::vector<std::pair<QByteArray, QByteArray>> fixes_;
    /// Those that were written into the user's files. They outlast the recording, which the next one replaces.
    std::vector<std::vector<FileChange>> patches_;
};

} // namespace retrograde
