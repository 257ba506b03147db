// Where source code puts a tensor, with its graph, into a container. That is no op, so a run does not show it.

#include "core/analysis/findings/source_text.h"
#include "core/python/parsed_file.h"
#include "core/python/walk.h"

#include <algorithm>

namespace retrograde {
namespace {

using python::Expr;
using python::ExprKind;
using python::ParsedFile;
using python::Stmt;
using python::StmtKind;

/// Whether the value of `outer` still holds the graph of `part`, which is directly within it.
bool keepsGraph(const Expr& outer, const Expr& part) {
    if (outer.kind == ExprKind::Attribute) {
        return outer.lastNameIsAnyOf({"cpu", "clone", "to"});
    }
    if (outer.kind == ExprKind::Call) {
        if (outer[0].kind == ExprKind::Name) {
            return !outer[0].lastNameIsAnyOf({"float", "int", "bool", "str", "len", "id"});
        }
        return outer[0].root().text != "weakref";
    }
    if (outer.kind == ExprKind::Subscript) {
        return &part == outer.operands[0];
    }
    if (outer.kind == ExprKind::Conditional) {
        return &part != outer.operands[0];
    }
    if (outer.function != nullptr) {
        return outer.kind != ExprKind::Lambda && &part == outer.function->result;
    }
    const bool compares = outer.kind == ExprKind::Binary && python::isComparison(outer.op);
    return outer.kind != ExprKind::Field && !compares;
}

/// The expression, and then each one around it for as long as that holds its graph.
std::vector<const Expr*> carriersOf(const Expr& expr) {
    std::vector<const Expr*> carriers{&expr};
    while (carriers.back()->parent != nullptr && keepsGraph(*carriers.back()->parent, *carriers.back())) {
        carriers.push_back(carriers.back()->parent);
    }
    return carriers;
}

/// The call of which `expr` is an argument, or null.
const Expr* callTaking(const Expr& expr) {
    const Expr* outer = expr.parent;
    return outer != nullptr && outer->kind == ExprKind::Call && outer->operands[0] != &expr ? outer : nullptr;
}

/// The parameter of `function` that gets an argument of a call; empty if that cannot be told.
std::string_view parameterFor(const python::Function& function, const Expr& call, const Expr& argument) {
    if (argument.kind == ExprKind::Keyword) {
        return argument.text;
    }
    const std::vector<python::Parameter>& parameters = function.parameters;
    const bool isMethod = !parameters.empty() && parameters[0].name == "self";
    const std::size_t position =
        std::ranges::find(call.operands, &argument) - call.operands.begin() - (isMethod ? 0 : 1);
    return position < parameters.size() ? std::string_view(parameters[position].name) : std::string_view();
}

/// Whether `whole` is `part`, or holds it in tuples, lists and dicts alone.
bool holds(const Expr& whole, const Expr& part) {
    for (const Expr* at = &part; at != &whole; at = at->parent) {
        if (at->parent == nullptr) {
            return false;
        }
        const ExprKind kind = at->parent->kind;
        if (kind != ExprKind::Tuple && kind != ExprKind::List && kind != ExprKind::Dict && kind != ExprKind::Pair) {
            return false;
        }
    }
    return true;
}

/// The targets to which a statement gives `value`, or something that holds it.
std::vector<const Expr*> targetsOf(const Stmt& stmt, const Expr& value) {
    std::vector<const Expr*> found;
    if (stmt.kind != StmtKind::Assign || !holds(*stmt.value, value)) {
        return found;
    }
    const std::vector<Expr*>& items = stmt.value->operands;
    for (const Expr* target : stmt.targets) {
        if (target->kind != ExprKind::Tuple) {
            found.push_back(target);
        } else if (stmt.value == &value) {
            found.insert(found.end(), target->operands.begin(), target->operands.end());
        } else if (target->operands.size() == items.size()) {
            const auto item = std::ranges::find_if(items, [&](const Expr* other) { return holds(*other, value); });
            found.push_back(target->operands[item - items.begin()]);
        }
    }
    return found;
}

bool isKeptOn(std::string_view owner, const Stmt& stmt, const Expr& value) {
    return std::ranges::any_of(targetsOf(stmt, value), [&](const Expr* target) {
        return target->kind == ExprKind::Attribute && target->root().kind == ExprKind::Name &&
               target->root().text == owner;
    });
}

/// Follows a variable from the statement that assigns it, until its block gives it another value.
const Stmt* statementKeeping(const ParsedFile& parsed, const Stmt& assignment, std::string_view variable,
                             std::string_view owner) {
    const auto isVariable = [&](const Expr* expr) { return expr->kind == ExprKind::Name && expr->text == variable; };
    for (const Stmt& stmt : parsed.statements()) {
        if (stmt.scope != assignment.scope || stmt.span.begin < assignment.span.end || stmt.kind != StmtKind::Assign) {
            continue;
        }
        for (const Expr* expr : python::expressionsIn(*stmt.value)) {
            if (isVariable(expr) && isKeptOn(owner, stmt, *expr)) {
                return &stmt;
            }
        }
        if (stmt.block == assignment.block && std::ranges::any_of(stmt.targets, isVariable)) {
            break;
        }
    }
    return nullptr;
}

/// Finds where a file puts values into containers.
class Stores {
public:
    explicit Stores(const SourceFile& file) : parsed_(ParsedFile::of(file)) {}

