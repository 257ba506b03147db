// Patches that change how or when a tensor is written.

#include "core/analysis/fixes/patches/writer.h"
#include "core/analysis/fixes/split_dimension.h"
#include "core/ops/ops.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::fixes {

void Writer::cloneBefore(const Expr* target) {
    std::vector<const Expr*> holders;
    while (target != nullptr &&
           (target->kind == ExprKind::Subscript || (target->kind == ExprKind::Attribute && target->text == "data"))) {
        target = target->operands[0];
        if (isAssignable(*target)) {
            holders.insert(holders.begin(), target);
        }
    }
    for (const Expr* holder : holders) {
        offer({map_.insertBefore(*site_.stmt, fmt::format("{0} = {0}.clone()", map_.text(holder->span)))},
              holders.size() > 1);
    }
}

void Writer::outOfPlace() {
    const Stmt& stmt = *site_.stmt;
    if (isInPackage() && call() == nullptr) {
        return;
    }
    if (stmt.kind == StmtKind::Augmented && (site_.expr == nullptr || isStore())) {
        const Expr& target = *stmt.targets[0];
        cloneBefore(&target);
        const ExprKind kind = stmt.value->kind;
        const bool isAtom = kind == ExprKind::Int || kind == ExprKind::Float;
        const bool bindsTighter = kind == ExprKind::Binary && stmt.op <= python::Operator::Subtract &&
                                  stmt.value->op >= python::Operator::Multiply &&
                                  stmt.value->op <= python::Operator::MatMul;
        const std::string operand = isAtom || bindsTighter ? map_.text(stmt.value->outer) : map_.primary(*stmt.value);
        offer({{stmt.span,
                fmt::format("{0} = {0} {1} {2}", map_.text(target.outer), python::spelling(stmt.op), operand)}});
    } else if (isStore()) {
        cloneBefore(site_.expr);
    } else if (call() != nullptr) {
        dropUnderscore();
    }
}

void Writer::dropUnderscore() {
    if (subject() == nullptr) {
        return;
    }
    const std::string name = calleeName();
    const std::string twin(outOfPlaceMethod(name));
    const Expr* inplace = keywordOf(*call(), "inplace");
    if (inplace == nullptr && !name.ends_with('_')) {
        // A layer that was built with `inplace=True`, or a helper that writes.
        const Expr* input = argumentOf(*call(), "input", 0);
        if (input != nullptr && (!isInPackage() || isTheTensor(*input))) {
            offer({map_.append(*input, ".clone()")}, !isTheTensor(*input));
        }
        return;
    }
    if (isInPackage()) {
        return;
    }
    Replacement change = map_.append(*subject(), ".clone()");
    if (inplace != nullptr) {
        change = map_.removeArgument(*call(), *inplace);
    } else if (!twin.empty()) {
        change = renameCallee(twin);
    }
    if (!isResultUnused()) {
        offer({change});
    } else if (subject()->kind == ExprKind::Name ||
               (subject()->kind == ExprKind::Attribute && isAssignable(*subject()))) {
        offer({{{site_.stmt->span.begin, site_.stmt->span.begin}, map_.text(subject()->span) + " = "}, change});
    } else {
        cloneBefore(subject());
    }
}

bool Writer::isResultUnused() const {
    const Expr* expr = site_.expr;
    const auto isInPlaceMethod = [](const Expr* outer) {
        return outer != nullptr && outer->kind == ExprKind::Attribute && outer->text.ends_with('_');
    };
    while (isInPlaceMethod(expr->parent) && expr->parent->parent != nullptr) {
        expr = expr->parent->parent;
    }
    return site_.stmt->kind == StmtKind::Expression && site_.stmt->value == expr;
}

void Writer::updateInPlace() {
    const Stmt& stmt = *site_.stmt;
    if (stmt.kind != StmtKind::Assign || stmt.targets.size() != 1 || stmt.value != site_.expr ||
        stmt.value->kind != ExprKind::Binary) {
        return;
    }
    const std::string target = map_.text(stmt.targets[0]->span);
    if (target == map_.text((*stmt.value)[0].span)) {
        offer({{stmt.span,
                fmt::format("{} {}= {}", target, python::spelling(stmt.value->op), map_.text((*stmt.value)[1].outer))},
               map_.insertAfter(stmt, target + ".grad = None")});
    }
}

void Writer::singleViews() {
    if (site_.stmt->kind == StmtKind::For && site_.stmt->clauses[0].test == site_.expr && isAssignable(*site_.expr)) {
        return offer({{site_.expr->span,
                       fmt::format("[{0}[index] for index in range(len({0}))]", map_.text(site_.expr->span))}});
    }
    constexpr std::size_t kMostViews = 8;
    const auto views = trace_.outputsOf(edit_.op);
    const std::optional<std::int64_t> along = splitDimension(trace_, edit_.op);
    if (!along || subject() == nullptr || !isAssignable(*subject()) || views.size() > kMostViews) {
        return;
    }
    const auto arguments = trace_.argumentsOf(edit_.op);
    const std::int64_t rank = trace_.layoutOf(arguments[0].tensor()).dim();
    const std::int64_t dim = *along;
    std::string prefix = map_.text(subject()->span) + "[";
    for (std::int64_t skipped = 0; skipped < dim; ++skipped) {
        prefix += ":, ";
    }
    std::string code;
    std::int64_t start = 0;
    for (const TensorId view : views) {
        const bool isSlice = trace_.layoutOf(view).dim() == rank;
        const std::int64_t end = start + (isSlice ? trace_.layoutOf(view).size(dim) : 1);
        code +=
            fmt::format("{}{}{}{}]", code.empty() ? "" : ", ", prefix, start, isSlice ? fmt::format(":{}", end) : "");
        start = end;
    }
    offer({{call()->span, site_.stmt->value == call() ? code : "(" + code + ")"}});
}

void Writer::underNoGrad() {
    Replacements replacements;
    const std::string manager = map_.torchMember("no_grad()", replacements);
    const bool isOnlyWrite = !isInPackage() && (site_.expr == nullptr || isStore() || isResultUnused());
    if (const auto wrapped = isOnlyWrite ? map_.wrapInWith(*site_.stmt, manager) : std::nullopt) {
        replacements.insert(replacements.end(), wrapped->begin(), wrapped->end());
        offer(std::move(replacements));
    }
}

void Writer::moveAfterBackward() {
    const auto [write, backward] = siblings(map_, edit_.stack, trace_.calls[edit_.call].stack);
    if (write != nullptr && write->span.end < backward->span.begin) {
        offer(moveAfter(map_, *write, *backward));
    }
}

} // namespace retrograde::fixes
