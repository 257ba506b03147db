// Patches that change what an op is given, or what it gives.

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/fixes/patches/writer.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::fixes {
namespace {

constexpr std::size_t kMostGuesses = 3;

} // namespace

void Writer::addOperand(const Expr* expr, std::vector<const Expr*>& operands) const {
    if (expr == nullptr) {
        return;
    }
    if (expr->kind == ExprKind::Keyword || expr->kind == ExprKind::Tuple || expr->kind == ExprKind::List) {
        for (const Expr* item : expr->operands) {
            addOperand(item, operands);
        }
    } else if ((isAssignable(*expr) && !map_.isImported(*expr)) || expr->kind == ExprKind::Attribute ||
               expr->kind == ExprKind::Call || expr->kind == ExprKind::Binary || expr->kind == ExprKind::Conditional ||
               expr->kind == ExprKind::Await) {
        operands.push_back(expr);
    }
}

std::vector<const Expr*> Writer::operands() const {
    std::vector<const Expr*> operands;
    if (receiver() != nullptr) {
        addOperand(receiver(), operands);
    }
    for (std::size_t i = call() != nullptr ? 1 : 0; site_.expr != nullptr && i < site_.expr->operands.size(); ++i) {
        addOperand(site_.expr->operands[i], operands);
    }
    if ((site_.expr == nullptr || isStore()) && site_.stmt->value != nullptr) {
        addOperand(site_.stmt->value, operands);
    }
    return operands;
}

bool Writer::isTheTensor(const Expr& expr) const {
    for (TensorId at = edit_.tensor; at; at = trace_.tensors[at].source) {
        const TensorRecord& record = trace_.tensors[at];
        const std::string& name = record.name.str();
        const bool isNamed =
            expr.kind != ExprKind::Call && !name.empty() && expr.text == name.substr(name.rfind('.') + 1);
        const Site birth = map_.find(record.stack);
        // What a call of the user's returns is made further in.
        const bool isMadeThere = std::ranges::count(map_.unwind(record.stack), &expr, &Site::expr) > 0 &&
                                 (birth.expr == &expr || !edit_.op || record.born < trace_.ops[edit_.op].start);
        const Expr* variable = variableOf({trace_, map_, edit_, site_}, at, site_.stmt->scope);
        const bool isVariable = variable != nullptr && map_.text(variable->span) == map_.text(expr.span);
        if (isNamed || isMadeThere || isVariable) {
            return true;
        }
        if (birth.expr != site_.expr) {
            break;
        }
    }
    return false;
}

bool Writer::takesList() const {
    return edit_.op && !trace_.argumentsOf(edit_.op).empty() && trace_.argumentsOf(edit_.op)[0].isTensorList();
}

std::pair<std::vector<const Expr*>, bool> Writer::candidates() const {
    const std::vector<const Expr*> all = operands();
    std::vector<const Expr*> known;
    std::copy_if(all.begin(), all.end(), std::back_inserter(known),
                 [&](const Expr* expr) { return isTheTensor(*expr); });
    if (known.empty() && all.size() == 2 && site_.expr != nullptr && site_.expr->kind == ExprKind::Binary && edit_.op) {
        // With a number on its left, Python calls the reflected method of the tensor on its right.
        const auto arguments = trace_.argumentsOf(edit_.op);
        const bool commutes = site_.expr->op == python::Operator::Add || site_.expr->op == python::Operator::Multiply;
        const bool isReflected = trace_.sources().frame(edit_.stack).function.str().starts_with("__r");
        const bool isInOrder = arguments.size() > 1 && !isReflected &&
                               (arguments[1].isTensor() || (!commutes && trace_.inputKind == InputKind::Recording));
        forEachInput(trace_, edit_.op, [&](std::size_t position, TensorId input) {
            if (input == edit_.tensor && isInOrder && position < 2) {
                known.push_back(all[position]);
            }
        });
    }
    if (known.empty() && isInPackage()) {
        return {};
    }
    // Before Python 3.11 a frame has no columns, so the op may be any part of its line.
    const bool isExact =
        trace_.sources().userFrame(edit_.stack) == edit_.stack && trace_.sources().frame(edit_.stack).span.column >= 0;
    const bool isOnly = all.size() == 1 && isExact && !takesList();
    return {known.empty() ? all : known, known.empty() && !isOnly};
}

void Writer::changeOperand(const std::string& suffix) {
    const auto [operands, isGuess] = candidates();
    Replacements together;
    for (const Expr* operand : operands) {
        together.push_back(map_.append(*operand, suffix));
        if (isGuess && together.size() <= kMostGuesses) {
            offer({together.back()}, true);
        }
    }
    // `x * x` saves both.
    if ((!isGuess && !together.empty()) || (together.size() > 1 && edit_.kind == EditKind::CloneOperand)) {
        offer(together, isGuess);
    }
    if (site_.stmt->kind == StmtKind::Augmented && site_.expr == nullptr && edit_.kind == EditKind::CloneOperand) {
        outOfPlace();
    }
}

void Writer::clampOperand() {
    if (edit_.low && edit_.high) {
        changeOperand(fmt::format(".clamp({}, {})", *edit_.low, *edit_.high));
    } else if (edit_.low) {
        changeOperand(fmt::format(".clamp(min={})", *edit_.low));
    } else {
        changeOperand(fmt::format(".clamp(max={})", *edit_.high));
    }
}

void Writer::detachCarried() {
    ways_ = detachState({trace_, map_, edit_, site_});
    // To detach it at its use would also cut between the time steps of one backward call, or lose what is written.
    const bool isWritten = isStore() || trace_.ops[edit_.op].inPlace;
    if (!isWritten && (ways_.empty() || trace_.inputKind == InputKind::ModelFile)) {
        changeOperand(".detach()");
    }
}

void Writer::retainGrad() {
    if (const Expr* variable = variableOf({trace_, map_, edit_, site_}, edit_.tensor, site_.stmt->scope)) {
        offer({map_.insertAfter(*site_.stmt, map_.text(variable->span) + ".retain_grad()")});
    }
}

bool Writer::isInnerResult() const {
    const Sources& sources = trace_.sources();
    if (!edit_.op || sources.userFrame(edit_.stack) == edit_.stack) {
        return false;
    }
    for (OpId next(edit_.op.index + 1); next.index < trace_.ops.size(); ++next.index) {
        if (const OpRecord& op = trace_.ops[next]; op.phase == Phase::Program) {
            return sources.userFrame(op.stack) == sources.userFrame(edit_.stack);
        }
    }
    return false;
}

void Writer::changeResult(const std::string& suffix) {
    if (isInPackage() || isInnerResult()) {
        return;
    }
    const bool isInPlace = edit_.op && trace_.ops[edit_.op].inPlace;
    const Expr* written = site_.expr == nullptr && site_.stmt->kind == StmtKind::Augmented ? site_.stmt->targets[0]
                          : isInPlace && isWholeStatement()                                ? subject()
                                                                                           : nullptr;
    const std::string name = tensorName(trace_, edit_.tensor);
    const bool isOneOfMany = edit_.op ? trace_.outputsOf(edit_.op).size() > 1
                                      : edit_.function && trace_.functions[edit_.function].outputs.size() > 1;
    if (written != nullptr && isAssignable(*written)) {
        offer({map_.insertAfter(*site_.stmt, fmt::format("{0} = {0}{1}", map_.text(written->span), suffix))});
    } else if (isOneOfMany && site_.stmt->kind == StmtKind::Assign && !name.empty()) {
        offer({map_.insertAfter(*site_.stmt, fmt::format("{0} = {0}{1}", name, suffix))});
    } else if (site_.expr != nullptr && !isStore()) {
        offer({map_.append(*site_.expr, suffix)});
    }
}

} // namespace retrograde::fixes
