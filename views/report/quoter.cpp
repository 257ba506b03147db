#include "views/report/quoter.h"

#include <algorithm>

namespace retrograde::report {
namespace {

using namespace Qt::StringLiterals;

constexpr qsizetype kLongestProse = 2000;

QString decoded(std::string_view bytes) {
    return QString::fromUtf8(bytes.data(), static_cast<qsizetype>(bytes.size()));
}

/// Control characters are illegal in XML and invisible elsewhere, so they are written as Python would write them.
QString printable(std::string_view bytes) {
    QString raw = decoded(bytes);
    QString text;
    text.reserve(raw.size());
    for (const QChar character : raw.replace(u"\r\n"_s, u"\n"_s)) {
        const char16_t unit = character.unicode();
        if (character.category() == QChar::Other_Control && unit != u'\n' && unit != u'\t') {
            text += QString::asprintf("\\x%02x", unit);
        } else {
            text += unit >= 0xfffe ? QChar(QChar::ReplacementCharacter) : character;
        }
    }
    return text;
}

QString fileNameOf(const QString& path) {
    return path.mid(std::max(path.lastIndexOf(u'/'), path.lastIndexOf(u'\\')) + 1);
}

bool isWrittenInSource(const Sources& sources, const std::string& text) {
    for (std::size_t index = 0; index < sources.fileCount(); ++index) {
        const SourceFile& file = sources.file(FileId(index));
        if (file.isUser() && file.text().find(text) != std::string::npos) {
            return true;
        }
    }
    return false;
}

} // namespace

Quoter::Quoter(const Trace& trace, bool redact) : sources_(trace.sources()), redact_(redact), paths_(trace) {
    QStringList paths{decoded(trace.path)};
    for (std::size_t file = 0; file < sources_.fileCount(); ++file) {
        paths.append(decoded(sources_.file(FileId(file)).path()));
    }
    for (const QString& path : paths) {
        const QString name = fileNameOf(path);
        if (path.startsWith(u'/') && path.size() > name.size() + 1) {
            folders_.append(path.chopped(name.size()));
        }
    }
    folders_.removeDuplicates();
    std::sort(folders_.begin(), folders_.end(), [](const auto& a, const auto& b) { return a.size() > b.size(); });
}

/// Code and the text of an exception have no types inside, so their paths can only be told by their look.
QString Quoter::withoutFolders(QString text) const {
    // A slash that starts a word, or a drive letter, then folders. Division and URLs do not look like that.
    static const QRegularExpression folders(
        uR"((?:(?<![^\s'"`=(\[{,])(?:file://)?~?/|\b[A-Za-z]:[\\/]+|~\\+)(?:[^\s/\\'"`()]+[\\/]+)+)"_s);
    // Between quotes the folders may have spaces.
    static const QRegularExpression quoted(uR"((['"])~?/[^'"\n]+/(?=[^'"\n/]*\1))"_s);
    for (const QString& folder : folders_) {
        text.remove(folder);
    }
    return paths_.withoutHome(text).replace(quoted, u"\\1"_s).remove(folders);
}

/// The same for values. Sizes in bytes, percentages and version numbers stay, and so do the literals of quoted code.
QString Quoter::withoutValues(QString text, bool isCode) const {
    static const QRegularExpression printed(uR"(\b(tensor|array)\((?:[^()]++|\([^()]*\))*+\))"_s);
    static const QRegularExpression number(
        uR"((?<![\w.])-?\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]?\d+)(?!\w|\.\d|%| [KMGT]B))"_s);
    text.replace(printed, u"\\1(…)"_s);
    QString result;
    qsizetype done = 0;
    for (const QRegularExpressionMatch& match : number.globalMatch(text)) {
        const bool isLiteral = isCode && isWrittenInSource(sources_, match.captured().toStdString());
        result += QStringView(text).sliced(done, match.capturedStart() - done);
        result += isLiteral ? match.captured() : u"…"_s;
        done = match.capturedEnd();
    }
    return result + text.mid(done);
}

Message Quoter::scrubbed(const Piece& piece) const {
    const QString text = decoded(piece.text);
    const auto untyped = [&](bool isCode) {
        if (redact_) {
            return withoutValues(withoutFolders(text), isCode).toStdString();
        }
        return (isCode ? paths_.withoutHome(text) : paths_.shownIn(text)).toStdString();
    };
    switch (piece.kind) {
    case PieceKind::Prose:
        break;
    case PieceKind::Code:
        return Message::code(untyped(true));
    case PieceKind::Quoted:
        return Message::quoted(untyped(false));
    case PieceKind::Value: {
        // That a number is NaN or infinite is the finding itself.
        const bool hasDigits = piece.text.find_first_of("0123456789") != std::string::npos;
        return Message::value(redact_ && hasDigits ? "…" : piece.text);
    }
    case PieceKind::Path:
        // "train.py:27" has no folder to lose.
        return Message::path(fileNameOf(text) == text ? piece.text : scrubbedPath(piece.text));
    }
    return Message::prose(piece.text);
}

Message Quoter::scrubbed(const Message& message) const {
    Message result;
    for (const Piece& piece : message.pieces()) {
        result += scrubbed(piece);
    }
    return result;
}

std::string Quoter::scrubbedCode(std::string_view text) const {
    return (redact_ ? withoutFolders(decoded(text)) : paths_.withoutHome(decoded(text))).toStdString();
}

std::string Quoter::scrubbedPath(std::string_view path) const {
    const QString given = decoded(path);
    const QString shown = paths_.shown(given);
    // The user who gives a path within the project wants it kept, so that a SARIF log finds its file.
    const bool isGivenWithin = !given.startsWith(u'/') && !shown.startsWith(u"../") && given.endsWith(shown);
    return (redact_ && !isGivenWithin ? fileNameOf(shown) : shown).toStdString();
}

std::string Quoter::scrubbedPatch(const Fix& fix) const {
    QStringList lines = decoded(fix.patch.value_or("")).split(u'\n');
    for (const FileChange& change : fix.changes) {
        const QString shown = decoded(scrubbedPath(change.path));
        // `patch` takes a name with a space in it only if a tab ends it.
        const QString ending = shown.contains(u' ') ? u"\t"_s : QString();
        for (const QString& lead : {u"--- a/"_s, u"+++ b/"_s}) {
            const QString header = lead + decoded(change.name);
            const auto namesFile = [&](const QString& line) { return line == header || line == header + u'\t'; };
            std::replace_if(lines.begin(), lines.end(), namesFile, lead + shown + ending);
        }
    }
    return scrubbedCode(lines.join(u'\n').toStdString());
}

Text Quoter::prose(const Message& message) const {
    const Message shown = scrubbed(message);
    Text result;
    qsizetype room = kLongestProse;
    for (const Piece& piece : shown.pieces()) {
        QString text = printable(piece.text);
        const bool isCut = text.size() > room;
        if (isCut) {
            text = text.left(text[room].isLowSurrogate() ? room - 1 : room) + u'…';
        }
        room -= text.size();
        // Markdown escapes a character by its neighbours, so text that runs on must be one phrase.
        const bool isCode = piece.kind == PieceKind::Code;
        if (isCode || result.empty() || result.back().isCode) {
            result.push_back({QString(), isCode});
        }
        result.back().text += text;
        if (isCut) {
            break;
        }
    }
    return result;
}

QString Quoter::sentences(const Message& message) const {
    return printable(scrubbed(message).text());
}

QString Quoter::verbatim(std::string_view text) const {
    return printable(scrubbedCode(text));
}

QString Quoter::path(std::string_view path) const {
    return printable(scrubbedPath(path));
}

} // namespace retrograde::report
