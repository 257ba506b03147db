// Patches that have an op computed in another way.

#include "core/analysis/findings/location.h"
#include "core/analysis/fixes/patches/rewrites.h"
#include "core/python/walk.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace retrograde::fixes {
namespace {

/// Null if the file has none, or several.
const Expr* onlyCallOf(const SourceMap& map, std::string_view name) {
    std::vector<const Expr*> calls;
    for (const Stmt& stmt : map.file().statements()) {
        std::ranges::copy_if(python::expressionsIn(stmt), std::back_inserter(calls),
                             [&](const Expr* expr) { return isCallOf(expr, {name}); });
    }
    return calls.size() == 1 ? calls.front() : nullptr;
}

/// `float("-inf")`, `-math.inf` and the like.
bool isMinusInfinity(const Expr& expr) {
    const auto isText = [](const Expr& call, std::string_view text) {
        return isCallOf(&call, {"float"}) && call.operands.size() == 2 && call[1].kind == ExprKind::String &&
               (call[1].text == text || call[1].text == std::string(text) + "inity");
    };
    const bool isNegation = expr.kind == ExprKind::Unary && expr.op == python::Operator::Negate;
    return isText(expr, "-inf") || isText(expr, "-Inf") ||
           (isNegation && (isText(expr[0], "inf") || isText(expr[0], "Inf") || expr[0].lastName() == "inf"));
}

/// "leakyrelu" for both `leaky_relu` and `LeakyReLU`.
std::string plainName(std::string_view name) {
    std::string letters;
    for (const unsigned char letter : name) {
        letters += letter == '_' ? "" : std::string(1, static_cast<char>(std::tolower(letter)));
    }
    return letters;
}

/// Puts the statement into a `with` block, and adds `importLine` unless the file has all of `names`.
Ways runUnder(const Scene& scene, const char* context, std::initializer_list<const char*> names,
              const char* importLine) {
    const Stmt& stmt = *scene.site.stmt;
    std::optional<Replacements> wrapped = stmt.header == stmt.span ? scene.map.wrapInWith(stmt, context) : std::nullopt;
    if (!wrapped) {
        return {};
    }
    const auto isImported = [&](const char* name) {
        return scene.map.isImported(Expr{.kind = ExprKind::Name, .text = name});
    };
    if (!std::ranges::all_of(names, isImported)) {
        wrapped->push_back(scene.map.addImport(importLine));
    }
    return {{*wrapped}};
}

} // namespace

Ways passKeyword(const SourceMap& map, const Expr& call, const std::string& name, const std::string& value) {
    const Expr* given = keywordOf(call, name);
    return {{{given != nullptr ? Replacement{(*given)[0].outer, value} : map.addArgument(call, name + "=" + value)}}};
}

Ways dropInplaceFlag(const Scene& scene) {
    const Sources& sources = scene.trace.sources();
    const Frame& functional = sources.frame(scene.edit.other);
    const bool isByLayer = functional.caller && sources.frame(functional.caller).function == "forward" &&
                           sources.userFrame(scene.edit.other) != functional.caller &&
                           sources.userFrame(scene.edit.other) != scene.edit.other;
    if (!isByLayer || locateInner(scene.trace, scene.edit.other)) {
        return {};
    }
    Replacements replacements;
    for (const Stmt& stmt : scene.map.file().statements()) {
        for (const Expr* call : python::expressionsIn(stmt)) {
            const std::string_view name = call->kind == ExprKind::Call ? (*call)[0].lastName() : "";
            if (name.empty() || name == functional.function.str() ||
                plainName(name) != plainName(functional.function.str())) {
                continue;
            }
            const Expr* flag = keywordOf(*call, "inplace");
            if (flag == nullptr && call->operands.back()->kind == ExprKind::Bool) {
                flag = call->operands.back();
            }
            if (flag != nullptr) {
                replacements.push_back(scene.map.removeArgument(*call, *flag));
            }
        }
    }
    return replacements.empty() ? Ways() : Ways{{replacements}};
}

Ways passZeroInfinity(const Scene& scene) {
    const Expr* call = isCallOf(scene.site.expr, {"ctc_loss"}) ? scene.site.expr : onlyCallOf(scene.map, "CTCLoss");
    return call != nullptr ? passKeyword(scene.map, *call, "zero_infinity", "True") : Ways();
}

