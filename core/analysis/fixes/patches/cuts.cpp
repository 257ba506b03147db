// Patches of custom Functions, grad modes and cuts in the graph.

#include "core/analysis/findings/wording.h"
#include "core/analysis/fixes/patches/modes.h"
#include "core/analysis/fixes/patches/writer.h"

#include <algorithm>

namespace retrograde::fixes {

void Writer::dropDirty() {
    if (!isCallOf(call(), {"mark_dirty"})) {
        return;
    }
    const Expr& call = *site_.expr;
    if (call.operands.size() == 2 && isWholeStatement()) {
        return offer({map_.remove(*site_.stmt)});
    }
    for (std::size_t i = 1; i < call.operands.size(); ++i) {
        Way way{{map_.removeArgument(call, call[i])}, !isTheTensor(call[i])};
        ways_.insert(way.isGuess ? ways_.end() : ways_.begin(), std::move(way));
    }
}

void Writer::padGradients() {
    const Expr* value = site_.stmt->kind == StmtKind::Return ? site_.stmt->value : nullptr;
    if (value == nullptr) {
        return;
    }
    const bool isTuple = value->kind == ExprKind::Tuple && !value->operands.empty();
    std::string padding;
    for (std::size_t i = isTuple ? value->operands.size() : 1; i < trace_.functions[edit_.function].inputs.size();
         ++i) {
        padding += ", None";
    }
    const std::uint32_t end = (isTuple ? value->operands.back() : value)->outer.end;
    if (!padding.empty()) {
        offer({{{end, end}, padding}});
    }
}

void Writer::renameMode(const std::string& mode) {
    ModeSwitch found{call()};
    if (!isCallOf(call(), {"no_grad", "inference_mode", "set_grad_enabled"})) {
        found =
            findModeSwitch(trace_, edit_.stack, edit_.kind == EditKind::LeaveNoGrad ? Mode::NoGrad : Mode::Inference);
        if (found.frame != trace_.sources().userFrame(edit_.stack)) {
            return;
        }
    }
    if (found.isDecorator && edit_.kind == EditKind::LeaveNoGrad) {
        const std::uint32_t line = map_.source().position(found.manager->span.begin).line;
        offer({{{map_.source().line(line).begin, map_.source().line(line + 1).begin}, ""}});
    } else if (isCallOf(found.manager, {"set_grad_enabled"})) {
        setArgument(*found.manager, "mode", 0, "True");
    } else {
        Replacements replacements;
        const std::string code = map_.torchMember(mode + "()", replacements);
        replacements.push_back({found.manager->span, code});
        offer(std::move(replacements));
    }
}

void Writer::stackCopies() {
    if (!isCallOf(call(), {"tensor", "Tensor", "as_tensor", "FloatTensor"}) || isInPackage() || subject() == nullptr) {
        return;
    }
    const std::string given = map_.text(subject()->span);
    Replacements replacements;
    const bool isOneTensor = isTheTensor(*subject()) && !tensorName(trace_, edit_.tensor).ends_with(']');
    const std::string code =
        isOneTensor ? map_.primary(*subject()) : map_.torchMember("stack(" + given + ")", replacements);
    replacements.push_back({call()->span, code});
    offer(std::move(replacements));
}

void Writer::reconnect() {
    const std::string name = calleeName();
    // The cut must be what is written here, and not something that this line leads to.
    const bool isCut = isCallOf(call(), {"detach", "detach_", "item", "float", "tolist", "numpy", "tensor", "Tensor"});
    if (isInPackage()) {
        return;
    }
    if (site_.expr != nullptr && site_.expr->kind == ExprKind::Attribute && site_.expr->text == "data") {
        offer({{{(*site_.expr)[0].outer.end, site_.expr->span.end}, ""}});
    } else if (!isCut || subject() == nullptr) {
        return;
    } else if (name == "detach_" && isWholeStatement()) {
        offer({map_.remove(*site_.stmt)});
    } else {
        Replacements replacements{{call()->span, map_.primary(*subject())}};
        if (subject() == receiver()) {
            replacements = {{{subject()->outer.end, call()->span.end}, ""}};
        }
        unwrapReentries(replacements);
        offer(std::move(replacements));
    }
}

void Writer::unwrapReentries(Replacements& replacements) const {
    for (const ActionRecord& action : trace_.actions) {
        const Site use =
            action.opcode == Opcode::UseValue && trace_.tensorsOf(trace_.actions.idOf(action))[0] == edit_.tensor
                ? map_.find(action.stack)
                : Site();
        if (use.expr == nullptr || use.expr->kind != ExprKind::Call || (*use.expr)[0].text != "tensor" ||
            use.expr->operands.size() < 2) {
            continue;
        }
        const Expr& number = (*use.expr)[1];
        const Replacement opening{{use.expr->span.begin, number.outer.begin},
                                  number.kind == ExprKind::Binary ? "(" : ""};
        if (number.kind != ExprKind::List && std::count(replacements.begin(), replacements.end(), opening) == 0) {
            replacements.push_back(opening);
            replacements.push_back({{number.outer.end, use.expr->span.end}, opening.text.empty() ? "" : ")"});
        }
    }
}

} // namespace retrograde::fixes
