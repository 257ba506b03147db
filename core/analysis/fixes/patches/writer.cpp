#include "core/analysis/fixes/patches/writer.h"

#include "core/analysis/findings/location.h"

#include <algorithm>

namespace retrograde::fixes {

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
        return detachCarried();
    case EditKind::DetachOutOfPlace:
        return dropUnderscore();
    case EditKind::UnderNoGrad:
        return underNoGrad();
    case EditKind::MoveAfter:
        return moveAfterBackward();
    case EditKind::UpdateInPlace:
        return updateInPlace();
    case EditKind::SingleViews:
        return singleViews();
    case EditKind::LeaveNoGrad:
        return renameMode("enable_grad");
    case EditKind::SoftenToNoGrad:
        return renameMode("no_grad");
    case EditKind::StackCopies:
        return stackCopies();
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
    case EditKind::ConvertOperand:
        return changeOperand(edit_.suffix);
    case EditKind::ConvertResult:
        return changeResult(edit_.suffix);
    case EditKind::RetainGrad:
        return retainGrad();
    case EditKind::DropInplaceFlag:
        return rewrite(dropInplaceFlag);
    case EditKind::RunAgain:
        return rewrite(runAgain);
    case EditKind::MoveIntoLoop:
        return rewrite(moveIntoLoop);
    case EditKind::RunEarlier:
        return rewrite(runEarlier);
    case EditKind::ClearList:
        return rewrite(clearList);
    case EditKind::RemoveClearing:
        return rewrite(removeClearing);
    case EditKind::ClearAfterStep:
        return rewrite(clearAfterStep);
    case EditKind::AddClearing:
        return rewrite(addClearing);
    case EditKind::AddBackward:
        return rewrite(addBackward);
    case EditKind::AddStep:
        return rewrite(addStep);
    case EditKind::ClipBeforeStep:
        return rewrite(clipBeforeStep);
    case EditKind::UnscaleBeforeClip:
        return rewrite(unscaleBeforeClip);
    case EditKind::BuildOptimizerLater:
        return rewrite(buildOptimizerLater);
    case EditKind::RegisterContainer:
        return rewrite(registerContainer);
    case EditKind::MakeParameter:
        return rewrite(makeParameter);
    case EditKind::SaveForBackward:
        return rewrite(saveForBackward);
    case EditKind::ZeroInfinity:
        return rewrite(passZeroInfinity);
    case EditKind::DisableAutocastCache:
        return rewrite(disableAutocastCache);
    case EditKind::DropAttentionWeights:
        return rewrite(dropAttentionWeights);
    case EditKind::MathAttention:
        return rewrite(useMathAttention);
    case EditKind::DisableCudnn:
        return rewrite(disableCudnn);
    case EditKind::FiniteMask:
        return rewrite(useFiniteMask);
    case EditKind::StraightThrough:
        return rewrite(passStraightThrough);
    case EditKind::KeepBuffers:
        return rewrite(keepBuffers);
    case EditKind::Uncompile:
        return rewrite(uncompile);
    case EditKind::FindUnused:
        return rewrite(findUnused);
    case EditKind::CallWrapper:
        return rewrite(callWrapper);
    case EditKind::GatherWithGrad:
        return rewrite(gatherWithGrad);
    }
}

void Writer::rewrite(Ways (*find)(const Scene&)) {
    ways_ = find({trace_, map_, edit_, site_});
}

void Writer::offer(Replacements replacements, bool isGuess) {
    ways_.push_back({std::move(replacements), isGuess});
}

const Expr* Writer::call() const {
    return site_.expr != nullptr && site_.expr->kind == ExprKind::Call ? site_.expr : nullptr;
}

std::string Writer::calleeName() const {
    return call() != nullptr ? (*call())[0].text : "";
}

bool Writer::isInPackage() const {
    return static_cast<bool>(locateInner(trace_, edit_.stack));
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
