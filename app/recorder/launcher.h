#pragma once

#include <QStringList>
#include <QTemporaryDir>

#include <optional>

namespace retrograde::recorder {

struct Request {
    /// A path, or a name to look for on PATH. Empty for defaultPython().
    QString python;
    QString script;
    QStringList arguments;
    QString output;
    /// The budget for tensor values; the recorder's own default if there is none.
    std::optional<qint64> valueBytes;
    /// Runs `torch.compile` regions uncompiled.
    bool eager = false;
    /// `script` names a module, as in `python -m`.
    bool isModule = false;
    /// Installed packages that count as the user's code.
    QStringList ownPackages;
    /// Those whose ops are recorded, as a Python slice or "none". Empty for all.
    QString iterations;
};

/// The Python that the user's shell would run. Empty if there is none.
QString defaultPython();

/// The absolute path for Request::python. Throws an InputError that names the cause if there is no such interpreter.
QString findInterpreter(const QString& python);

/// Puts the `retrograde` package that the program carries into a folder. Throws InputError.
void unpackRecorder(const QTemporaryDir& folder);

/// How to run the recorder that the program carries. It needs no change to the environment, and this
/// object must outlive the process. SIGTERM and SIGINT end the run and still leave a recording.
class Launch {
public:
    /// Throws an InputError that names the cause if there is no such interpreter, or the output may not be replaced.
    explicit Launch(const Request& request);

    const QString& program() const { return program_; }
    const QStringList& arguments() const { return arguments_; }
    /// Absolute. Under torchrun it has the rank in its name.
    const QString& output() const { return output_; }
    /// After the run: whether it wrote the file, as opposed to leaving an older one or none.
    bool wroteRecording() const;

private:
    QTemporaryDir folder_;
    QString program_;
    QStringList arguments_;
    QString output_;
    QByteArray outputBefore_;
};

} // namespace retrograde::recorder
