// Patches of how a module or a Function's context keeps a tensor.

#include "core/analysis/fixes/patches/rewrites.h"

#include <algorithm>

namespace retrograde::fixes {
namespace {

Replacements wrap(const Expr& expr, const std::string& callee, Replacements replacements) {
    replacements.push_back({{expr.outer.begin, expr.outer.begin}, callee + "("});
    replacements.push_back({{expr.outer.end, expr.outer.end}, ")"});
    return replacements;
}

bool assignsAttribute(const Stmt& stmt) {
    return stmt.kind == StmtKind::Assign && stmt.targets.size() == 1 && stmt.targets[0]->kind == ExprKind::Attribute;
}

/// The container that a statement makes or adds to.
std::string containerAt(const SourceMap& map, const Stmt& stmt) {
    if (const Expr* call = wholeCall(stmt); isCallOf(call, {"append", "extend", "insert", "update"})) {
        return (*call)[0].kind == ExprKind::Attribute ? map.text((*call)[0][0].span) : "";
    }
    if (stmt.targets.size() != 1) {
        return {};
    }
    const Expr& target = *stmt.targets[0];
    return map.text(target.kind == ExprKind::Subscript ? target[0].span : target.span);
}

/// The assignment that puts a container, or a local variable that comes to be in one, on an attribute.
const Stmt* attributeFor(const SourceMap& map, const Stmt& filling) {
    Paths holders{containerAt(map, filling)};
    Statements all;
    for (const Stmt* top : scopeOf(map, filling)) {
        const Statements within = statementsWithin(*top);
        all.insert(all.end(), within.begin(), within.end());
    }
    for (const Stmt* stmt : all) {
        const bool takesHolder = stmt->header == stmt->span && share(pathsRead(map, *stmt), holders);
        if (stmt->span.begin > filling.span.begin && takesHolder && !holders.rbegin()->starts_with("self.")) {
            holders = {containerAt(map, *stmt)};
        }
    }
    const auto found = std::ranges::find_if(
        all, [&](const Stmt* stmt) { return assignsAttribute(*stmt) && share(pathsBound(map, *stmt), holders); });
    return found == all.end() ? nullptr : *found;
}

bool isDictionary(const Expr& value) {
    return value.kind == ExprKind::Dict || value.kind == ExprKind::DictComprehension ||
           isCallOf(&value, {"dict", "OrderedDict"});
}

} // namespace

Ways registerContainer(const Scene& scene) {
    const SourceMap& map = scene.map;
    for (const Site& frame : map.unwind(scene.edit.stack)) {
        const Stmt* assignment = frame.stmt->scope != nullptr ? attributeFor(map, *frame.stmt) : nullptr;
        // A layer's own `self.weight = Parameter(...)` is no container.
        if (assignment == nullptr || assignment->value == frame.expr) {
            continue;
        }
        const std::string items = isCallOf(frame.expr, {"Parameter"}) ? "Parameter" : "Module";
        const Expr& value = *assignment->value;
        Replacements replacements;
        const std::string kind = nnMember(map, items + (isDictionary(value) ? "Dict" : "List"), replacements);
        if (value.operands.empty() && (value.kind == ExprKind::List || value.kind == ExprKind::Dict)) {
            replacements.push_back({value.outer, kind + "()"});
            return {{replacements}};
        }
        const bool lacksParentheses = value.kind == ExprKind::Tuple && map.text(value.outer).front() != '(';
        if (lacksParentheses) {
            replacements.push_back({value.outer, kind + "([" + map.text(value.outer) + "])"});
            return {{replacements}};
        }
        return {{wrap(value, kind, replacements)}};
    }
    return {};
}

Ways makeParameter(const Scene& scene) {
    const Stmt& stmt = *scene.site.stmt;
    if (!assignsAttribute(stmt)) {
        return {};
    }
    Replacements replacements;
    const std::string parameter = nnMember(scene.map, "Parameter", replacements);
    // In `nn.Parameter(x).to(device)` it moves to the outside.
    for (const Expr* expr : expressionsWithin(stmt)) {
        const Expr* data = isCallOf(expr, {"Parameter"}) ? argumentOf(*expr, "data", 0) : nullptr;
        if (data != nullptr && expr != stmt.value) {
            const std::string code = scene.map.text({stmt.value->span.begin, expr->span.begin}) +
                                     scene.map.primary(*data) + scene.map.text({expr->span.end, stmt.value->span.end});
            replacements.push_back({stmt.value->span, parameter + "(" + code + ")"});
            return {{replacements}};
        }
    }
    return isCallOf(stmt.value, {"Parameter"}) ? Ways() : Ways{{wrap(*stmt.value, parameter, replacements)}};
}

Ways saveForBackward(const Scene& scene) {
    const SourceMap& map = scene.map;
    const Stmt& store = *scene.site.stmt;
    const Stmt* function = classOf(map, store);
    if (!assignsAttribute(store) || function == nullptr || store.value->kind != ExprKind::Name) {
        return {};
    }
    const Expr& attribute = *store.targets[0];
    Replacements replacements{
        {store.span, map.text(attribute[0].span) + ".save_for_backward(" + map.text(store.value->span) + ")"}};
    for (const Expr* expr : expressionsWithin(*function)) {
        // A second call would take the place of the first.
        if (isCallOf(expr, {"save_for_backward"})) {
            return {};
        }
        const bool isRead = expr->kind == ExprKind::Attribute && expr != &attribute && expr->text == attribute.text &&
                            (*expr)[0].kind == ExprKind::Name && !map.isImported(*expr);
        if (isRead) {
            replacements.push_back({expr->span, (*expr)[0].text + ".saved_tensors[0]"});
        }
    }
    return {{replacements}};
}

} // namespace retrograde::fixes
