// Patches for state that is carried from one backward call to the next with its graph.

#include "core/analysis/findings/wording.h"
#include "core/analysis/fixes/patches/rewrites.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::fixes {
namespace {

/// The statements that would detach what a path holds: a tensor, or several. The likelier comes first.
std::vector<std::string> detachments(const Scene& scene, const std::string& path, bool holdsSeveral) {
    const auto arguments = scene.trace.argumentsOf(scene.edit.op);
    const bool isList = !arguments.empty() && arguments[0].isTensorList();
    const std::string one = fmt::format("{0} = {0}.detach()", path);
    std::string several = fmt::format("{0} = tuple(part.detach() for part in {0})", path);
    if (isList || scene.trace.inputKind == InputKind::ModelFile) {
        several = fmt::format("{0} = [part.detach() for part in {0}]", path);
    }
    return holdsSeveral || isList ? std::vector{several, one} : std::vector{one, several};
}

template <class Insert>
Ways detachEach(const Scene& scene, const Paths& paths, bool isGuess, Insert insert) {
    Ways ways(paths.empty() ? 0 : 2, Way{.isGuess = isGuess});
    for (const std::string& path : paths) {
        const std::vector<std::string> forms = detachments(scene, path, paths.size() < scene.edit.count);
        for (std::size_t form = 0; form < ways.size(); ++form) {
            ways[form].replacements.push_back(insert(path, forms[form]));
        }
    }
    return ways;
}

/// What a statement in the scope of the backward call takes from the iteration before.
Ways detachVariables(const Scene& scene, const Stmt& use, const Stmt& backward) {
    const SourceMap& map = scene.map;
    const Paths read = pathsRead(map, use);
    const std::string name = tensorName(scene.trace, scene.edit.tensor);
    Paths carried = pathsBound(map, use);
    std::erase_if(carried, [&](const std::string& path) { return !read.contains(path); });
    if (carried.empty()) {
        // It may be assigned further down, as in `new = cell(x, state)` and then `state = new`.
        for (const Stmt* later : statementsBetween(use, nullptr)) {
            carried.merge(pathsBound(map, *later));
        }
        std::erase_if(carried, [&](const std::string& path) { return !read.contains(path); });
    }
    if (read.contains(name) && (carried.empty() || (carried.contains(name) && carried.size() > scene.edit.count))) {
        carried = {name};
    }
    const bool isGuess = carried.size() > scene.edit.count;
    return detachEach(scene, carried, isGuess,
                      [&](const std::string&, const std::string& code) { return map.insertAfter(backward, code); });
}

/// The attributes of `self` that a statement reads and that its function writes, whole or in part.
Paths statefulAttributes(const SourceMap& map, const Stmt& use) {
    Paths written;
    for (const Stmt* top : scopeOf(map, use)) {
        for (const Stmt* stmt : statementsWithin(*top)) {
            written.merge(pathsBound(map, *stmt));
            for (const Expr* target : stmt->targets) {
                if (target->kind == ExprKind::Subscript && isPath((*target)[0])) {
                    written.insert(map.text((*target)[0].span));
                }
            }
            if (const Expr* call = wholeCall(*stmt); call != nullptr && (*call)[0].kind == ExprKind::Attribute &&
                                                     (*call)[0].text.ends_with('_') && isPath((*call)[0])) {
                written.insert(map.text((*call)[0][0].span));
            }
        }
    }
    const Paths read = pathsRead(map, use);
    std::erase_if(written, [&](const std::string& path) { return !path.starts_with("self.") || !read.contains(path); });
    return written;
}

bool mayBeNone(const SourceMap& map, const std::string& path) {
    return std::ranges::any_of(map.file().statements(), [&](const Stmt& stmt) {
        return stmt.kind == StmtKind::Assign && stmt.value->kind == ExprKind::None &&
               pathsBound(map, stmt).contains(path);
    });
}

/// Just after the function has stored it, if it is then done with it. Else before the function first touches it.
Replacement detachWhereStored(const SourceMap& map, const Stmt& use, const std::string& path, const std::string& code) {
    Statements touching;
    for (const Stmt* stmt : scopeOf(map, use)) {
        if (pathsRead(map, *stmt).contains(path) || pathsBound(map, *stmt).contains(path)) {
            touching.push_back(stmt);
        }
    }
    if (pathsBound(map, *touching.back()).contains(path)) {
        return map.insertAfter(*touching.back(), code);
    }
    if (!mayBeNone(map, path)) {
        return map.insertBefore(*touching.front(), code);
    }
    const std::string lineBreak = map.lineBreakFor(*touching.front());
    return map.insertBefore(*touching.front(),
                            fmt::format("if {} is not None:{}{}{}", path, lineBreak, map.indentStep(), code));
}

/// Whether a site runs in a loop that the backward call is not in, as the time steps of a sequence do.
bool repeatsWithinIteration(const Site& site, const Statements& aroundBackward) {
    for (const Expr* outer = site.expr; outer != nullptr; outer = outer->parent) {
        if (outer->function != nullptr) {
            return true;
        }
    }
    for (const Stmt* outer = site.stmt->parent; outer != nullptr; outer = outer->parent) {
        if (isLoop(*outer) && std::ranges::count(aroundBackward, outer) == 0) {
            return true;
        }
    }
    return false;
}

/// How the caller names the object whose method it calls: `model` in `model(x)` and in `model.step(x)`.
std::string calledObject(const SourceMap& map, const Site& caller, const Stmt& callee) {
    if (caller.expr == nullptr || caller.expr->kind != ExprKind::Call || !isPath((*caller.expr)[0])) {
        return {};
    }
    const Expr& called = (*caller.expr)[0];
    const bool isByName = called.kind == ExprKind::Attribute && called.text == callee.scope->name;
    return map.text(isByName ? called[0].span : called.span);
}

Ways detachAttributes(const Scene& scene, std::span<const Site> frames, const Site& backward) {
    const SourceMap& map = scene.map;
    const Stmt& use = *frames.front().stmt;
    const Paths attributes = use.scope != nullptr ? statefulAttributes(map, use) : Paths();
    const bool isGuess = attributes.size() > scene.edit.count;
    const Statements aroundBackward = enclosingStatements(map, scene.trace.calls[scene.edit.call].stack);
    const auto repeats = [&](const Site& site) { return repeatsWithinIteration(site, aroundBackward); };
    if (std::ranges::none_of(frames.subspan(1), repeats)) {
        return detachEach(scene, attributes, isGuess, [&](const std::string& path, const std::string& code) {
            return detachWhereStored(map, use, path, code);
        });
    }
    // To detach it in the function would also cut between the time steps of one backward call.
    const std::string object = calledObject(map, frames[1], use);
    if (!backward || frames[1].stmt->scope != backward.stmt->scope || object.empty()) {
        return {};
    }
    Paths fromOutside;
    for (const std::string& path : attributes) {
        fromOutside.insert(object + path.substr(path.find('.')));
    }
    return detachEach(scene, fromOutside, isGuess, [&](const std::string&, const std::string& code) {
        return map.insertAfter(*backward.stmt, code);
    });
}

/// The frame of the backward call that is in a scope.
Site backwardIn(const Scene& scene, const python::Function* scope) {
    for (const Site& site : scene.map.unwind(scene.trace.calls[scene.edit.call].stack)) {
        if (site.stmt->scope == scope) {
            return site;
        }
    }
    return {};
}

} // namespace

