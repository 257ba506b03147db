#include "views/report/text.h"

#include <QRegularExpression>

#include <algorithm>

namespace retrograde::report {
namespace {

constexpr qsizetype kLongestProse = 2000;

/// Control characters are illegal in XML and invisible elsewhere, so they are written as Python would write them.
QString printable(std::string_view bytes) {
    QString decoded = QString::fromUtf8(bytes.data(), static_cast<qsizetype>(bytes.size()));
    QString text;
    text.reserve(decoded.size());
    for (const QChar character : decoded.replace(QStringLiteral("\r\n"), QStringLiteral("\n"))) {
        const char16_t unit = character.unicode();
        if (character.category() == QChar::Other_Control && unit != u'\n' && unit != u'\t') {
            text += QString::asprintf("\\x%02x", unit);
        } else {
            text += unit >= 0xfffe ? QChar(QChar::ReplacementCharacter) : character;
        }
    }
    return text;
}

QString withoutFolders(QString text) {
    // A slash that starts a word, or a drive letter, then folders. Division and URLs do not look like that.
    static const QRegularExpression folders(
        QStringLiteral(R"((?:(?<![^\s'"`=(\[{,])(?:file://)?/|\b[A-Za-z]:[\\/]+)(?:[^\s/\\'"`()]+[\\/]+)+)"));
    // Between quotes the folders may have spaces.
    static const QRegularExpression quoted(QStringLiteral(R"((['"])/[^'"\n]+/(?=[^'"\n/]*\1))"));
    return text.replace(quoted, QStringLiteral("\\1")).remove(folders);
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

/// Sizes in bytes, percentages and version numbers stay, and so do the literals of quoted code.
QString withoutValues(QString text, const Sources& sources) {
    static const QRegularExpression printed(QStringLiteral(R"(\b(tensor|array)\((?:[^()]++|\([^()]*\))*+\))"));
    static const QRegularExpression number(
        QStringLiteral(R"((?<![\w.])-?\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]?\d+)(?!\w|\.\d|%| [KMGT]B))"));
    text.replace(printed, QStringLiteral("\\1(…)"));
    QString result;
    qsizetype done = 0;
    bool isCode = false;
    for (const QRegularExpressionMatch& match : number.globalMatch(text)) {
        const QStringView before = QStringView(text).sliced(done, match.capturedStart() - done);
        isCode = isCode != (before.count(u'`') % 2 == 1);
        result += before;
        result += isCode && isWrittenInSource(sources, match.captured().toStdString()) ? match.captured()
                                                                                       : QStringLiteral("…");
        done = match.capturedEnd();
    }
    return result + text.mid(done);
}

QString fileNameOf(const QString& path) {
    return path.mid(std::max(path.lastIndexOf(u'/'), path.lastIndexOf(u'\\')) + 1);
}

} // namespace

Text plain(const QString& text) {
    return {{text}};
}

Text code(const QString& text) {
    return {{text, true}};
}

QString flattened(const Text& text) {
    QString result;
    for (const Phrase& phrase : text) {
        result += phrase.isCode ? u'`' + phrase.text + u'`' : phrase.text;
    }
    return result;
}

QString inlineHtml(const Text& text) {
    QString html;
    for (const Phrase& phrase : text) {
        const QString escaped = phrase.text.toHtmlEscaped().replace(u'\n', QStringLiteral("<br>"));
        html += phrase.isCode ? QStringLiteral("<code>%1</code>").arg(escaped) : escaped;
    }
    return html;
}

Quoter::Quoter(const Trace& trace, bool redact) : sources_(trace.sources()), redact_(redact) {
    QStringList paths{printable(trace.path)};
    for (std::size_t file = 0; file < trace.sources().fileCount(); ++file) {
        paths.append(printable(trace.sources().file(FileId(file)).path()));
    }
    for (const QString& path : paths) {
        const QString name = fileNameOf(path);
        if (path.startsWith(u'/') && path.size() > name.size() + 1) {
            folders_.append(path.chopped(name.size()));
        }
        literals_.append(name);
    }
    folders_.removeDuplicates();
    std::sort(folders_.begin(), folders_.end(), [](const auto& a, const auto& b) { return a.size() > b.size(); });
    for (const Failure& failure : trace.failures) {
        const bool isUsers = failure.kind == FaultKind::BackwardRaised || failure.kind == FaultKind::ForwardRaised;
        if (isUsers && failure.outcome != Outcome::Caught) {
            literals_.append(sentences(failure.message));
        }
    }
    literals_.removeIf([](const QString& literal) { return !literal.contains(u'`'); });
}

QString Quoter::path(std::string_view path) const {
    const QString text = printable(path);
    const bool isAbsolute = text.startsWith(u'/') || text.mid(1, 2) == u":\\";
    return redact_ && isAbsolute ? fileNameOf(text) : text;
}

QString Quoter::verbatim(std::string_view text) const {
    QString result = printable(text);
    if (!redact_) {
        return result;
    }
    for (const QString& folder : folders_) {
        // A diff puts "a" or "b" straight before the path, and must keep the slash.
        result.replace(QStringLiteral(" a") + folder, QStringLiteral(" a/"));
        result.replace(QStringLiteral(" b") + folder, QStringLiteral(" b/"));
        result.remove(folder);
    }
    return withoutFolders(result);
}

QString Quoter::sentences(std::string_view text) const {
    return redact_ ? withoutValues(verbatim(text), sources_) : verbatim(text);
}

Text Quoter::prose(std::string_view text) const {
    QString shown = sentences(text);
    // The same text, less the backticks that are not marks.
    QString marks = shown;
    for (const QString& literal : literals_) {
        marks.replace(literal, QString(literal.size(), u' '));
    }
    if (shown.size() > kLongestProse) {
        marks.truncate(kLongestProse - (shown[kLongestProse].isLowSurrogate() ? 1 : 0));
        shown = shown.left(marks.size()) + u'…';
    }
    Text result;
    qsizetype done = 0;
    for (qsizetype open = marks.indexOf(u'`'); open >= 0; open = marks.indexOf(u'`', done)) {
        const qsizetype close = marks.indexOf(u'`', open + 2);
        if (close < 0) {
            break;
        }
        result.push_back({shown.mid(done, open - done)});
        result.push_back({shown.mid(open + 1, close - open - 1), true});
        done = close + 1;
    }
    result.push_back({shown.mid(done)});
    return result;
}

} // namespace retrograde::report
