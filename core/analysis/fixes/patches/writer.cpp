#include "core/analysis/fixes/patches/writer.h"

#include <fmt/core.h>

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
        return changeOperand(!edit_.high  ? fmt::format(".clamp(min={})", *edit_.low)
                             : !edit_.low ? fmt::format(".clamp(max={})", *edit_.high)
                                          : fmt::format(".clamp({}, {})", *edit_.low, *edit_.high));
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
    default:
        if (call() != nullptr) {
            writeInCall(*call());
        }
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
    while (top != nullptr && map_.parentOf(*top) != nullptr && map_.parentOf(*top)->kind == ExprKind::Tuple) {
        top = map_.parentOf(*top);
    }
    return std::count(site_.stmt->targets.begin(), site_.stmt->targets.end(), top) > 0;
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
