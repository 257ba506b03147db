#include "core/analysis/fixes/patches/writer.h"

#include <algorithm>

namespace retrograde::fixes {

bool isAssignable(const Expr& expr) {
    return expr.kind == ExprKind::Name || (expr.kind == ExprKind::Attribute && expr.text != "data") ||
           expr.kind == ExprKind::Subscript;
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
    const bool isPositional = position + 1 < call.operands.size() && call[position + 1].kind != ExprKind::Keyword;
    return isPositional ? call.operands[position + 1] : nullptr;
}

void Writer::write() {
    switch (edit_.kind) {
    case EditKind::OutOfPlace:
        return outOfPlace();
    case EditKind::CloneOperand:
        return changeOperand(".clone()");
    case EditKind::DetachOperand:
        return changeOperand(".detach()");
    case EditKind::ClampOperand:
        return clampOperand();
    case EditKind::CloneResult:
        return changeResult(".clone()");
    case EditKind::RequireGrad:
        return changeResult(".requires_grad_()");
    case EditKind::DetachCarried:
        detachAfterBackward();
        return changeOperand(".detach()");
    case EditKind::DetachOutOfPlace:
        return dropUnderscore();
    case EditKind::UnderNoGrad:
        return underNoGrad();
    case EditKind::MoveAfter:
        return moveAfter();
    case EditKind::UpdateInPlace:
        return updateInPlace();
    case EditKind::SingleViews:
        return singleViews();
    case EditKind::LeaveNoGrad:
        return renameMode("enable_grad");
    case EditKind::SoftenToNoGrad:
        return renameMode("no_grad");
    case EditKind::Reconnect:
        return reconnect();
    case EditKind::PadGradients:
        return padGradients();
    case EditKind::RetainGraph:
        return setBackwardFlag("retain_graph", 0, "True");
    case EditKind::ReleaseGraph:
        return releaseGraph();
    case EditKind::CreateGraph:
        return setBackwardFlag("create_graph", 1, "True");
    case EditKind::AllowUnused:
        return allowUnused();
    case EditKind::SumRoot:
    case EditKind::MeanRoot:
    case EditKind::SeedOnes:
    case EditKind::ReshapeSeed:
        return changeRoot();
    case EditKind::NonReentrant:
        return passNonReentrant();
    case EditKind::DropDirty:
        return dropDirty();
    }
}

void Writer::offer(Replacements replacements, bool isGuess) {
    patches_.push_back({std::move(replacements), isGuess});
}

const Expr* Writer::call() const {
    return site_.expr != nullptr && site_.expr->kind == ExprKind::Call ? site_.expr : nullptr;
}

std::string Writer::calleeName() const {
    return call() != nullptr ? (*call())[0].text : "";
}

bool Writer::isWholeStatement() const {
    return site_.stmt->kind == StmtKind::Expression && site_.stmt->value == site_.expr;
}

const Expr* Writer::receiver() const {
    const Expr* callee = call() != nullptr ? call()->operands[0] : nullptr;
    const bool isMethod = callee != nullptr && callee->kind == ExprKind::Attribute && !map_.isImported(*callee) &&
                          callee->text != "apply";
    return isMethod ? callee->operands[0] : nullptr;
}

const Expr* Writer::subject() const {
    return receiver() != nullptr || call() == nullptr ? receiver() : argumentOf(*call(), "input", 0);
}

bool Writer::isStore() const {
    const Expr* top = site_.expr;
    if (top == nullptr) {
        return false;
    }
    while (top->parent != nullptr && top->parent->kind == ExprKind::Tuple) {
        top = top->parent;
    }
    return std::ranges::count(site_.stmt->targets, top) > 0;
}

bool Writer::isInLoopTarget() const {
    if (site_.expr == nullptr) {
        return false;
    }
    const auto holdsSite = [&](const auto& loop) {
        return loop.target != nullptr && loop.target->span.contains(site_.expr->span);
    };
    for (const Expr* outer = site_.expr->parent; outer != nullptr; outer = outer->parent) {
        if (outer->function != nullptr && std::ranges::any_of(outer->function->loops, holdsSite)) {
            return true;
        }
    }
    return std::ranges::any_of(site_.stmt->clauses, holdsSite);
}

Replacement Writer::renameCallee(const std::string& name) const {
    const Expr& callee = (*call())[0];
    return {{callee.span.end - static_cast<std::uint32_t>(callee.text.size()), callee.span.end}, name};
}

void Writer::setArgument(const Expr& call, const std::string& name, std::size_t position, const std::string& value) {
    const Expr* given = argumentOf(call, name, position);
    offer({given != nullptr ? Replacement{given->outer, value} : map_.addArgument(call, name + "=" + value)});
}

} // namespace retrograde::fixes
