#include "core/analysis/findings/source_text.h"

#include "core/python/parsed_file.h"

#include <algorithm>

namespace retrograde {
namespace {

using python::Expr;
using python::ExprKind;
using python::ParsedFile;
using python::Site;
using python::Stmt;
using python::StmtKind;

bool hasColumns(const Span& span) {
    return span.column >= 0 && span.endColumn >= 0;
}

/// `line` is a part of the file's own text.
const python::Span* commentIn(const SourceFile& file, std::string_view line) {
    if (line.find('#') == std::string_view::npos) {
        return nullptr;
    }
    const auto begin = static_cast<std::size_t>(line.data() - file.text().data());
    const std::vector<python::Span>& comments = ParsedFile::of(file).comments();
    const auto found = std::ranges::lower_bound(comments, begin, {}, &python::Span::begin);
    return found != comments.end() && found->begin < begin + line.size() ? &*found : nullptr;
}

} // namespace

std::string_view trimmed(std::string_view text) {
    constexpr std::string_view kBlanks = " \t\r\n";
    const std::size_t first = text.find_first_not_of(kBlanks);
    return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string_view withoutComment(const SourceFile& file, int line) {
    const std::string_view text = file.line(line);
    const python::Span* comment = commentIn(file, text);
    return comment != nullptr ? text.substr(0, comment->begin - (text.data() - file.text().data())) : text;
}

std::string_view commentOn(const SourceFile& file, int line) {
    const ParsedFile& parsed = ParsedFile::of(file);
    const python::Span* comment = commentIn(file, file.line(line));
    for (const Stmt* stmt : parsed.statementsOn(line)) {
        const int first = parsed.lineOf(stmt->header.begin);
        const int last = parsed.lineOf(stmt->header.end);
        const bool isInHeader = first <= line && line <= last;
        for (int other = first; isInHeader && other <= last && comment == nullptr; ++other) {
            comment = commentIn(file, file.line(other));
        }
    }
    return comment != nullptr ? parsed.source().text(*comment) : std::string_view();
}

std::string_view codeOf(const SourceFile& file, const Span& span) {
    if (!hasColumns(span)) {
        return trimmed(withoutComment(file, span.line));
    }
    const ParsedFile& parsed = ParsedFile::of(file);
    const Site site = parsed.siteOf(span);
    const bool isTarget =
        site && site.stmt->kind == StmtKind::Assign && std::ranges::count(site.stmt->targets, site.expr) > 0;
    if (!isTarget) {
        return trimmed(file.excerpt(span));
    }
    const bool isOneLine = parsed.lineOf(site.stmt->span.begin) == parsed.lineOf(site.stmt->span.end);
    return isOneLine ? parsed.source().text(site.stmt->span) : trimmed(withoutComment(file, span.line));
}

std::string_view assignedName(const SourceFile& file, const Span& span) {
    const ParsedFile& parsed = ParsedFile::of(file);
    const Site site = parsed.siteOf(span);
    if (site.expr == nullptr || site.stmt->kind != StmtKind::Assign || site.stmt->value != site.expr) {
        return {};
    }
    const Expr& target = *site.stmt->targets[0];
    return target.root().kind == ExprKind::Name ? parsed.source().text(target.span) : std::string_view();
}

bool callsAnyOf(const SourceFile& file, int line, std::initializer_list<std::string_view> names) {
    return std::ranges::any_of(ParsedFile::of(file).expressionsOn(line),
                               [&](const Expr* expr) { return expr->lastNameIsAnyOf(names); });
}

bool isForDisplay(const SourceFile& file, int line) {
    return std::ranges::any_of(ParsedFile::of(file).expressionsOn(line), [](const Expr* expr) {
        const bool prints =
            expr->kind == ExprKind::Call && (*expr)[0].lastNameIsAnyOf({"print", "pprint", "debug", "info", "warning"});
        return prints || expr->kind == ExprKind::FString;
    });
}

bool isRaise(const SourceFile& file, int line) {
    const std::vector<const Stmt*> statements = ParsedFile::of(file).statementsOn(line);
    return !statements.empty() && statements.back()->kind == StmtKind::Raise;
}

} // namespace retrograde