Ways disableAutocastCache(const Scene& scene) {
    // The cache lasts as long as the outermost block, whose setting those within it take over.
    const Expr* outermost = nullptr;
    for (const Stmt* stmt : enclosingStatements(scene.map, scene.edit.stack)) {
        for (const python::Clause& clause : stmt->clauses) {
            if (stmt->kind == StmtKind::With && isCallOf(clause.test, {"autocast"})) {
                outermost = clause.test;
            }
        }
    }
    const Expr* call = outermost != nullptr ? outermost : onlyCallOf(scene.map, "autocast");
    return call != nullptr ? passKeyword(scene.map, *call, "cache_enabled", "False") : Ways();
}

Ways dropAttentionWeights(const Scene& scene) {
    const auto& [stmt, call] = scene.site;
    if (call == nullptr || call->kind != ExprKind::Call) {
        return {};
    }
    const Expr* outer = call->parent;
    const bool takesFirst = outer != nullptr && outer->kind == ExprKind::Subscript &&
                            (*outer)[1].kind == ExprKind::Int && (*outer)[1].integer == 0;
    const Expr* pair = stmt->kind == StmtKind::Assign && stmt->value == call ? stmt->targets[0] : nullptr;
    const bool dropsSecond = pair != nullptr && pair->kind == ExprKind::Tuple && pair->operands.size() == 2 &&
                             (*pair)[1].text.starts_with('_');
    return takesFirst || dropsSecond ? passKeyword(scene.map, *call, "need_weights", "False") : Ways();
}

Ways useMathAttention(const Scene& scene) {
    return runUnder(scene, "sdpa_kernel(SDPBackend.MATH)", {"sdpa_kernel", "SDPBackend"},
                    "from torch.nn.attention import SDPBackend, sdpa_kernel");
}

Ways disableCudnn(const Scene& scene) {
    return runUnder(scene, "torch.backends.cudnn.flags(enabled=False)", {"torch"}, "import torch");
}

Ways useFiniteMask(const Scene& scene) {
    const std::vector<const Expr*> all = python::expressionsIn(*scene.site.stmt);
    const auto infinity = std::ranges::find_if(all, [](const Expr* expr) { return isMinusInfinity(*expr); });
    if (infinity == all.end()) {
        return {};
    }
    const Expr* call = scene.site.expr;
    const bool fillsVariable = isCallOf(call, {"masked_fill", "masked_fill_"}) &&
                               (*call)[0].kind == ExprKind::Attribute && isPath((*call)[0]) &&
                               !scene.map.isImported((*call)[0]);
    Replacements replacements;
    const std::string finfo = scene.map.torchMember("finfo", replacements);
    const std::string torch = finfo.substr(0, finfo.find('.'));
    const std::string type =
        fillsVariable ? scene.map.text((*call)[0][0].span) + ".dtype"
                      : fmt::format("{}.{}", torch, dtypeName(scene.trace.layoutOf(scene.edit.tensor).dtype));
    replacements.push_back({(*infinity)->span, fmt::format("{}({}).min", finfo, type)});
    return {{replacements}};
}

Ways passStraightThrough(const Scene& scene) {
    const SourceMap& map = scene.map;
    const Expr* call = scene.site.expr;
    if (!isCallOf(call, {"round", "floor", "ceil", "trunc", "sign"})) {
        return {};
    }
    const bool isMethod = (*call)[0].kind == ExprKind::Attribute && !map.isImported((*call)[0]);
    const Expr* input = isMethod ? (*call)[0].operands[0] : argumentOf(*call, "input", 0);
    if (input == nullptr) {
        return {};
    }
    const bool isWholeValue = call == scene.site.stmt->value;
    std::string name = map.primary(*input);
    std::string rounded = map.text(call->span);
    Replacements replacements;
    // It is written three times, so a call in it is made once, beforehand.
    if (std::ranges::count(python::expressionsIn(*input), ExprKind::Call, &Expr::kind) > 0) {
        name = "unrounded";
        if (map.source().text().find(name) != std::string::npos || scene.site.stmt->header != scene.site.stmt->span) {
            return {};
        }
        replacements.push_back(map.insertBefore(*scene.site.stmt, name + " = " + map.text(input->span)));
        rounded =
            map.text({call->span.begin, input->outer.begin}) + name + map.text({input->outer.end, call->span.end});
    }
    const std::string code = fmt::format("{0} + ({1} - {0}).detach()", name, rounded);
    replacements.push_back({call->span, isWholeValue ? code : "(" + code + ")"});
    return {{replacements}};
}

} // namespace retrograde::fixes