Ways detachState(const Scene& scene) {
    const std::vector<Site> frames = scene.map.unwind(scene.edit.stack);
    for (std::size_t frame = 0; frame < frames.size(); ++frame) {
        if (const Site backward = backwardIn(scene, frames[frame].stmt->scope)) {
            return detachVariables(scene, *frames[frame].stmt, *backward.stmt);
        }
        const Site backward = frame + 1 < frames.size() ? backwardIn(scene, frames[frame + 1].stmt->scope) : Site();
        if (Ways ways = detachAttributes(scene, std::span(frames).subspan(frame), backward); !ways.empty()) {
            return ways;
        }
    }
    return {};
}

Ways clearList(const Scene& scene) {
    const Expr* list =
        isCallOf(scene.site.expr, {"stack", "cat", "concat", "sum"}) && scene.site.expr->operands.size() > 1
            ? scene.site.expr->operands[1]
            : nullptr;
    const Site backward = backwardIn(scene, scene.site.stmt->scope);
    if (list == nullptr || !isPath(*list) || !backward) {
        return {};
    }
    const std::string path = scene.map.text(list->span);
    const bool isAppendedTo = std::ranges::any_of(scene.map.file().statements(), [&](const Stmt& stmt) {
        const Expr* call = wholeCall(stmt);
        return isCallOf(call, {"append", "extend"}) && (*call)[0].kind == ExprKind::Attribute &&
               (*call)[0][0].lastName() == list->lastName();
    });
    if (!isAppendedTo) {
        return {};
    }
    const Stmt* last = backward.stmt;
    for (const Stmt* later : statementsBetween(*backward.stmt, nullptr)) {
        if (pathsRead(scene.map, *later).contains(path)) {
            last = later;
        }
    }
    return last->kind == StmtKind::Return ? Ways() : Ways{{{scene.map.insertAfter(*last, path + ".clear()")}}};
}

} // namespace retrograde::fixes