    /// The `history` of `history.append(value)`, `history[key] = value` or `history += [value]`, or null.
    const Expr* containerOf(const Stmt& stmt, const Expr& value) const {
        if (const Expr* call = callTaking(value)) {
            const Expr& callee = (*call)[0];
            const bool stores = callee.kind == ExprKind::Attribute &&
                                callee.lastNameIsAnyOf(
                                    {"append", "appendleft", "extend", "insert", "add", "update", "put", "setdefault"});
            const bool isOp = parsed_.isImported(callee) && callee.text == "add";
            return stores && !isOp ? callee.operands[0] : nullptr;
        }
        if (&value != stmt.value) {
            return nullptr;
        }
        if (stmt.kind == StmtKind::Augmented) {
            const bool isSequence = value.kind == ExprKind::List || value.kind == ExprKind::Tuple ||
                                    value.kind == ExprKind::ListComprehension;
            return stmt.op == python::Operator::Add && isSequence ? stmt.targets[0] : nullptr;
        }
        const auto item = std::ranges::find(stmt.targets, ExprKind::Subscript, &Expr::kind);
        return item != stmt.targets.end() ? (*item)->operands[0] : nullptr;
    }

    bool isStored(const Stmt& stmt, const Expr& expr) const {
        return std::ranges::any_of(carriersOf(expr),
                                   [&](const Expr* carrier) { return containerOf(stmt, *carrier) != nullptr; });
    }

    /// Searches the statements of one function, from the one that reaches past an offset.
    int find(const python::Function* scope, std::uint32_t from, std::string_view name, int callsLeft) const {
        for (const Stmt& stmt : parsed_.statements()) {
            if (stmt.scope != scope || stmt.span.end <= from || stmt.function != nullptr) {
                continue;
            }
            for (const Expr* expr : python::expressionsIn(stmt)) {
                const bool isEarlierHeader = stmt.header != stmt.span && expr->span.end <= from;
                if (isEarlierHeader || expr->kind == ExprKind::String || parsed_.source().text(expr->span) != name) {
                    continue;
                }
                if (const int line = callsLeft > 0 ? findInCallees(*expr, callsLeft - 1) : 0) {
                    return line;
                }
                if (isStored(stmt, *expr)) {
                    return parsed_.lineOf(stmt.span.begin);
                }
            }
        }
        return 0;
    }

private:
    /// Follows a value into the functions of this file that it is passed to.
    int findInCallees(const Expr& expr, int callsLeft) const {
        for (const Expr* argument : carriersOf(expr)) {
            const Expr* call = callTaking(*argument);
            if (call == nullptr) {
                continue;
            }
            for (const Stmt& def : parsed_.statements()) {
                if (def.kind != StmtKind::Def || def.function->name != (*call)[0].lastName()) {
                    continue;
                }
                const std::string_view parameter = parameterFor(*def.function, *call, *argument);
                if (const int line = find(def.function, def.header.end, parameter, callsLeft)) {
                    return line;
                }
            }
        }
        return 0;
    }

    const ParsedFile& parsed_;
};

} // namespace

int findStore(const SourceFile& file, int fromLine, std::string_view name) {
    constexpr int kMostCalls = 2;
    const ParsedFile& parsed = ParsedFile::of(file);
    const std::vector<const Stmt*> statements = parsed.statementsOn(fromLine);
    if (statements.empty() || name.empty()) {
        return 0;
    }
    return Stores(file).find(statements.back()->scope, parsed.source().line(fromLine).begin, name, kMostCalls);
}

bool isStoredAtOnce(const SourceFile& file, const Span& span) {
    const python::Site site = ParsedFile::of(file).siteOf(span);
    return site.expr != nullptr && Stores(file).isStored(*site.stmt, *site.expr);
}

int findAttributeStore(const SourceFile& file, const Span& span) {
    const ParsedFile& parsed = ParsedFile::of(file);
    const auto [stmt, expr] = parsed.siteOf(span);
    if (stmt == nullptr || stmt->kind != StmtKind::Assign || stmt->scope == nullptr ||
        stmt->scope->parameters.empty()) {
        return 0;
    }
    const std::string& owner = stmt->scope->parameters[0].name;
    const Expr& value = expr != nullptr ? *expr : *stmt->value;
    if (isKeptOn(owner, *stmt, value)) {
        return parsed.lineOf(stmt->span.begin);
    }
    for (const Expr* target : targetsOf(*stmt, value)) {
        const Stmt* store =
            target->kind == ExprKind::Name ? statementKeeping(parsed, *stmt, target->text, owner) : nullptr;
        if (store != nullptr) {
            return parsed.lineOf(store->span.begin);
        }
    }
    return 0;
}

int findStoreInto(const SourceFile& file, std::string_view item) {
    const std::string_view path = item.substr(0, item.find('['));
    const std::string_view name = path.substr(path.rfind('.') + 1);
    if (!item.ends_with(']') || name.empty()) {
        return 0;
    }
    const ParsedFile& parsed = ParsedFile::of(file);
    const Stores stores(file);
    for (const Stmt& stmt : parsed.statements()) {
        for (const Expr* value : python::expressionsIn(stmt)) {
            const Expr* container = stores.containerOf(stmt, *value);
            while (container != nullptr && container->kind == ExprKind::Subscript) {
                container = container->operands[0];
            }
            if (container != nullptr && container->lastName() == name) {
                return parsed.lineOf(stmt.span.begin);
            }
        }
    }
    return 0;
}

} // namespace retrograde
