#include "core/python/source_map.h"

#include "core/python/walk.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::python {
namespace {

constexpr std::string_view kBlanks(" \t\0\xC2\xA0", 5);

} // namespace

std::optional<std::string> applyReplacements(const std::string& text, Replacements replacements) {
    std::stable_sort(replacements.begin(), replacements.end(), [](const Replacement& a, const Replacement& b) {
        return std::pair(a.span.begin, a.span.end) < std::pair(b.span.begin, b.span.end);
    });
    std::string result;
    std::uint32_t copied = 0;
    for (const Replacement& replacement : replacements) {
        if (replacement.span.begin < copied) {
            return std::nullopt;
        }
        result.append(text, copied, replacement.span.begin - copied).append(replacement.text);
        copied = replacement.span.end;
    }
    return result.append(text, copied);
}

Site SourceMap::siteOf(const Frame& frame) const {
    return frame.file == file_ ? parsed_.siteOf(frame.span) : Site();
}

Site SourceMap::find(StackId stack) const {
    return stack ? siteOf(sources_.frame(sources_.userFrame(stack))) : Site();
}

std::vector<Site> SourceMap::unwind(StackId stack) const {
    std::vector<Site> sites;
    for (const StackId level : sources_.unwind(stack)) {
        if (const Site site = siteOf(sources_.frame(level))) {
            sites.push_back(site);
        }
    }
    return sites;
}

std::string SourceMap::torchMember(std::string_view name, Replacements& replacements) const {
    if (!parsed_.torchName().empty()) {
        return fmt::format("{}.{}", parsed_.torchName(), name);
    }
    replacements.push_back(addImport("import torch"));
    return fmt::format("torch.{}", name);
}

/// After the imports with which the file begins, or else after its first.
Replacement SourceMap::addImport(const std::string& code) const {
    const Stmt* previous = nullptr;
    for (const Stmt* stmt : parsed_.body()) {
        const bool isImport = stmt->kind == StmtKind::Import || stmt->kind == StmtKind::ImportFrom;
        if (isImport) {
            previous = stmt;
        } else if (previous != nullptr) {
            break;
        }
    }
    return previous != nullptr ? insertAfter(*previous, code) : insertBefore(*parsed_.body()[0], code);
}

std::string SourceMap::primary(const Expr& expr) const {
    const bool bindsTightly = expr.kind == ExprKind::Name || expr.kind == ExprKind::Attribute ||
                              expr.kind == ExprKind::Subscript || expr.kind == ExprKind::Call;
    return bindsTightly || expr.outer != expr.span ? text(expr.outer) : "(" + text(expr.span) + ")";
}

Replacement SourceMap::append(const Expr& expr, std::string_view suffix) const {
    if (primary(expr) == text(expr.outer)) {
        return {{expr.outer.end, expr.outer.end}, std::string(suffix)};
    }
    return {expr.outer, primary(expr).append(suffix)};
}

Replacement SourceMap::addArgument(const Expr& call, const std::string& argument) const {
    if (call.operands.size() == 1) {
        return {{call.span.end - 1, call.span.end - 1}, argument};
    }
    const Expr& last = *call.operands.back();
    if (last.kind == ExprKind::Generator && last.outer == last.span) {
        // Only a call's one argument can do without parentheses of its own.
        return {last.span, primary(last) + ", " + argument};
    }
    const std::uint32_t end = last.outer.end;
    return {{end, end}, ", " + argument};
}

Replacement SourceMap::removeArgument(const Expr& call, const Expr& argument) const {
    const std::size_t position =
        std::find(call.operands.begin(), call.operands.end(), &argument) - call.operands.begin();
    if (position > 1) {
        return {{call[position - 1].outer.end, argument.outer.end}, ""};
    }
    return {{argument.outer.begin, call.operands.size() > 2 ? call[2].outer.begin : call.span.end - 1}, ""};
}

Span SourceMap::linesOf(const Stmt& stmt) const {
    return {source().line(source().position(stmt.span.begin).line).begin,
            source().line(source().position(stmt.span.end).line).end};
}

bool SourceMap::isAloneOnItsLines(const Stmt& stmt) const {
    const std::string& code = source().code();
    const Span lines = linesOf(stmt);
    const std::size_t next = code.find_first_not_of(kBlanks, stmt.span.end);
    return code.find_first_not_of(kBlanks, lines.begin) == stmt.span.begin && (next >= lines.end || code[next] == '#');
}

std::string SourceMap::lineBreakFor(const Stmt& stmt) const {
    const std::string margin = text({linesOf(stmt).begin, stmt.span.begin});
    return std::string(source().newline()) + margin.substr(margin.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

std::string SourceMap::indentStep() const {
    for (const Stmt* stmt : parsed_.body()) {
        for (const Block* block : blocksOf(*stmt)) {
            const std::string margin = text({linesOf(*block->front()).begin, block->front()->span.begin});
            if (!margin.empty() && margin.find_first_not_of(" \t") == std::string::npos) {
                return margin;
            }
        }
    }
    return "    ";
}

Replacement SourceMap::insertBefore(const Stmt& stmt, const std::string& code) const {
    return {{stmt.span.begin, stmt.span.begin}, code + (isAloneOnItsLines(stmt) ? lineBreakFor(stmt) : "; ")};
}

Replacement SourceMap::insertAfter(const Stmt& stmt, const std::string& code) const {
    if (!isAloneOnItsLines(stmt)) {
        return {{stmt.span.end, stmt.span.end}, "; " + code};
    }
    return {{linesOf(stmt).end, linesOf(stmt).end}, lineBreakFor(stmt) + code};
}

Replacement SourceMap::remove(const Stmt& stmt) const {
    const std::uint32_t firstLine = source().position(stmt.span.begin).line;
    if (stmt.block->size() == 1 || !isAloneOnItsLines(stmt) || firstLine == 1) {
        return {stmt.span, "pass"};
    }
    return {{source().line(firstLine - 1).end, linesOf(stmt).end}, ""};
}

std::optional<Replacements> SourceMap::wrapInWith(const Stmt& stmt, const std::string& manager) const {
    if (!isAloneOnItsLines(stmt)) {
        return std::nullopt;
    }
    std::string lineBreak = lineBreakFor(stmt);
    if (const std::size_t prompt = lineBreak.find(">>>"); prompt != std::string::npos) {
        lineBreak.replace(prompt, 3, "...");
    }
    return Replacements{
        {{stmt.span.begin, stmt.span.begin}, fmt::format("with {}:{}{}", manager, lineBreak, indentStep())}};
}

} // namespace retrograde::python
