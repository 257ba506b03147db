#include "views/report/project_paths.h"

#include <QDir>

#include <algorithm>

namespace retrograde::report {
namespace {

using namespace Qt::StringLiterals;

/// Where a path can start in a text: not in the middle of another, nor of an address.
constexpr QStringView kPathStart = uR"((?<![\w.~-]))";

bool hasDrive(const QString& path) {
    return path.mid(1, 2) == u":\\" || path.mid(1, 2) == u":/";
}

/// With forward slashes, whichever system it was recorded on.
QString absolute(QString path) {
    if (hasDrive(path)) {
        return QDir::cleanPath(path.replace(u'\\', u'/'));
    }
    return QDir::cleanPath(path.startsWith(u'/') ? path : QDir::currentPath() + u'/' + path);
}

/// Empty above the topmost folder.
QString folderOf(const QString& path) {
    return path.left(std::max<qsizetype>(path.lastIndexOf(u'/'), 0));
}

bool holds(const QString& folder, const QString& path) {
    return path == folder || path.startsWith(folder + u'/');
}

/// "site-packages/timm/layers.py" or "python3.12/threading.py". Empty for a file that is not installed.
QString installedName(const QString& path) {
    static const QRegularExpression package(uR"(.*/((?:site|dist)-packages/.+))"_s);
    static const QRegularExpression standard(uR"(/lib(?:64)?/(python3[.\d]*t?/.+))"_s);
    const QString name = package.match(path).captured(1);
    return name.isEmpty() ? standard.match(path).captured(1) : name;
}

QStringList homesOf(const Trace& trace) {
    static const QRegularExpression usual(uR"(^(?:/home/[^/]+|(?:[A-Za-z]:)?/Users/[^/]+|/root)(?=/))"_s);
    QStringList homes{QDir::homePath(), QDir::home().canonicalPath()};
    homes.append(usual.match(absolute(QString::fromStdString(trace.path))).captured());
    for (std::size_t file = 0; file < trace.sources().fileCount(); ++file) {
        const QString path = QString::fromStdString(trace.sources().file(FileId(file)).path());
        homes.append(usual.match(absolute(path)).captured());
    }
    homes.removeIf([](const QString& home) { return home.size() <= 1; });
    homes.removeDuplicates();
    std::sort(homes.begin(), homes.end(), [](const auto& a, const auto& b) { return a.size() > b.size(); });
    return homes;
}

/// Matches any of the folders, with either kind of slash. With no folder it matches nothing.
QRegularExpression patternOf(const QStringList& folders, const QString& after) {
    QStringList choices{u"(?!)"_s};
    for (const QString& folder : folders) {
        choices.append(QRegularExpression::escape(folder).replace(u"\\/"_s, uR"((?:/|\\+))"_s));
    }
    return QRegularExpression(kPathStart.toString() + u"(?:"_s + choices.join(u'|') + u')' + after);
}

/// The outermost of the user's files that is not installed; else the file that was run.
QString scriptOf(const Trace& trace) {
    const Sources& sources = trace.sources();
    // A stack is interned after its caller, so the outermost frames come first.
    for (std::size_t stack = 0; stack < sources.stackCount(); ++stack) {
        const FileId file = sources.frame(StackId(stack)).file;
        if (!file || !sources.file(file).isUser()) {
            continue;
        }
        const QString path = QString::fromStdString(sources.file(file).path());
        if (!path.startsWith(u'<') && installedName(path).isEmpty()) {
            return absolute(path);
        }
    }
    return absolute(QString::fromStdString(trace.path));
}

} // namespace

ProjectPaths::ProjectPaths(const Trace& trace)
    : homes_(homesOf(trace)), homePattern_(patternOf(homes_, uR"((?![\w-]|\.\w))"_s)),
      input_(QString::fromStdString(trace.path)), root_(findRoot(trace)),
      rootPattern_(patternOf(isAboveProjects(root_) ? QStringList() : QStringList(root_), uR"([/\\]+)"_s)) {}

/// The top of the file system, a home folder, or a folder that holds one.
bool ProjectPaths::isAboveProjects(const QString& folder) const {
    return folder.isEmpty() ||
           std::any_of(homes_.begin(), homes_.end(), [&](const QString& home) { return holds(folder, home); });
}

QString ProjectPaths::findRoot(const Trace& trace) const {
    const QString ownFolder = folderOf(scriptOf(trace));
    const QString working = QDir::currentPath();
    for (QString folder = ownFolder; !isAboveProjects(folder); folder = folderOf(folder)) {
        if (folder == working || QFileInfo::exists(folder + u"/.git"_s)) {
            return folder;
        }
    }
    // A recording is written to the working folder of its run, unless it is sent elsewhere.
    const QString ofInput = folderOf(absolute(input_));
    return holds(ofInput, ownFolder) && !isAboveProjects(ofInput) ? ofInput : ownFolder;
}

QString ProjectPaths::shown(const QString& path) const {
    // Such as "<string>", which names no file.
    if (path.isEmpty() || path.startsWith(u'<')) {
        return withoutHome(path);
    }
    const QString whole = absolute(path);
    if (QString name = installedName(whole); !name.isEmpty()) {
        return name;
    }
    const bool isInHome = std::any_of(homes_.begin(), homes_.end(),
                                      [&](const QString& home) { return holds(home, whole) && !holds(home, root_); });
    if (holds(root_, whole) && !isInHome) {
        return whole.mid(root_.size() + 1);
    }
    // Where the recording was put says nothing about the run.
    if (path == input_) {
        return whole.section(u'/', -1);
    }
    QString upwards = u"../"_s;
    for (QString folder = folderOf(root_); !isAboveProjects(folder); folder = folderOf(folder)) {
        if (holds(folder, whole) && folder.count(u'/') > 1) {
            return upwards + whole.mid(folder.size() + 1);
        }
        upwards += u"../";
    }
    return withoutHome(whole);
}

QString ProjectPaths::shownIn(QString text) const {
    return withoutHome(text.remove(rootPattern_));
}

QString ProjectPaths::withoutHome(QString text) const {
    return text.replace(homePattern_, u"~"_s);
}

} // namespace retrograde::report
