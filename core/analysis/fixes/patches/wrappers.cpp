// Patches of what wraps a model: torch.compile and DistributedDataParallel.

#include "core/analysis/fixes/patches/rewrites.h"
#include "core/python/walk.h"

#include <algorithm>

namespace retrograde::fixes {
namespace {

/// `torch.compile`, and not `re.compile`.
bool namesCompile(const SourceMap& map, const Expr& expr) {
    return expr.kind == ExprKind::Attribute && map.text(expr.span) == "torch.compile";
}

/// Takes away one use of `torch.compile` that a statement has, as a call or as a decorator.
Ways waysToUncompile(const SourceMap& map, const Stmt& stmt) {
    Ways ways;
    for (const Expr* expr : python::expressionsIn(stmt)) {
        if (!namesCompile(map, *expr)) {
            continue;
        }
        const bool isCalled =
            expr->parent != nullptr && expr->parent->kind == ExprKind::Call && expr->parent->operands[0] == expr;
        const Expr& whole = isCalled ? *expr->parent : *expr;
        const std::string_view text = map.source().text();
        if (whole.span.end <= stmt.header.begin) {
            const auto begin = static_cast<std::uint32_t>(text.rfind('@', whole.span.begin));
            const auto end =
                static_cast<std::uint32_t>(text.find_first_not_of(" \t", text.find('\n', whole.span.end) + 1));
            ways.push_back({{{{begin, end}, ""}}});
        } else if (const Expr* model = isCalled ? argumentOf(whole, "model", 0) : nullptr) {
            const bool rebinds = stmt.value == &whole && stmt.targets.size() == 1 &&
                                 map.text(stmt.targets[0]->span) == map.text(model->span);
            ways.push_back({{rebinds ? map.remove(stmt) : Replacement{whole.span, map.primary(*model)}}});
        }
    }
    return ways;
}

} // namespace

Ways uncompile(const Scene& scene) {
    Ways ways;
    for (const Stmt& stmt : scene.map.file().statements()) {
        std::ranges::move(waysToUncompile(scene.map, stmt), std::back_inserter(ways));
    }
    for (Way& way : ways) {
        way.isGuess = ways.size() > 1;
    }
    return ways;
}

Ways keepBuffers(const Scene& scene) {
    const Stmt* first = nullptr;
    for (const Stmt& stmt : scene.map.file().statements()) {
        const bool isImport = stmt.kind == StmtKind::Import || stmt.kind == StmtKind::ImportFrom;
        const bool isAtTop = stmt.parent == nullptr && stmt.scope == nullptr;
        if (isAtTop && isImport && scene.map.text(stmt.span).find("torch") != std::string::npos &&
            (first == nullptr || stmt.span.begin < first->span.begin)) {
            first = &stmt;
        }
    }
    if (first == nullptr) {
        return {};
    }
    const std::string code = "import torch._functorch.config" + scene.map.lineBreakFor(*first) +
                             "torch._functorch.config.donated_buffer = False";
    return {{{scene.map.insertAfter(*first, code)}}};
}

Ways findUnused(const Scene& scene) {
    const Expr* call = scene.site.expr;
    return isCallOf(call, {"DistributedDataParallel", "DDP"})
               ? passKeyword(scene.map, *call, "find_unused_parameters", "True")
               : Ways();
}

Ways callWrapper(const Scene& scene) {
    const Expr* call = scene.site.expr;
    if (!isCallOf(call, {"module"}) || (*call)[0].kind != ExprKind::Attribute) {
        return {};
    }
    return {{{{(*call)[0].span, scene.map.text((*call)[0][0].outer)}}}};
}

Ways gatherWithGrad(const Scene& scene) {
    const SourceMap& map = scene.map;
    const Expr* call = wholeCall(*scene.site.stmt);
    const Expr* list = isCallOf(call, {"all_gather"}) ? argumentOf(*call, "tensor_list", 0) : nullptr;
    const Expr* tensor = list != nullptr ? argumentOf(*call, "tensor", 1) : nullptr;
    if (tensor == nullptr || !isAssignable(*list) || argumentOf(*call, "async_op", 3) != nullptr) {
        return {};
    }
    const Expr* group = argumentOf(*call, "group", 2);
    const std::string arguments = map.text(tensor->span) + (group != nullptr ? ", " + map.text(group->span) : "");
    return {
        {{{call->span, map.text(list->span) + " = list(torch.distributed.nn.functional.all_gather(" + arguments + "))"},
          map.addImport("import torch.distributed.nn.functional")}}};
}

} // namespace retrograde::fixes
