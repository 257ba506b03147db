#include "app/window/dialogs/interpreters.h"

#include <QDir>

#include <algorithm>

namespace retrograde {
namespace {

constexpr int kMostFoldersUp = 3;

QStringList environmentsNear(const QString& folder) {
    QStringList environments;
    QDir place(folder);
    for (int up = 0; up <= kMostFoldersUp && !folder.isEmpty(); ++up, place.cdUp()) {
        for (const char* name : {".venv", "venv", "env", ".conda"}) {
            environments << place.absoluteFilePath(QLatin1String(name));
        }
    }
    return environments;
}

/// conda, mamba and micromamba all list theirs in this file.
QStringList condaEnvironments() {
    QFile list(QDir::home().filePath(QStringLiteral(".conda/environments.txt")));
    return list.open(QIODevice::ReadOnly | QIODevice::Text) ? QString::fromUtf8(list.readAll()).split(u'\n')
                                                            : QStringList();
}

bool hasPyTorch(const QString& environment) {
    const QDir libraries(environment + QStringLiteral("/lib"));
    return std::ranges::any_of(libraries.entryList({QStringLiteral("python3*")}, QDir::Dirs), [&](const QString& name) {
        return libraries.exists(name + QStringLiteral("/site-packages/torch"));
    });
}

} // namespace

QStringList findInterpreters(const QString& folder) {
    QStringList environments{qEnvironmentVariable("VIRTUAL_ENV"), qEnvironmentVariable("CONDA_PREFIX")};
    environments << environmentsNear(folder) << condaEnvironments();
    environments.removeAll(QString());
    environments.removeDuplicates();
    std::stable_partition(environments.begin(), environments.end(), hasPyTorch);
    QStringList interpreters;
    for (const QString& environment : std::as_const(environments)) {
        if (const QFileInfo python(environment + QStringLiteral("/bin/python")); python.isExecutable()) {
            interpreters << python.filePath();
        }
    }
    return interpreters;
}

} // namespace retrograde
