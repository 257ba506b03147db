#pragma once

#include <QByteArray>
#include <QObject>
#include <QStringList>

class QTextDocument;

namespace retrograde {

/// The editable text of the open model file. It keeps the file's BOM and line endings, and knows
/// where the lines of the last run have moved to since.
class ModelText : public QObject {
    Q_OBJECT

public:
    explicit ModelText(QObject* parent = nullptr);

    /// Starts afresh, with nothing to undo.
    void load(const QString& path, const QByteArray& bytes);
    void close() { load({}, {}); }
    bool isOpen() const { return !path_.isEmpty(); }
    const QString& path() const { return path_; }
    QTextDocument* textDocument() const { return text_; }
    /// A file that is not UTF-8 could not be written back as it was.
    bool isEditable() const { return isEditable_; }

    /// As it would be saved: exactly the file's bytes, until it is edited.
    QByteArray bytes() const;
    /// The file's bytes when it was last loaded or saved.
    const QByteArray& savedBytes() const { return saved_; }
    bool isModified() const;
    /// Takes new contents of the same file, as a step that can be undone.
    void reload(const QByteArray& bytes);
    void markSaved(const QString& path);
    /// Changes only the part that differs, as one step that can be undone.
    void replace(const QByteArray& bytes);

    /// The run that is shown is of these bytes.
    void markRun(const QByteArray& bytes);
    bool isAheadOfRun() const { return isAheadOfRun_; }
    /// Where a line of the run is now, or 0 if it has been rewritten; and the other way round.
    int lineNow(int lineInRun) const;
    int lineInRun(int lineNow) const;

Q_SIGNALS:
    /// The text, the path or the run changed.
    void changed();

private:
    QString plainText() const;
    void compareWithRun();
    int mapLine(int line, const QStringList& from, const QStringList& to) const;

    QTextDocument* text_;
    QString path_;
    QByteArray saved_;
    bool isEditable_ = true;

    QStringList lines_;
    QStringList runLines_;
    bool isAheadOfRun_ = false;
    int sameAtStart_ = 0;
    int sameAtEnd_ = 0;
};

} // namespace retrograde
