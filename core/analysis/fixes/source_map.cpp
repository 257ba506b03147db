#include "core/analysis/fixes/source_map.h"

#include "core/autograd/options.h"
#include "core/load/script/syntax/parser.h"

#include <fmt/core.h>

#include <algorithm>

namespace retrograde::fixes {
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

SourceMap::SourceMap(const Sources& sources, FileId file)
    : sources_(sources), file_(file), module_(sources.file(file).text()) {
    try {
        script::parse(module_, static_cast<int>(Limits().nesting));
    } catch (const script::Rejection&) {
        return;
    }
    index(module_.body, nullptr, nullptr);
}

void SourceMap::index(const script::Block& block, const Stmt* parent, const script::Function* function) {
    for (const Stmt* stmt : block) {
        places_[stmt] = {parent, &block, function};
        sites_.emplace(stmt->span.end, Site{stmt});
        for (const Expr* target : stmt->targets) {
            index(target, nullptr, *stmt);
        }
        index(stmt->value, nullptr, *stmt);
        index(stmt->message, nullptr, *stmt);
        for (const script::Clause& clause : stmt->clauses) {
            if ((stmt->kind == StmtKind::Import || stmt->kind == StmtKind::ImportFrom) && clause.target != nullptr) {
                imported_.insert(clause.target->text);
                const bool bindsTorch =
                    clause.test->text == "torch" || (clause.test->integer != 0 && clause.target->text == "torch");
                torchName_ = bindsTorch && stmt->kind == StmtKind::Import ? clause.target->text : torchName_;
            }
            index(clause.test, nullptr, *stmt);
            index(clause.body, stmt, function);
        }
        for (const script::Block* inner : {&stmt->body, &stmt->otherwise, &stmt->finally}) {
            index(*inner, stmt, function);
        }
        if (stmt->function != nullptr) {
            for (const Expr* decorator : stmt->function->decorators) {
                index(decorator, nullptr, *stmt);
            }
            index(stmt->function->body, nullptr, stmt->function);
        }
    }
}

void SourceMap::index(const Expr* expr, const Expr* parent, const Stmt& stmt) {
    if (expr == nullptr || !parents_.emplace(expr, parent).second) {
        return;
    }
    sites_.emplace(expr->span.end, Site{&stmt, expr});
    for (const Expr* operand : expr->operands) {
        index(operand, expr, stmt);
    }
    if (expr->function != nullptr) {
        index(expr->function->result, expr, stmt);
        for (const script::Loop& loop : expr->function->loops) {
            index(loop.iterable, expr, stmt);
        }
    }
}

Site SourceMap::siteOf(const Frame& frame) const {
    const Span& span = frame.span;
    const auto hasLine = [&](int line) { return line >= 1 && line <= static_cast<int>(source().lineCount()); };
    if (frame.file != file_ || !hasLine(span.line) || (span.column >= 0 && !hasLine(span.endLine))) {
        return {};
    }
    if (span.column < 0) {
        return siteOfLine(span.line);
    }
    const std::uint32_t begin = source().line(span.line).begin + span.column;
    Site best;
    for (auto [entry, last] = sites_.equal_range(source().line(span.endLine).begin + span.endColumn); entry != last;
         ++entry) {
        const Site& site = entry->second;
        if (site.expr != nullptr ? site.expr->site.begin == begin || site.expr->span.begin == begin
                                 : site.stmt->span.begin == begin && !best) {
            best = site;
        }
    }
    return best;
}

/// Python before 3.11 gives no columns. The line's one simple statement is then the best that can be had.
Site SourceMap::siteOfLine(int line) const {
    Site found;
    for (const auto& [stmt, place] : places_) {
        if (stmt->kind <= StmtKind::Assert && static_cast<int>(source().position(stmt->span.begin).line) == line) {
            if (found) {
                return {};
            }
            found = {stmt, stmt->kind == StmtKind::Expression ? stmt->value : nullptr};
        }
    }
    return found;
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

const Expr* SourceMap::parentOf(const Expr& expr) const {
    return parents_.at(&expr);
}

bool SourceMap::isImported(const Expr& expr) const {
    const Expr* root = &expr;
    while (root->kind == ExprKind::Attribute) {
        root = root->operands[0];
    }
    return root->kind == ExprKind::Name && imported_.contains(root->text);
}

std::string SourceMap::torchMember(std::string_view name, Replacements& replacements) const {
    if (torchName_.empty()) {
        // After the first import, since nothing may precede one from __future__.
        const auto first = std::find_if(module_.body.begin(), module_.body.end(), [](const Stmt* stmt) {
            return stmt->kind == StmtKind::Import || stmt->kind == StmtKind::ImportFrom;
        });
        replacements.push_back(first != module_.body.end() ? insertAfter(**first, "import torch")
                                                           : insertBefore(*module_.body[0], "import torch"));
    }
    return fmt::format("{}.{}", torchName_.empty() ? "torch" : torchName_, name);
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
    const std::uint32_t end = call.operands.back()->outer.end;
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

script::Span SourceMap::linesOf(const Stmt& stmt) const {
    return {source().line(source().position(stmt.span.begin).line).begin,
            source().line(source().position(stmt.span.end).line).end};
}

bool SourceMap::isAloneOnItsLines(const Stmt& stmt) const {
    const std::string& code = source().code();
    const script::Span lines = linesOf(stmt);
    const std::size_t next = code.find_first_not_of(kBlanks, stmt.span.end);
    return code.find_first_not_of(kBlanks, lines.begin) == stmt.span.begin && (next >= lines.end || code[next] == '#');
}

std::string SourceMap::lineBreakFor(const Stmt& stmt) const {
    const std::string margin = text({linesOf(stmt).begin, stmt.span.begin});
    return std::string(source().newline()) + margin.substr(margin.starts_with("\xEF\xBB\xBF") ? 3 : 0);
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
    if (blockOf(stmt)->size() == 1 || !isAloneOnItsLines(stmt) || firstLine == 1) {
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
    const std::string indent = source().text().find("\n\t") != std::string::npos ? "\t" : "    ";
    return Replacements{{{stmt.span.begin, stmt.span.begin}, fmt::format("with {}:{}{}", manager, lineBreak, indent)}};
}

} // namespace retrograde::fixes
