#include "core/analysis/fixes/patches/syntax.h"

#include "core/python/walk.h"

#include <algorithm>

namespace retrograde::fixes {
namespace {

void addTargets(const Expr& target, std::vector<const Expr*>& targets) {
    if (target.kind != ExprKind::Tuple && target.kind != ExprKind::List && target.kind != ExprKind::Starred) {
        targets.push_back(&target);
        return;
    }
    for (const Expr* item : target.operands) {
        addTargets(*item, targets);
    }
}

std::vector<const Expr*> targetsOf(const Stmt& stmt) {
    std::vector<const Expr*> targets;
    if (stmt.kind == StmtKind::Assign || stmt.kind == StmtKind::Augmented) {
        for (const Expr* target : stmt.targets) {
            addTargets(*target, targets);
        }
    }
    return targets;
}

std::string marginOf(const SourceMap& map, const Stmt& stmt) {
    const std::string line = map.text(map.source().line(map.source().position(stmt.span.begin).line));
    return line.substr(0, line.find_first_not_of(" \t"));
}

} // namespace

bool isAssignable(const Expr& expr) {
    return expr.kind == ExprKind::Name || (expr.kind == ExprKind::Attribute && expr.text != "data") ||
           expr.kind == ExprKind::Subscript;
}

bool isPath(const Expr& expr) {
    return expr.root().kind == ExprKind::Name;
}

bool isCallOf(const Expr* expr, std::initializer_list<std::string_view> names) {
    return expr != nullptr && expr->kind == ExprKind::Call && (*expr)[0].lastNameIsAnyOf(names);
}

const Expr* wholeCall(const Stmt& stmt) {
    return stmt.kind == StmtKind::Expression && stmt.value->kind == ExprKind::Call ? stmt.value : nullptr;
}

bool isLoop(const Stmt& stmt) {
    return stmt.kind == StmtKind::For || stmt.kind == StmtKind::While;
}

const Expr* keywordOf(const Expr& call, std::string_view name) {
    const auto found = std::find_if(call.operands.begin(), call.operands.end(), [&](const Expr* argument) {
        return argument->kind == ExprKind::Keyword && argument->text == name;
    });
    return found == call.operands.end() ? nullptr : *found;
}

const Expr* argumentOf(const Expr& call, std::string_view name, std::size_t position) {
    if (const Expr* keyword = keywordOf(call, name)) {
        return keyword->operands[0];
    }
    const bool isPositional = position + 1 < call.operands.size() && call[position + 1].kind != ExprKind::Keyword &&
                              call[position + 1].kind != ExprKind::Starred &&
                              call[position + 1].kind != ExprKind::DoubleStarred;
    return isPositional ? call.operands[position + 1] : nullptr;
}

Statements statementsWithin(const Stmt& stmt) {
    Statements all{&stmt};
    for (std::size_t next = 0; next < all.size(); ++next) {
        for (const python::Block* block : python::blocksOf(*all[next])) {
            all.insert(all.end(), block->begin(), block->end());
        }
    }
    std::ranges::sort(all, {}, [](const Stmt* each) { return each->span.begin; });
    return all;
}

std::vector<const Expr*> expressionsWithin(const Stmt& stmt) {
    std::vector<const Expr*> all;
    for (const Stmt* each : statementsWithin(stmt)) {
        const std::vector<const Expr*> own = python::expressionsIn(*each);
        all.insert(all.end(), own.begin(), own.end());
    }
    return all;
}

Statements statementsBetween(const Stmt& first, const Stmt* end) {
    const auto from = std::ranges::find(*first.block, &first) + 1;
    return {from, std::find(from, first.block->end(), end)};
}

const python::Block& scopeOf(const SourceMap& map, const Stmt& stmt) {
    return stmt.scope != nullptr ? stmt.scope->body : map.file().body();
}

const Stmt* classOf(const SourceMap& map, const Stmt& stmt) {
    const Stmt* innermost = nullptr;
    for (const Stmt& each : map.file().statements()) {
        if (each.kind == StmtKind::Class && each.span.contains(stmt.span)) {
            innermost = &each;
        }
    }
    return innermost;
}

Paths pathsRead(const SourceMap& map, const Stmt& stmt) {
    Paths paths;
    for (const Stmt* each : statementsWithin(stmt)) {
        const std::vector<const Expr*> targets =
            each->kind == StmtKind::Assign ? targetsOf(*each) : decltype(targets)();
        for (const Expr* expr : python::expressionsIn(*each)) {
            if (isPath(*expr) && std::ranges::count(targets, expr) == 0) {
                paths.insert(map.text(expr->span));
            }
        }
    }
    return paths;
}

Paths pathsBound(const SourceMap& map, const Stmt& stmt) {
    Paths paths;
    for (const Expr* target : targetsOf(stmt)) {
        if (isPath(*target)) {
            paths.insert(map.text(target->span));
        }
    }
    return paths;
}

bool share(const Paths& a, const Paths& b) {
    return std::ranges::any_of(a, [&](const std::string& path) { return b.contains(path); });
}

Statements enclosingStatements(const SourceMap& map, StackId stack) {
    Statements statements;
    for (const Site& site : map.unwind(stack)) {
        for (const Stmt* stmt = site.stmt; stmt != nullptr; stmt = stmt->parent) {
            statements.push_back(stmt);
        }
    }
    return statements;
}

const Stmt* statementIn(const SourceMap& map, StackId stack, const python::Block* block) {
    const Statements statements = enclosingStatements(map, stack);
    const auto found = std::ranges::find(statements, block, &Stmt::block);
    return found == statements.end() ? nullptr : *found;
}

std::pair<const Stmt*, const Stmt*> siblings(const SourceMap& map, StackId first, StackId second) {
    for (const Stmt* one : enclosingStatements(map, first)) {
        if (const Stmt* other = statementIn(map, second, one->block)) {
            return other == one ? std::pair<const Stmt*, const Stmt*>() : std::pair(one, other);
        }
    }
    return {};
}

std::string textBeside(const SourceMap& map, const Stmt& stmt, const Stmt& neighbour) {
    const python::Span lastLine = map.source().line(map.source().position(stmt.span.end).line);
    const bool keepsComment = map.isAloneOnItsLines(stmt) && map.isAloneOnItsLines(neighbour);
    std::string text = map.text({stmt.span.begin, keepsComment ? lastLine.end : stmt.span.end});
    const std::string from = "\n" + marginOf(map, stmt);
    const std::string to = "\n" + marginOf(map, neighbour);
    for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
        text.replace(at, from.size(), to);
    }
    return text;
}

Replacements moveAfter(const SourceMap& map, const Stmt& stmt, const Stmt& neighbour) {
    return {map.remove(stmt), map.insertAfter(neighbour, textBeside(map, stmt, neighbour))};
}

Replacements moveBefore(const SourceMap& map, const Stmt& stmt, const Stmt& neighbour) {
    return {map.remove(stmt), map.insertBefore(neighbour, textBeside(map, stmt, neighbour))};
}

std::string nnMember(const SourceMap& map, std::string_view name, Replacements& replacements) {
    const std::string path = "nn." + std::string(name);
    const bool hasNn = map.isImported(Expr{.kind = ExprKind::Name, .text = "nn"});
    return hasNn ? path : map.torchMember(path, replacements);
}

} // namespace retrograde::fixes
