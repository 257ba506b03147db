#include "core/load/script/syntax/resolver.h"

#include "core/python/stack_guard.h"

#include <fmt/format.h>

#include <optional>
#include <unordered_map>
#include <unordered_set>

namespace retrograde::script {
namespace {

struct Scope {
    Function* function = nullptr; ///< Null for the module.
    Scope* parent = nullptr;
    bool isClass = false;
    std::unordered_map<std::string, uint32_t> own;
    std::unordered_map<std::string, uint32_t> captured;
    std::unordered_set<std::string> declaredGlobal;
    std::unordered_set<std::string> declaredNonlocal;

    uint32_t addSlot(const std::string& name, bool isShared) const {
        function->slots.push_back({name, isShared});
        return static_cast<uint32_t>(function->slots.size() - 1);
    }

    void bind(const std::string& name) {
        if (function != nullptr && !own.contains(name) && !declaredGlobal.contains(name) &&
            !declaredNonlocal.contains(name)) {
            own[name] = addSlot(name, false);
        }
    }

    /// The slot that holds `name` here, threading it down from an enclosing function where need be.
    std::optional<uint32_t> find(const std::string& name, bool forInnerFunction) {
        if (function == nullptr || declaredGlobal.contains(name)) {
            return std::nullopt;
        }
        if (const auto found = own.find(name); found != own.end() && !(isClass && forInnerFunction)) {
            function->slots[found->second].isShared |= forInnerFunction;
            return found->second;
        }
        if (const auto found = captured.find(name); found != captured.end()) {
            return found->second;
        }
        const auto outerSlot = parent->find(name, true);
        if (!outerSlot) {
            return std::nullopt;
        }
        const uint32_t slot = captured[name] = addSlot(name, true);
        function->captures.push_back({*outerSlot, slot});
        return slot;
    }
};

/// Collects what each scope binds and every use of a name, and only then resolves the uses: an assignment at the end
/// of a function makes the name local from its first line.
class Resolver {
public:
    explicit Resolver(Module& module) : module_(module) {}

    void run() {
        visit(module_.body, scopes_.emplace_back());
        std::unordered_map<std::string, uint32_t> globals;
        for (const auto& [name, scope] : uses_) {
            if (const auto slot = scope->find(name->text, false)) {
                name->binding = {false, *slot};
                continue;
            }
            if (scope->declaredNonlocal.contains(name->text)) {
                throw python::ParseError(name->span,
                                         fmt::format("no enclosing function has a variable '{}'", name->text));
            }
            const auto [entry, isNew] = globals.emplace(name->text, module_.globals.size());
            if (isNew) {
                module_.globals.push_back(name->text);
            }
            name->binding = {true, entry->second};
        }
    }

private:
    void visit(const Block& block, Scope& scope) {
        for (Stmt* stmt : block) {
            visit(*stmt, scope);
        }
    }

    void visit(Stmt& stmt, Scope& scope) {
        for (Expr* target : stmt.targets) {
            if (stmt.kind == StmtKind::Global || stmt.kind == StmtKind::Nonlocal) {
                (stmt.kind == StmtKind::Global ? scope.declaredGlobal : scope.declaredNonlocal).insert(target->text);
            }
            bind(target, scope);
        }
        visit(stmt.value, scope);
        visit(stmt.message, scope);
        for (Expr* base : stmt.bases) {
            visit(base, scope);
        }
        for (const Clause& clause : stmt.clauses) {
            visit(clause.test, scope);
            bind(clause.target, scope);
            visit(clause.body, scope);
        }
        visit(stmt.body, scope);
        visit(stmt.otherwise, scope);
        visit(stmt.finally, scope);
        if (stmt.function != nullptr) {
            visit(*stmt.function, scope, stmt.kind == StmtKind::Class);
        }
    }

    void visit(Function& function, Scope& outer, bool isClass) {
        Scope& scope = scopes_.emplace_back(Scope{&function, &outer, isClass});
        for (Expr* decorator : function.decorators) {
            visit(decorator, outer);
        }
        for (const Parameter& parameter : function.parameters) {
            visit(parameter.fallback, outer);
            scope.bind(parameter.name);
        }
        for (const Loop& loop : function.loops) {
            bind(loop.target, scope);
            visit(loop.iterable, scope);
            for (Expr* condition : loop.conditions) {
                visit(condition, scope);
            }
        }
        visit(function.body, scope);
        visit(function.result, scope);
    }

    void visit(Expr* expr, Scope& scope) {
        if (expr == nullptr) {
            return;
        }
        python::requireStack(expr->span);
        if (expr->kind == ExprKind::Name) {
            uses_.emplace_back(expr, &scope);
        } else if (expr->kind == ExprKind::Walrus) {
            Scope* owner = &scope;
            while (owner->function != nullptr && !owner->function->loops.empty()) {
                owner = owner->parent;
            }
            owner->bind((*expr)[0].text);
        }
        for (size_t index = expr->sharesLeft ? 1 : 0; index < expr->operands.size(); ++index) {
            visit(expr->operands[index], scope);
        }
        if (expr->function != nullptr) {
            visit(*expr->function, scope, false);
        }
    }

    void bind(Expr* target, Scope& scope) {
        if (target == nullptr) {
            return;
        }
        if (target->kind == ExprKind::Tuple || target->kind == ExprKind::List || target->kind == ExprKind::Starred) {
            for (Expr* item : target->operands) {
                bind(item, scope);
            }
            return;
        }
        if (target->kind == ExprKind::Name) {
            scope.bind(target->text);
        }
        visit(target, scope);
    }

    Module& module_;
    std::deque<Scope> scopes_;
    std::vector<std::pair<Expr*, Scope*>> uses_;
};

} // namespace

void resolveNames(Module& module) {
    Resolver(module).run();
}

} // namespace retrograde::script
