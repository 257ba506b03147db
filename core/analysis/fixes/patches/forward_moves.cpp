// Patches that run a part of the forward pass at another time.

#include "core/analysis/findings/location.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/fixes/patches/rewrites.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

namespace retrograde::fixes {
namespace {

void add(Replacements& all, const Replacements& more) {
    all.insert(all.end(), more.begin(), more.end());
}

/// An assignment that gives the same result each time that it runs.
bool canRepeat(const SourceMap& map, const Stmt& stmt) {
    return stmt.kind == StmtKind::Assign && !share(pathsBound(map, stmt), pathsRead(map, stmt));
}

/// `forward`, and what is computed from it before `update` and is needed up to `backward`. Empty if none is needed.
Statements outdatedBy(const SourceMap& map, const Stmt& forward, const Stmt& update, const Stmt& backward) {
    Statements dependent{&forward};
    Paths outdated = pathsBound(map, forward);
    for (const Stmt* stmt : statementsBetween(forward, &update)) {
        if (share(pathsRead(map, *stmt), outdated) && !pathsBound(map, *stmt).empty()) {
            dependent.push_back(stmt);
            outdated.merge(pathsBound(map, *stmt));
        }
    }
    Paths needed = pathsRead(map, backward);
    for (const Stmt* stmt : statementsBetween(update, &backward)) {
        if (wholeCall(*stmt) == nullptr) {
            needed.merge(pathsRead(map, *stmt));
        }
    }
    Statements again;
    for (const Stmt* stmt : std::views::reverse(dependent)) {
        if (share(pathsBound(map, *stmt), needed)) {
            again.insert(again.begin(), stmt);
            needed.merge(pathsRead(map, *stmt));
        }
    }
    return again;
}

/// Whether the update at a stack writes to a leaf that a node's gradients flow to.
bool leadsToUpdated(const Trace& trace, NodeId start, StackId update) {
    std::vector<NodeId> pending{start};
    std::unordered_set<NodeId> seen{start};
    while (!pending.empty()) {
        const NodeId node = pending.back();
        pending.pop_back();
        if (trace.nodes[node].kind == NodeKind::AccumulateGrad &&
            std::ranges::any_of(trace.writesTo(trace.tensors[trace.nodes[node].tensor].storage),
                                [&](WriteId write) { return onSameLine(trace, trace.writes[write].stack, update); })) {
            return true;
        }
        for (const EdgeRecord& edge : trace.edgesOf(node)) {
            if (edge.node && seen.insert(edge.node).second) {
                pending.push_back(edge.node);
            }
        }
    }
    return false;
}

/// Detaches what `forward` takes from a network that the update leaves alone, as a discriminator takes a generator's
/// samples. That network is to learn from the later loss only.
Replacements detachOtherNetworks(const Scene& scene, const Stmt& forward) {
    const Trace& trace = scene.trace;
    const SourceMap& map = scene.map;
    const Edit& edit = scene.edit;
    Paths inputs;
    for (const PlannedNode& planned : trace.calls[edit.earlierCall].plan) {
        const NodeRecord& node = trace.nodes[planned.node];
        if (!node.op || statementIn(map, node.stack, forward.block) != &forward) {
            continue;
        }
        forEachInput(trace, node.op, [&](std::size_t, TensorId input) {
            const TensorRecord& tensor = trace.tensors[input];
            const Expr* variable = tensor.gradFn ? variableOf(scene, input, forward.scope) : nullptr;
            if (variable != nullptr && !forward.span.contains(variable->span) &&
                !leadsToUpdated(trace, tensor.gradFn, edit.other)) {
                inputs.insert(map.text(variable->span));
            }
        });
    }
    Replacements replacements;
    for (const Expr* expr : expressionsWithin(forward)) {
        if (isPath(*expr) && inputs.contains(map.text(expr->span))) {
            replacements.push_back(map.append(*expr, ".detach()"));
        }
    }
    return replacements;
}

/// The statements of a block that made the nodes which two calls share. Empty if one also makes a leaf of theirs.
Statements madeOnce(const Scene& scene, const python::Block* block, const python::Block& repeated) {
    const Trace& trace = scene.trace;
    const SourceMap& map = scene.map;
    const Edit& edit = scene.edit;
    const std::uint32_t start = repeated.front()->span.begin;
    Statements made;
    Statements withLeaves;
    for (const PlannedNode& planned : trace.calls[edit.call].plan) {
        const NodeRecord& node = trace.nodes[planned.node];
        if (node.kind == NodeKind::AccumulateGrad) {
            withLeaves.push_back(statementIn(map, trace.tensors[node.tensor].stack, block));
        } else if (node.born < trace.calls[edit.earlierCall].start) {
            made.push_back(statementIn(map, node.stack, block));
        }
    }
    // What the loop or the closure makes is made again anyway.
    const bool isBefore = block->front()->span.begin < start && start < block->back()->span.end;
    std::erase_if(made, [&](const Stmt* stmt) { return stmt == nullptr || (isBefore && stmt->span.end > start); });
    std::ranges::sort(made, {}, [](const Stmt* stmt) { return stmt->span.begin; });
    made.erase(std::unique(made.begin(), made.end()), made.end());
    const bool canMove = std::ranges::all_of(
        made, [&](const Stmt* stmt) { return canRepeat(map, *stmt) && std::ranges::count(withLeaves, stmt) == 0; });
    return canMove ? made : Statements();
}

/// The body of the innermost loop or function around the backward call that comes after a statement in its block.
const python::Block* repeatedBodyAfter(const Scene& scene, const Stmt& once) {
    for (const Stmt* later : statementsBetween(once, nullptr)) {
        for (const Stmt* stmt : enclosingStatements(scene.map, scene.trace.calls[scene.edit.call].stack)) {
            const bool isBody = stmt->parent == nullptr || isLoop(*stmt->parent);
            if (isBody && stmt != later && later->span.contains(stmt->span)) {
                return stmt->block;
            }
        }
    }
    return nullptr;
}

/// For what `__init__` computes from the module's own attributes.
const python::Block* forwardBodyFor(const SourceMap& map, const Stmt& once) {
    const Stmt* owner = classOf(map, once);
    if (owner == nullptr || once.scope->name != "__init__") {
        return nullptr;
    }
    for (const Expr* expr : expressionsWithin(once)) {
        if (expr->kind == ExprKind::Name && expr->text != "self" && !map.isImported(*expr)) {
            return nullptr;
        }
    }
    for (const Stmt* method : owner->function->body) {
        if (method->kind == StmtKind::Def && method->function->name == "forward") {
            return &method->function->body;
        }
    }
    return nullptr;
}

Ways moveInto(const SourceMap& map, const Statements& moved, const python::Block& body) {
    Paths bound;
    for (const Stmt* stmt : moved) {
        bound.merge(pathsBound(map, *stmt));
    }
    const auto reads = [&](const Stmt* stmt) { return share(pathsRead(map, *stmt), bound); };
    const auto reader = std::ranges::find_if(body, reads);
    if (reader == body.end()) {
        return {};
    }
    const python::Span inside{body.front()->span.begin, body.back()->span.end};
    const bool isReadElsewhere = std::ranges::any_of(map.file().statements(), [&](const Stmt& stmt) {
        return !stmt.span.overlaps(inside) && stmt.header == stmt.span && std::ranges::count(moved, &stmt) == 0 &&
               reads(&stmt);
    });
    Replacements replacements;
    for (const Stmt* stmt : moved) {
        replacements.push_back(map.insertBefore(**reader, textBeside(map, *stmt, **reader)));
        if (!isReadElsewhere) {
            replacements.push_back(map.remove(*stmt));
        }
    }
    return {{replacements}};
}

} // namespace

const Expr* variableOf(const Scene& scene, TensorId tensor, const python::Function* scope) {
    for (const auto& [stmt, expr] : scene.map.unwind(scene.trace.tensors[tensor].stack)) {
        const bool isWholeValue = expr == nullptr || expr == stmt->value;
        if (stmt->scope == scope && isWholeValue && !stmt->targets.empty() && isPath(*stmt->targets[0]) &&
            (stmt->kind == StmtKind::Assign || stmt->kind == StmtKind::Augmented)) {
            return stmt->targets[0];
        }
    }
    return nullptr;
}

Ways runAgain(const Scene& scene) {
    const Trace& trace = scene.trace;
    const SourceMap& map = scene.map;
    const Edit& edit = scene.edit;
    const auto [forward, update] = siblings(map, edit.stack, edit.other);
    const Stmt* backward =
        forward != nullptr ? statementIn(map, trace.calls[edit.call].stack, forward->block) : nullptr;
    if (backward == nullptr || forward->span.begin > update->span.begin || update->span.begin >= backward->span.begin) {
        return {};
    }
    const Statements again = outdatedBy(map, *forward, *update, *backward);
    if (again.empty() || again.front() != forward) {
        return {};
    }
    // What nothing else reads before the update is moved, and the rest is copied.
    Replacements replacements;
    Paths readEarly;
    Statements early = statementsBetween(*forward, update);
    early.insert(early.begin(), forward);
    early.push_back(update);
    bool isForwardCopied = false;
    for (const Stmt* stmt : std::views::reverse(early)) {
        const bool runsAgain = std::ranges::count(again, stmt) > 0;
        if (runsAgain && !share(pathsBound(map, *stmt), readEarly)) {
            replacements.push_back(map.remove(*stmt));
            continue;
        }
        if (runsAgain && !canRepeat(map, *stmt)) {
            return {};
        }
        isForwardCopied = stmt == forward;
        readEarly.merge(pathsRead(map, *stmt));
    }
    const Stmt* next = statementsBetween(*update, nullptr).front();
    for (const Stmt* stmt : again) {
        replacements.push_back(map.insertBefore(*next, textBeside(map, *stmt, *next)));
    }
    if (!edit.earlierCall) {
        return {{replacements}};
    }
    if (isForwardCopied) {
        add(replacements, detachOtherNetworks(scene, *forward));
    }
    Ways ways{{replacements}};
    const Expr* earlier = map.find(trace.calls[edit.earlierCall].stack).expr;
    const Expr* retain = isCallOf(earlier, {"backward"}) ? keywordOf(*earlier, "retain_graph") : nullptr;
    if (retain != nullptr && isForwardCopied) {
        replacements.push_back(map.removeArgument(*earlier, *retain));
        ways.insert(ways.begin(), {replacements});
    }
    return ways;
}

Ways moveIntoLoop(const Scene& scene) {
    for (const Stmt* once : enclosingStatements(scene.map, scene.edit.stack)) {
        const python::Block* body = repeatedBodyAfter(scene, *once);
        if (body == nullptr) {
            body = forwardBodyFor(scene.map, *once);
        }
        if (body == nullptr) {
            continue;
        }
        const Statements moved = madeOnce(scene, once->block, *body);
        return moved.empty() ? Ways() : moveInto(scene.map, moved, *body);
    }
    return {};
}

Ways runEarlier(const Scene& scene) {
    const auto both = siblings(scene.map, scene.edit.other, scene.edit.stack);
    const Stmt* saver = both.first;
    const Stmt* writer = both.second;
    if (saver == nullptr || saver->span.begin > writer->span.begin || writer->kind != StmtKind::Assign) {
        return {};
    }
    Statements passed = statementsBetween(*saver, writer);
    passed.push_back(saver);
    // A bare call such as `model.train()` may be what the later statement relies on.
    const bool areIndependent = std::ranges::all_of(passed, [&](const Stmt* stmt) {
        return stmt->kind == StmtKind::Assign && !share(pathsBound(scene.map, *stmt), pathsRead(scene.map, *writer)) &&
               !share(pathsBound(scene.map, *writer), pathsRead(scene.map, *stmt));
    });
    return areIndependent ? Ways{{moveBefore(scene.map, *writer, *saver)}} : Ways();
}

} // namespace retrograde::fixes
