#include "core/analysis/fixes/patches.h"

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/wording.h"
#include "core/ops/ops.h"

#include <fmt/core.h>

#include <algorithm>

namespace retrograde::fixes {
namespace {

using Patches = std::vector<Patch>;

constexpr std::size_t kMostGuesses = 3;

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

/// The value passed for a parameter, by keyword or at its position.
const Expr* argumentOf(const Expr& call, std::string_view name, std::size_t position) {
    if (const Expr* keyword = keywordOf(call, name)) {
        return keyword->operands[0];
    }
    const bool isPositional = position + 1 < call.operands.size() && call[position + 1].kind != ExprKind::Keyword;
    return isPositional ? call.operands[position + 1] : nullptr;
}

void collectNames(const Expr* expr, std::vector<std::string>& names) {
    if (expr != nullptr) {
        if (expr->kind == ExprKind::Name) {
            names.push_back(expr->text);
        }
        for (const Expr* operand : expr->operands) {
            collectNames(operand, names);
        }
    }
}

/// Writes one edit.
class Writer {
public:
    Writer(const Trace& trace, const SourceMap& map, const Edit& edit)
        : trace_(trace), map_(map), edit_(edit), site_(map.find(edit.stack)) {}

    Patches run() {
        if (site_) {
            write();
        }
        return std::move(patches_);
    }

private:
    void write() {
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

    void writeInCall(const Expr& call) {
        const std::size_t retainPosition = receiver() != nullptr ? 1 : calleeName() == "grad" ? 3 : 2;
        switch (edit_.kind) {
        case EditKind::RetainGraph:
            return setArgument(call, "retain_graph", retainPosition, "True");
        case EditKind::ReleaseGraph:
            if (const Expr* keyword = keywordOf(call, "retain_graph")) {
                return offer({map_.removeArgument(call, *keyword)});
            }
            return setArgument(call, "retain_graph", retainPosition, "False");
        case EditKind::AllowUnused:
            return setArgument(call, "allow_unused", 6, "True");
        case EditKind::NonReentrant:
            return setArgument(call, "use_reentrant", call.operands.size(), "False");
        case EditKind::DropDirty:
            return dropDirty(call);
        default:
            return changeRoot(call);
        }
    }

    void offer(Replacements replacements, bool isGuess = false) {
        patches_.push_back({std::move(replacements), isGuess});
    }

    const Expr* call() const {
        return site_.expr != nullptr && site_.expr->kind == ExprKind::Call ? site_.expr : nullptr;
    }
    std::string calleeName() const { return call() != nullptr ? (*call())[0].text : ""; }
    bool isWholeStatement() const {
        return site_.stmt->kind == StmtKind::Expression && site_.stmt->value == site_.expr;
    }

    /// The `x` of `x.method(...)`.
    const Expr* receiver() const {
        const Expr* callee = call() != nullptr ? call()->operands[0] : nullptr;
        const bool isMethod = callee != nullptr && callee->kind == ExprKind::Attribute && !map_.isImported(*callee) &&
                              callee->text != "apply";
        return isMethod ? callee->operands[0] : nullptr;
    }

    /// The first tensor that a call is given.
    const Expr* subject() const {
        return receiver() != nullptr || call() == nullptr ? receiver() : argumentOf(*call(), "input", 0);
    }

    bool isStore() const {
        const Expr* top = site_.expr;
        while (top != nullptr && map_.parentOf(*top) != nullptr && map_.parentOf(*top)->kind == ExprKind::Tuple) {
            top = map_.parentOf(*top);
        }
        return std::count(site_.stmt->targets.begin(), site_.stmt->targets.end(), top) > 0;
    }

    Replacement renameCallee(const std::string& name) const {
        const Expr& callee = (*call())[0];
        return {{callee.span.end - static_cast<std::uint32_t>(callee.text.size()), callee.span.end}, name};
    }

    void setArgument(const Expr& call, const std::string& name, std::size_t position, const std::string& value) {
        const Expr* given = argumentOf(call, name, position);
        offer({given != nullptr ? Replacement{given->outer, value} : map_.addArgument(call, name + "=" + value)});
    }

    // Operands and results.

    void addOperand(const Expr* expr, std::vector<const Expr*>& operands) const {
        if (expr->kind == ExprKind::Keyword || expr->kind == ExprKind::Tuple || expr->kind == ExprKind::List) {
            for (const Expr* item : expr->operands) {
                addOperand(item, operands);
            }
        } else if ((isAssignable(*expr) && !map_.isImported(*expr)) || expr->kind == ExprKind::Attribute ||
                   expr->kind == ExprKind::Call || expr->kind == ExprKind::Binary ||
                   expr->kind == ExprKind::Conditional) {
            operands.push_back(expr);
        }
    }

    std::vector<const Expr*> operands() const {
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

    /// Whether the run shows that the expression gave the edit's tensor, or one that the op took a view of.
    bool isTheTensor(const Expr& expr) const {
        for (TensorId at = edit_.tensor; at; at = trace_.tensors[at].source) {
            const TensorRecord& record = trace_.tensors[at];
            const std::string& name = record.name.str();
            const bool isNamed =
                expr.kind != ExprKind::Call && !name.empty() && expr.text == name.substr(name.rfind('.') + 1);
            const Site birth = map_.find(record.stack);
            if (isNamed || birth.expr == &expr) {
                return true;
            }
            if (birth.expr != site_.expr) {
                break;
            }
        }
        return false;
    }

    bool takesList() const {
        return edit_.op && !trace_.argumentsOf(edit_.op).empty() && trace_.argumentsOf(edit_.op)[0].isTensorList();
    }

    /// Those that may be the edit's tensor, and whether that is a guess.
    std::pair<std::vector<const Expr*>, bool> candidates() const {
        const std::vector<const Expr*> all = operands();
        std::vector<const Expr*> known;
        std::copy_if(all.begin(), all.end(), std::back_inserter(known),
                     [&](const Expr* expr) { return isTheTensor(*expr); });
        if (known.empty() && all.size() == 2 && site_.expr != nullptr && site_.expr->kind == ExprKind::Binary &&
            edit_.op) {
            forEachInput(trace_, edit_.op, [&](std::size_t position, TensorId input) {
                if (input == edit_.tensor && trace_.argumentsOf(edit_.op)[1].isTensor() && position < 2) {
                    known.push_back(all[position]);
                }
            });
        }
        const bool isOnly = all.size() == 1 && trace_.sources().userFrame(edit_.stack) == edit_.stack && !takesList();
        return {known.empty() ? all : known, known.empty() && !isOnly};
    }

    void changeOperand(const std::string& suffix) {
        const auto [operands, isGuess] = candidates();
        Replacements together;
        for (const Expr* operand : operands) {
            together.push_back(map_.append(*operand, suffix));
            if (isGuess && together.size() <= kMostGuesses) {
                offer({together.back()}, true);
            }
        }
        // `x * x` saves both.
        if (!isGuess || (together.size() > 1 && edit_.kind == EditKind::CloneOperand)) {
            offer(together, isGuess);
        }
        if (site_.stmt->kind == StmtKind::Augmented && site_.expr == nullptr && edit_.kind == EditKind::CloneOperand) {
            outOfPlace();
        }
    }

    void changeResult(const std::string& suffix) {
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

    // Writes.

    /// `x = x.clone()` before the statement, for the variable through which it writes.
    void cloneBefore(const Expr* target) {
        std::vector<const Expr*> holders;
        while (target != nullptr && (target->kind == ExprKind::Subscript ||
                                     (target->kind == ExprKind::Attribute && target->text == "data"))) {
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

    void outOfPlace() {
        const Stmt& stmt = *site_.stmt;
        if (stmt.kind == StmtKind::Augmented && (site_.expr == nullptr || isStore())) {
            const Expr& target = *stmt.targets[0];
            cloneBefore(&target);
            const ExprKind kind = stmt.value->kind;
            const bool isAtom = kind == ExprKind::Int || kind == ExprKind::Float;
            const bool bindsTighter = kind == ExprKind::Binary && stmt.op <= script::Operator::Subtract &&
                                      stmt.value->op >= script::Operator::Multiply &&
                                      stmt.value->op <= script::Operator::MatMul;
            const std::string operand =
                isAtom || bindsTighter ? map_.text(stmt.value->outer) : map_.primary(*stmt.value);
            offer({{stmt.span,
                    fmt::format("{0} = {0} {1} {2}", map_.text(target.outer), script::spelling(stmt.op), operand)}});
        } else if (isStore()) {
            cloneBefore(site_.expr);
        } else if (call() != nullptr) {
            dropUnderscore();
        }
    }

    void dropUnderscore() {
        if (subject() == nullptr) {
            return;
        }
        const std::string name = calleeName();
        const std::string plain = name.substr(0, name.size() - 1);
        const Expr* inplace = keywordOf(*call(), "inplace");
        const bool hasTwin = name.ends_with('_') && plain != "zero" && plain != "fill" && plain != "copy" &&
                             plain != "normal" && plain != "uniform" && plain != "bernoulli" &&
                             plain != "exponential" && plain != "random" && !builtinOps().overloadsOf(plain).empty();
        if (inplace == nullptr && !name.ends_with('_')) {
            // A layer that was built with `inplace=True`, or a helper that writes.
            if (const Expr* input = argumentOf(*call(), "input", 0)) {
                offer({map_.append(*input, ".clone()")}, true);
            }
            return;
        }
        const Replacement change = inplace != nullptr ? map_.removeArgument(*call(), *inplace)
                                   : hasTwin          ? renameCallee(plain)
                                                      : map_.append(*subject(), ".clone()");
        if (!isResultUnused()) {
            offer({change});
        } else if (subject()->kind == ExprKind::Name ||
                   (subject()->kind == ExprKind::Attribute && isAssignable(*subject()))) {
            offer({{{site_.stmt->span.begin, site_.stmt->span.begin}, map_.text(subject()->span) + " = "}, change});
        } else {
            cloneBefore(subject());
        }
    }

    /// In `x.mul_(2).add_(1)` as a statement, the result of neither call is used.
    bool isResultUnused() const {
        const Expr* expr = site_.expr;
        while (map_.parentOf(*expr) != nullptr && map_.parentOf(*expr)->kind == ExprKind::Attribute &&
               map_.parentOf(*expr)->text.ends_with('_') && map_.parentOf(*map_.parentOf(*expr)) != nullptr) {
            expr = map_.parentOf(*map_.parentOf(*expr));
        }
        return site_.stmt->kind == StmtKind::Expression && site_.stmt->value == expr;
    }

    void singleViews() {
        constexpr std::size_t kMostViews = 8;
        const auto views = trace_.outputsOf(edit_.op);
        if (subject() == nullptr || !isAssignable(*subject()) || views.size() > kMostViews) {
            return;
        }
        const auto arguments = trace_.argumentsOf(edit_.op);
        const std::int64_t rank = trace_.layoutOf(arguments[0].tensor()).dim();
        const std::int64_t dim = wrapDim(arguments.back().integer(), rank);
        std::string prefix = map_.text(subject()->span) + "[";
        for (std::int64_t skipped = 0; skipped < dim; ++skipped) {
            prefix += ":, ";
        }
        std::string code;
        std::int64_t start = 0;
        for (const TensorId view : views) {
            const bool isSlice = trace_.layoutOf(view).dim() == rank;
            const std::int64_t end = start + (isSlice ? trace_.layoutOf(view).size(dim) : 1);
            code += fmt::format("{}{}{}{}]", code.empty() ? "" : ", ", prefix, start,
                                isSlice ? fmt::format(":{}", end) : "");
            start = end;
        }
        offer({{call()->span, site_.stmt->value == call() ? code : "(" + code + ")"}});
    }

    void underNoGrad() {
        Replacements replacements;
        const std::string manager = map_.torchMember("no_grad()", replacements);
        const bool isOnlyWrite = site_.expr == nullptr || isStore() || isResultUnused();
        if (const auto wrapped = isOnlyWrite ? map_.wrapInWith(*site_.stmt, manager) : std::nullopt) {
            replacements.insert(replacements.end(), wrapped->begin(), wrapped->end());
            offer(std::move(replacements));
        }
    }

    std::vector<const Stmt*> enclosingStatements(StackId stack) const {
        std::vector<const Stmt*> statements;
        for (const Site& site : map_.unwind(stack)) {
            for (const Stmt* stmt = site.stmt; stmt != nullptr; stmt = map_.parentOf(*stmt)) {
                statements.push_back(stmt);
            }
        }
        return statements;
    }

    void moveAfter() {
        for (const Stmt* write : enclosingStatements(edit_.stack)) {
            for (const Stmt* backward : enclosingStatements(trace_.calls[edit_.call].stack)) {
                if (map_.blockOf(*write) == map_.blockOf(*backward)) {
                    if (write->span.end < backward->span.begin) {
                        offer({map_.remove(*write), map_.insertAfter(*backward, map_.text(write->span))});
                    }
                    return;
                }
            }
        }
    }

    // Backward calls.

    /// Detaching at the use would also cut between the time steps within one backward, so this is tried first.
    void detachAfterBackward() {
        const Site backward = map_.find(trace_.calls[edit_.call].stack);
        for (const Site& use : backward ? map_.unwind(edit_.stack) : std::vector<Site>()) {
            if (map_.functionOf(*use.stmt) == map_.functionOf(*backward.stmt)) {
                const std::vector<std::string> names = carriedNames(use);
                // The variable may hold the tensor, or a list or tuple of such tensors.
                for (const char* form : {"{0} = {0}.detach()", "{0} = [part.detach() for part in {0}]"}) {
                    Replacements replacements;
                    for (const std::string& name : names) {
                        replacements.push_back(map_.insertAfter(*backward.stmt, fmt::format(fmt::runtime(form), name)));
                    }
                    if (!names.empty()) {
                        offer(std::move(replacements),
                              names.size() > 1 || names[0] != tensorName(trace_, edit_.tensor));
                    }
                }
                return;
            }
        }
    }

    std::vector<std::string> carriedNames(const Site& use) const {
        std::vector<std::string> read;
        std::vector<std::string> assigned;
        collectNames(use.stmt->value, read);
        for (const Expr* target : use.stmt->targets) {
            collectNames(target, assigned);
        }
        if (const std::string name = tensorName(trace_, edit_.tensor); std::count(read.begin(), read.end(), name) > 0) {
            return {name};
        }
        if (use.stmt->kind != StmtKind::Augmented) {
            std::erase_if(assigned, [&](const std::string& name) {
                return name == "self" || std::count(read.begin(), read.end(), name) == 0;
            });
        }
        if (const auto [operands, isGuess] = candidates(); assigned.empty() && (!isGuess || operands.size() == 1) &&
                                                           use.expr == site_.expr && isAssignable(*operands[0])) {
            assigned.push_back(map_.text(operands[0]->span));
        }
        return assigned;
    }

    /// Of a list of roots or seeds, the one that goes with the edit's tensor.
    const Expr* itemFor(const Expr* expr) const {
        if (expr == nullptr || (expr->kind != ExprKind::List && expr->kind != ExprKind::Tuple)) {
            return expr;
        }
        const std::vector<TensorId>& roots = trace_.calls[edit_.call].roots;
        const std::size_t position = std::find(roots.begin(), roots.end(), edit_.tensor) - roots.begin();
        return position < expr->operands.size() ? expr->operands[position] : nullptr;
    }

    void changeRoot(const Expr& call) {
        const bool isGrad = trace_.calls[edit_.call].isGrad;
        const Expr* root =
            itemFor(receiver() != nullptr ? receiver() : argumentOf(call, isGrad ? "outputs" : "tensors", 0));
        const std::string seedName = receiver() != nullptr ? "gradient" : isGrad ? "grad_outputs" : "grad_tensors";
        const Expr* seed = itemFor(argumentOf(call, seedName, receiver() != nullptr ? 0 : isGrad ? 2 : 1));
        if (root == nullptr) {
            return;
        }
        if (edit_.kind == EditKind::SumRoot || edit_.kind == EditKind::MeanRoot) {
            return offer({map_.append(*root, edit_.kind == EditKind::SumRoot ? ".sum()" : ".mean()")});
        }
        // The root is written out again only if that runs nothing again.
        const bool isName = root->kind == ExprKind::Name;
        const Shape& sizes = trace_.layoutOf(edit_.tensor).sizes;
        const std::string shape = isName ? root->text + ".shape" : shapeText(sizes);
        if (edit_.kind == EditKind::SeedOnes) {
            Replacements replacements;
            const std::string ones =
                map_.torchMember(isName ? "ones_like(" + root->text + ")" : "ones(" + shape + ")", replacements);
            const bool comesFirst = receiver() != nullptr && call.operands.size() == 1;
            replacements.push_back(seed != nullptr ? Replacement{seed->outer, ones}
                                                   : map_.addArgument(call, comesFirst ? ones : seedName + "=" + ones));
            offer(std::move(replacements));
        } else if (seed != nullptr) {
            const bool keepsCount = trace_.layoutOf(edit_.seed).numel() == numel(sizes);
            offer({map_.append(*seed, fmt::format(".{}({})", keepsCount ? "reshape" : "expand", shape))});
        }
    }

    // Custom Functions, modes and cuts.

    void dropDirty(const Expr& call) {
        if (call.operands.size() == 2 && isWholeStatement()) {
            return offer({map_.remove(*site_.stmt)});
        }
        for (std::size_t i = 1; i < call.operands.size(); ++i) {
            Patch patch{{map_.removeArgument(call, call[i])}, !isTheTensor(call[i])};
            patches_.insert(patch.isGuess ? patches_.end() : patches_.begin(), std::move(patch));
        }
    }

    void padGradients() {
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

    void renameMode(const std::string& mode) {
        // A recording places the change of mode at the whole `with`.
        const Expr* manager =
            site_.expr == nullptr && site_.stmt->kind == StmtKind::With && site_.stmt->clauses.size() == 1
                ? site_.stmt->clauses[0].test
                : call();
        const std::string name = manager != nullptr && manager->kind == ExprKind::Call ? (*manager)[0].text : "";
        Replacements replacements;
        if (name == "set_grad_enabled") {
            setArgument(*manager, "mode", 0, "True");
        } else if (name == "no_grad" || name == "inference_mode") {
            const std::string code = map_.torchMember(mode + "()", replacements);
            replacements.push_back({manager->span, code});
            offer(std::move(replacements));
        }
    }

    void reconnect() {
        const std::string name = calleeName();
        if (site_.expr != nullptr && site_.expr->kind == ExprKind::Attribute) {
            offer({{{(*site_.expr)[0].outer.end, site_.expr->span.end}, ""}});
        } else if (subject() == nullptr) {
            return;
        } else if (name == "detach_" && isWholeStatement()) {
            offer({map_.remove(*site_.stmt)});
        } else if ((name == "tensor" || name == "Tensor") &&
                   trace_.program->instructions[edit_.instruction].opcode == Opcode::Input) {
            Replacements replacements;
            const std::string code = map_.torchMember("stack(" + map_.text(subject()->span) + ")", replacements);
            replacements.push_back({call()->span, code});
            offer(std::move(replacements));
        } else {
            Replacements replacements{{call()->span, map_.primary(*subject())}};
            unwrapReentries(replacements);
            offer(std::move(replacements));
        }
    }

    /// A number that was read comes back in through `torch.tensor(number)`, which would cut the graph again.
    void unwrapReentries(Replacements& replacements) const {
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

    const Trace& trace_;
    const SourceMap& map_;
    const Edit& edit_;
    const Site site_;
    Patches patches_;
};

} // namespace

std::vector<Patch> patchesFor(const Trace& trace, const SourceMap& map, const Remedy& remedy) {
    std::vector<Patches> ways;
    std::size_t mostWays = 0;
    for (const Edit& edit : remedy.edits) {
        ways.push_back(Writer(trace, map, edit).run());
        if (ways.back().empty()) {
            return {};
        }
        mostWays = std::max(mostWays, ways.back().size());
    }
    // The edits of one remedy are alike, so the n-th way to write one goes with the n-th way to write the others.
    Patches patches(mostWays);
    for (std::size_t n = 0; n < mostWays; ++n) {
        Replacements& all = patches[n].replacements;
        for (const Patches& own : ways) {
            const Patch& way = own[std::min(n, own.size() - 1)];
            patches[n].isGuess = patches[n].isGuess || way.isGuess;
            for (const Replacement& replacement : way.replacements) {
                if (std::find(all.begin(), all.end(), replacement) == all.end()) {
                    all.push_back(replacement);
                }
            }
        }
    }
    return patches;
}

} // namespace retrograde::fixes
