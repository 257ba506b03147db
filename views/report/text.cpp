#include "views/report/text.h"

namespace retrograde::report {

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

} // namespace retrograde::report
