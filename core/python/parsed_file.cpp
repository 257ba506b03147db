#include "core/python/parsed_file.h"

#include "core/python/parse.h"
#include "core/python/walk.h"

#include <algorithm>

namespace retrograde::python {
namespace {

/// More than Python itself allows: 200 brackets within 100 blocks.
constexpr int kMostNesting = 400;

uint32_t endOf(const Site& site) {
    return site.expr != nullptr ? site.expr->span.end : site.stmt->span.end;
}

bool runsCodeWithoutBlocks(const Stmt& stmt) {
    const bool onlyNames = stmt.kind == StmtKind::Global || stmt.kind == StmtKind::Nonlocal ||
                           stmt.kind == StmtKind::Import || stmt.kind == StmtKind::ImportFrom;
    return stmt.header == stmt.span && !onlyNames;
}

std::string textThatSpansCanAddress(const SourceFile& file) {
    return file.text().size() <= INT32_MAX ? file.text() : std::string();
}

} // namespace

ParsedFile::ParsedFile(const SourceFile& file) : module_(textThatSpansCanAddress(file)) {
    try {
        parse(module_, kMostNesting);
    } catch (const ParseError&) {
        module_.statements.clear();
        module_.expressions.clear();
        module_.functions.clear();
        return;
    }
    sites_.reserve(module_.statements.size() + module_.expressions.size());
    for (const Stmt& stmt : module_.statements) {
        noteImports(stmt);
        sites_.push_back({&stmt});
        for (const Expr* expr : expressionsIn(stmt)) {
            sites_.push_back({&stmt, expr});
        }
    }
    std::ranges::stable_sort(sites_, {}, endOf);
}

void ParsedFile::noteImports(const Stmt& stmt) {
    if (stmt.kind != StmtKind::Import && stmt.kind != StmtKind::ImportFrom) {
        return;
    }
    for (const Clause& clause : stmt.clauses) {
        if (clause.target == nullptr) {
            continue;
        }
        imported_.insert(clause.target->text);
        const std::string& boundModule = clause.hasAlias ? clause.test->text : clause.target->text;
        if (stmt.kind == StmtKind::Import && boundModule == "torch") {
            torchName_ = clause.target->text;
        }
    }
}

Site ParsedFile::siteOf(const retrograde::Span& span) const {
    if (span.column < 0 || span.endColumn < 0) {
        return siteOfLine(span.line);
    }
    if (!hasLine(span.line) || !hasLine(span.endLine)) {
        return {};
    }
    const uint32_t begin = source().line(span.line).begin + span.column;
    const uint32_t end = source().line(span.endLine).begin + span.endColumn;
    Site statement;
    for (const Site& site : std::ranges::equal_range(sites_, end, {}, endOf)) {
        if (site.expr != nullptr && (site.expr->site.begin == begin || site.expr->span.begin == begin)) {
            return site;
        }
        if (site.expr == nullptr && (site.stmt->span.begin == begin || site.stmt->header.begin == begin)) {
            statement = site;
        }
    }
    return statement;
}

Site ParsedFile::siteOfLine(int line) const {
    std::vector<const Stmt*> candidates = statementsOn(line);
    std::erase_if(candidates,
                  [&](const Stmt* stmt) { return !runsCodeWithoutBlocks(*stmt) || lineOf(stmt->span.begin) != line; });
    if (candidates.size() != 1) {
        return {};
    }
    const Stmt* stmt = candidates[0];
    return {stmt, stmt->kind == StmtKind::Expression ? stmt->value : nullptr};
}

std::vector<const Stmt*> ParsedFile::statementsOn(int line) const {
    std::vector<const Stmt*> found;
    if (!hasLine(line)) {
        return found;
    }
    const Span text = source().line(line);
    const auto search = [&](const Block& block) {
        auto next = std::ranges::partition_point(block, [&](const Stmt* stmt) { return stmt->span.end <= text.begin; });
        for (; next != block.end() && (*next)->span.overlaps(text); ++next) {
            found.push_back(*next);
        }
    };
    search(module_.body);
    for (size_t next = 0; next < found.size(); ++next) {
        for (const Block* block : blocksOf(*found[next])) {
            search(*block);
        }
    }
    return found;
}

std::vector<const Expr*> ParsedFile::expressionsOn(int line) const {
    std::vector<const Expr*> found;
    for (const Stmt* stmt : statementsOn(line)) {
        const Span text = source().line(line);
        for (const Expr* top : childrenOf(*stmt)) {
            const bool sharesHeader = stmt->header.overlaps(text) && stmt->header.contains(top->span);
            if (sharesHeader || top->outer.overlaps(text)) {
                const std::vector<const Expr*> within = expressionsIn(*top);
                found.insert(found.end(), within.begin(), within.end());
            }
        }
    }
    return found;
}

bool ParsedFile::isImported(const Expr& expr) const {
    return expr.root().kind == ExprKind::Name && imported_.contains(expr.root().text);
}

} // namespace retrograde::python
