#pragma once

#include <QByteArray>
#include <QStringList>

class QSettings;

namespace retrograde {

enum class ThemeChoice : std::uint8_t { System, Light, Dark };

/// How a program is started, as the user typed it.
struct ProgramCommand {
    /// The interpreter. Empty for the default.
    QString python;
    QString script;
    /// `script` names a module, as in `python -m`.
    bool isModule = false;
    QString arguments;
    /// Empty for the script's own.
    QString folder;
};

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
    /// What was last recorded, and the file that it gave.
    ProgramCommand command;
    QString recording;
    /// A command line, with {file} and {line} in it.
    QString editor;
    QByteArray geometry;
    QByteArray docks;
};

} // namespace retrograde
