#include "views/panels/source/model_text.h"

#include "views/panels/common/text.h"

#include <QPlainTextDocumentLayout>
#include <QTextCursor>
#include <QTextDocument>

#include <algorithm>

namespace retrograde {
namespace {

constexpr char kBom[] = "\xEF\xBB\xBF";

QString decode(const QByteArray& bytes) {
    // fromUtf8 drops a BOM.
    return QString::fromUtf8(bytes).replace(QStringLiteral("\r\n"), QStringLiteral("\n")).replace(u'\r', u'\n');
}

/// How many items two sequences share at their start, and then at their end.
template <class Sequence>
std::pair<int, int> sharedEnds(const Sequence& a, const Sequence& b) {
    const auto start = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
    const auto end = std::mismatch(a.rbegin(), a.rend() - start, b.rbegin(), b.rend() - start).first - a.rbegin();
    return {static_cast<int>(start), static_cast<int>(end)};
}

} // namespace

ModelText::ModelText(QObject* parent) : QObject(parent), text_(new QTextDocument(this)) {
    text_->setDocumentLayout(new QPlainTextDocumentLayout(text_));
    text_->setDefaultFont(codeFont());
    connect(text_, &QTextDocument::contentsChanged, this, &ModelText::compareWithRun);
}

void ModelText::load(const QString& path, const QByteArray& bytes) {
    path_ = path;
    saved_ = bytes;
    isEditable_ = bytes.isValidUtf8();
    runLines_ = decode(bytes).split(u'\n');
    text_->setPlainText(decode(bytes));
    text_->setModified(false);
    compareWithRun();
}

/// Unlike toPlainText(), this leaves no-break spaces alone.
QString ModelText::plainText() const {
    return text_->toRawText().replace(QChar::ParagraphSeparator, u'\n');
}

bool ModelText::isModified() const {
    return text_->isModified() && plainText() != decode(saved_);
}

QByteArray ModelText::bytes() const {
    if (!isModified()) {
        return saved_;
    }
    QByteArray bytes = plainText().toUtf8();
    if (2 * saved_.count("\r\n") > saved_.count('\n')) {
        bytes.replace('\n', "\r\n");
    }
    return saved_.startsWith(kBom) ? kBom + bytes : bytes;
}

void ModelText::reload(const QByteArray& bytes) {
    saved_ = bytes;
    isEditable_ = bytes.isValidUtf8();
    replace(bytes);
    text_->setModified(false);
    Q_EMIT changed();
}

void ModelText::markSaved(const QString& path) {
    saved_ = bytes();
    path_ = path;
    text_->setModified(false);
    Q_EMIT changed();
}

void ModelText::replace(const QByteArray& bytes) {
    const QString before = plainText();
    const QString after = decode(bytes);
    if (before == after) {
        return;
    }
    auto [start, end] = sharedEnds(before, after);
    // Never cut a character that takes two code units.
    start -= start > 0 && before[start - 1].isHighSurrogate() ? 1 : 0;
    end -= end > 0 && before[before.size() - end].isLowSurrogate() ? 1 : 0;
    QTextCursor cursor(text_);
    cursor.beginEditBlock();
    cursor.setPosition(start);
    cursor.setPosition(static_cast<int>(before.size()) - end, QTextCursor::KeepAnchor);
    cursor.insertText(after.mid(start, after.size() - start - end));
    cursor.endEditBlock();
}

void ModelText::markRun(const QByteArray& bytes) {
    runLines_ = decode(bytes).split(u'\n');
    compareWithRun();
}

void ModelText::compareWithRun() {
    lines_ = plainText().split(u'\n');
    std::tie(sameAtStart_, sameAtEnd_) = sharedEnds(runLines_, lines_);
    isAheadOfRun_ = lines_ != runLines_;
    Q_EMIT changed();
}

int ModelText::mapLine(int line, const QStringList& from, const QStringList& to) const {
    if (line <= sameAtStart_) {
        return line;
    }
    if (line > from.size() - sameAtEnd_) {
        return static_cast<int>(line + to.size() - from.size());
    }
    // Between the first edit and the last, the nth line with some text is the nth line with that text.
    const QString& text = from[line - 1];
    auto rank = std::count(from.begin() + sameAtStart_, from.begin() + line, text);
    for (int i = sameAtStart_; i < to.size() - sameAtEnd_; ++i) {
        if (to[i] == text && --rank == 0) {
            return i + 1;
        }
    }
    return from.size() == to.size() ? line : 0;
}

int ModelText::lineNow(int lineInRun) const {
    return mapLine(lineInRun, runLines_, lines_);
}

int ModelText::lineInRun(int lineNow) const {
    return mapLine(lineNow, lines_, runLines_);
}

} // namespace retrograde
