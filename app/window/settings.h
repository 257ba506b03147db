#pragma once

#include <QByteArray>
#include <QStringList>

class QSettings;

namespace retrograde {

enum class ThemeChoice : std::uint8_t { System, Light, Dark };

/// What the window remembers between sessions. The keys of each version stay readable for ever.
struct Settings {
    static constexpr int kVersion = 1;
    static constexpr int kMostRecentFiles = 10;

    /// What a newer version has stored is neither read nor overwritten.
    static Settings load(const QSettings& store);
    void save(QSettings& store) const;

    void addRecentFile(const QString& path);

    ThemeChoice theme = ThemeChoice::System;
    bool reloadOnChange = true;
    /// Newest first.
    QStringList recentFiles;
    /// The interpreter that last recorded a script.
    QString python;
    QByteArray geometry;
    QByteArray docks;
};

} // namespace retrograde
