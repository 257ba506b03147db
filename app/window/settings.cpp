#include "app/window/settings.h"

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
    settings.python = store.value("record/python").toString();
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
    store.setValue("record/python", python);
}

void Settings::addRecentFile(const QString& path) {
    recentFiles.removeAll(path);
    recentFiles.prepend(path);
    recentFiles = recentFiles.mid(0, kMostRecentFiles);
}

} // namespace retrograde
