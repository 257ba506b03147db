#include "app/window/settings.h"

#include <QFile>
#include <QSettings>

namespace retrograde {
namespace {

QStringList themeNames() {
    return {QStringLiteral("system"), QStringLiteral("light"), QStringLiteral("dark")};
}

bool isNewer(const QSettings& store) {
    return store.value("version").toInt() > Settings::kVersion;
}

} // namespace

Settings Settings::load(const QSettings& store) {
    Settings settings;
    if (isNewer(store)) {
        return settings;
    }
    settings.theme =
        static_cast<ThemeChoice>(std::max<qsizetype>(0, themeNames().indexOf(store.value("window/theme").toString())));
    settings.geometry = store.value("window/geometry").toByteArray();
    settings.docks = store.value("window/docks").toByteArray();
    settings.reloadOnChange = store.value("files/reload", settings.reloadOnChange).toBool();
    settings.recentFiles = store.value("files/recent").toStringList().mid(0, kMostRecentFiles);
    settings.command = {store.value("record/python").toString(), store.value("record/script").toString(),
                        store.value("record/module").toBool(), store.value("record/arguments").toString(),
                        store.value("record/folder").toString()};
    settings.recording = store.value("record/output").toString();
    settings.editor = store.value("files/editor").toString();
    return settings;
}

void Settings::save(QSettings& store) const {
    if (isNewer(store)) {
        return;
    }
    store.setValue("version", kVersion);
    store.setValue("window/theme", themeNames().at(static_cast<int>(theme)));
    store.setValue("window/geometry", geometry);
    store.setValue("window/docks", docks);
    store.setValue("files/reload", reloadOnChange);
    store.setValue("files/recent", recentFiles);
    store.setValue("files/editor", editor);
    store.setValue("record/python", command.python);
    store.setValue("record/script", command.script);
    store.setValue("record/module", command.isModule);
    store.setValue("record/folder", command.folder);
    store.setValue("record/output", recording);
    // Arguments may hold a token, so the file is the user's alone before they go into it.
    store.sync();
    QFile::setPermissions(store.fileName(), QFile::ReadOwner | QFile::WriteOwner);
    store.setValue("record/arguments", command.arguments);
}

void Settings::addRecentFile(const QString& path) {
    recentFiles.removeAll(path);
    recentFiles.prepend(path);
    recentFiles = recentFiles.mid(0, kMostRecentFiles);
}

} // namespace retrograde
