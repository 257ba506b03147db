// Patches that add or move the calls of a training loop.

#include "core/analysis/fixes/patches/rewrites.h"

#include <algorithm>
#include <ranges>

namespace retrograde::fixes {
namespace {

bool isClip(const Stmt& stmt) {
    return std::ranges::any_of(expressionsWithin(stmt), [](const Expr* expr) {
        return isCallOf(expr, {"clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "unscale_"});
    });
}

bool calls(const Stmt& stmt, std::string_view name) {
    return std::ranges::any_of(expressionsWithin(stmt), [&](const Expr* expr) { return isCallOf(expr, {name}); });
}

/// The `object` of `object.method(...)`, or null.
const Expr* receiverOf(const Expr* call, std::string_view method) {
    const bool isMethod = isCallOf(call, {method}) && (*call)[0].kind == ExprKind::Attribute && isPath((*call)[0]);
    return isMethod ? (*call)[0].operands[0] : nullptr;
}

/// Whether a step is written `scaler.step(optimizer)`.
bool isByScaler(const Scene& scene, StackId step) {
    const Sources& sources = scene.trace.sources();
    return std::ranges::any_of(sources.unwind(step), [&](StackId at) {
        return sources.file(sources.frame(at).file).path().ends_with("grad_scaler.py");
    });
}

/// The optimizer that the user's line steps. Null if that line does not say.
const Expr* optimizerAt(const Scene& scene, StackId step) {
    const Expr* call = scene.map.find(step).expr;
    const Expr* receiver = receiverOf(call, "step");
    const Expr* optimizer =
        receiver != nullptr && isByScaler(scene, step) ? argumentOf(*call, "optimizer", 0) : receiver;
    return optimizer != nullptr && isPath(*optimizer) ? optimizer : nullptr;
}

Statements statementsBefore(const Stmt& stmt) {
    return {stmt.block->begin(), std::ranges::find(*stmt.block, &stmt)};
}

/// `loss.backward` or `optimizer.step` as a statement, without its parentheses, in the scope of another.
Ways completeBareCall(const SourceMap& map, const Stmt& near, std::string_view method) {
    for (const Stmt& stmt : map.file().statements()) {
        if (stmt.scope == near.scope && stmt.kind == StmtKind::Expression && stmt.value->kind == ExprKind::Attribute &&
            stmt.value->text == method) {
            return {{{map.append(*stmt.value, "()")}}};
        }
    }
    return {};
}

/// After an update by hand, for each tensor whose `.grad` the statements of its block read.
Ways resetGradients(const SourceMap& map, const Stmt& update) {
    Replacements replacements;
    Paths done;
    for (const Stmt* stmt : std::views::reverse(*update.block)) {
        if (stmt->kind != StmtKind::Augmented && stmt->kind != StmtKind::Assign && stmt != &update &&
            (wholeCall(*stmt) == nullptr || !(*stmt->value)[0].text.ends_with('_'))) {
            continue;
        }
        for (const std::string& path : pathsRead(map, *stmt)) {
            if (path.ends_with(".grad") && done.insert(path).second) {
                replacements.push_back(map.insertAfter(*stmt, path + " = None"));
            }
        }
    }
    return replacements.empty() ? Ways() : Ways{{replacements}};
}

/// The first backward call whose gradients are meant for a step: none comes between it and an earlier step. Null if
/// the step's own block has none, as when it is taken only now and then.
const Stmt* firstBackwardFor(const Stmt& step) {
    const Stmt* first = nullptr;
    const Statements before = statementsBefore(step);
    for (const Stmt* stmt : std::views::reverse(before)) {
        if (first != nullptr && calls(*stmt, "step")) {
            break;
        }
        if (calls(*stmt, "backward")) {
            first = stmt;
        }
    }
    return first;
}

} // namespace

Ways removeClearing(const Scene& scene) {
    const bool isWhole = wholeCall(*scene.site.stmt) == scene.site.expr && isCallOf(scene.site.expr, {"zero_grad"});
    return isWhole ? Ways{{{scene.map.remove(*scene.site.stmt)}}} : Ways();
}

Ways clearAfterStep(const Scene& scene) {
    for (const Site& step : scene.map.unwind(scene.edit.other)) {
        if (step.stmt->scope == scene.site.stmt->scope && step.stmt != scene.site.stmt &&
            !removeClearing(scene).empty()) {
            return {{moveAfter(scene.map, *scene.site.stmt, *step.stmt)}};
        }
    }
    return {};
}

Ways addClearing(const Scene& scene) {
    const SourceMap& map = scene.map;
    const Expr* optimizer = optimizerAt(scene, scene.edit.stack);
    if (optimizer == nullptr) {
        return resetGradients(map, *scene.site.stmt);
    }
    const std::string clearing = map.text(optimizer->span) + ".zero_grad()";
    // A closure runs several times in one step.
    const std::vector<Site> backward = map.unwind(scene.edit.other);
    if (backward.size() > 1 && std::ranges::count(backward, scene.site.expr, &Site::expr) > 0) {
        return {{{map.insertBefore(*backward.front().stmt, clearing)}}};
    }
    if (const Stmt* first = firstBackwardFor(*scene.site.stmt)) {
        return {{{map.insertBefore(*first, clearing)}}};
    }
    return {{{map.insertAfter(*scene.site.stmt, clearing)}}};
}

Ways addBackward(const Scene& scene) {
    const Stmt* step = scene.site.stmt;
    if (Ways ways = completeBareCall(scene.map, *step, "backward"); !ways.empty()) {
        return ways;
    }
    const Expr* loss = scene.edit.tensor ? variableOf(scene, scene.edit.tensor, step->scope) : nullptr;
    if (loss == nullptr || optimizerAt(scene, scene.edit.stack) == nullptr) {
        return {};
    }
    const Statements before = statementsBefore(*step);
    const auto clip = std::ranges::find_if(before, [](const Stmt* stmt) { return isClip(*stmt); });
    return {
        {{scene.map.insertBefore(clip != before.end() ? **clip : *step, scene.map.text(loss->span) + ".backward()")}}};
}

Ways addStep(const Scene& scene) {
    const SourceMap& map = scene.map;
    const Stmt* last = scene.site.stmt;
    if (Ways ways = completeBareCall(map, *last, "step"); !ways.empty()) {
        return ways;
    }
    // The optimizer goes by the name that it was given, if this scope uses that; else by the one that is cleared here.
    const Site built = map.find(scene.edit.other);
    const Paths names = built ? pathsBound(map, *built.stmt) : Paths();
    Paths cleared;
    for (const Stmt* top : scopeOf(map, *last)) {
        for (const Expr* expr : expressionsWithin(*top)) {
            if (const Expr* receiver = receiverOf(expr, "zero_grad")) {
                cleared.insert(map.text(receiver->span));
            }
        }
    }
    const bool isNamedHere = names.size() == 1 && (share(names, cleared) || built.stmt->scope == last->scope);
    if ((!isNamedHere && cleared.size() != 1) || !isCallOf(scene.site.expr, {"backward"})) {
        return {};
    }
    for (const Stmt* later : statementsBetween(*last, nullptr)) {
        if (isClip(*later) || calls(*later, "backward")) {
            last = later;
        }
    }
    return {{{map.insertAfter(*last, *(isNamedHere ? names : cleared).begin() + ".step()")}, !isNamedHere}};
}

Ways clipBeforeStep(const Scene& scene) {
    for (const Site& step : scene.map.unwind(scene.edit.other)) {
        if (step.stmt->scope != scene.site.stmt->scope || !isClip(*scene.site.stmt)) {
            continue;
        }
        // With the `if` that asks whether to clip.
        const Stmt* clip = scene.site.stmt;
        if (clip->parent != nullptr && clip->parent->kind == StmtKind::If && clip->block->size() == 1) {
            clip = clip->parent;
        }
        return {{moveBefore(scene.map, *clip, *step.stmt)}};
    }
    return {};
}

Ways unscaleBeforeClip(const Scene& scene) {
    const SourceMap& map = scene.map;
    const Site step = map.find(scene.edit.other);
    const Expr* optimizer = optimizerAt(scene, scene.edit.other);
    if (optimizer == nullptr || !isByScaler(scene, scene.edit.other)) {
        return {};
    }
    for (const Site& clip : map.unwind(scene.edit.stack)) {
        if (clip.stmt->scope != step.stmt->scope) {
            continue;
        }
        // It may be called only once for each step.
        for (const Stmt* later : statementsBetween(*clip.stmt, nullptr)) {
            if (isCallOf(wholeCall(*later), {"unscale_"})) {
                return {{moveBefore(map, *later, *clip.stmt)}};
            }
        }
        const std::string scaler = map.text(receiverOf(step.expr, "step")->span);
        return {{{map.insertBefore(*clip.stmt, scaler + ".unscale_(" + map.text(optimizer->span) + ")")}}};
    }
    return {};
}

Ways buildOptimizerLater(const Scene& scene) {
    const SourceMap& map = scene.map;
    const auto [optimizer, change] = siblings(map, scene.edit.stack, scene.edit.other);
    if (optimizer == nullptr || optimizer->kind != StmtKind::Assign || optimizer->span.begin > change->span.begin) {
        return {};
    }
    // A scheduler goes with it. If anything else uses it before the change, the move would be wrong.
    Replacements replacements = moveAfter(map, *optimizer, *change);
    Paths bound = pathsBound(map, *optimizer);
    for (const Stmt* stmt : statementsBetween(*optimizer, change)) {
        if (!share(pathsRead(map, *stmt), bound)) {
            continue;
        }
        if (stmt->kind != StmtKind::Assign) {
            return {};
        }
        bound.merge(pathsBound(map, *stmt));
        const Replacements more = moveAfter(map, *stmt, *change);
        replacements.insert(replacements.end(), more.begin(), more.end());
    }
    return share(pathsRead(map, *change), bound) ? Ways() : Ways{{replacements}};
}

} // namespace retrograde::fixes
