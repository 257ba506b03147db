#include "core/analysis/inspection/variables.h"

#include "core/analysis/findings/queries.h"
#include "core/python/parsed_file.h"

#include <algorithm>
#include <set>

namespace retrograde {
namespace {

using namespace python;

/// Keeps a step within its time in a long function.
constexpr std::size_t kMostOpsRead = 4000;

bool isSameCall(const Frame& a, const Frame& b) {
    return a.file == b.file && a.function == b.function && a.caller == b.caller;
}

/// Walks back over the ops of one call, an expression at a time.
class Reader {
public:
    Reader(const Trace& trace, StackId frame)
        : trace_(trace), sources_(trace.sources()), call_(sources_.frame(frame)),
          parsed_(ParsedFile::of(sources_.file(call_.file))) {}

    std::vector<SourceVariable> read(std::size_t end) {
        const std::size_t limit = end - std::min(end, kMostOpsRead);
        bool hasEntered = false;
        while (end > limit) {
            const OpRecord& op = trace_.ops[OpId(end - 1)];
            const StackId frame = op.phase == Phase::Program ? frameIn(op.stack) : StackId();
            if (!frame) {
                if (hasEntered && op.phase == Phase::Program && !op.run) {
                    break;
                }
                --end;
                continue;
            }
            if (startsEarlierCall(frame)) {
                break;
            }
            hasEntered = true;
            std::size_t first = end - 1;
            while (first > limit && isAt(OpId(first - 1), frame)) {
                --first;
            }
            readExpression(frame, first, end);
            end = first;
        }
        return std::move(found_);
    }

private:
    StackId frameIn(StackId stack) const {
        while (stack && !isSameCall(sources_.frame(stack), call_)) {
            stack = sources_.frame(stack).caller;
        }
        return stack;
    }

    bool isAt(OpId op, StackId frame) const {
        const StackId own = frameIn(trace_.ops[op].stack);
        return own && sources_.frame(own).span == sources_.frame(frame).span;
    }

    /// Successive calls from one line look like one call, but a `return` ends the earlier, and only a loop goes back.
    bool startsEarlierCall(StackId frame) {
        const Stmt* later = std::exchange(statement_, parsed_.siteOf(sources_.frame(frame).span).stmt);
        if (later == nullptr || statement_ == nullptr || statement_ == later || statement_->scope == nullptr) {
            return false;
        }
        bool isInLoop = false;
        for (const Stmt* outer = statement_; outer != nullptr; outer = outer->parent) {
            isInLoop = isInLoop || outer->kind == StmtKind::For || outer->kind == StmtKind::While;
        }
        return statement_->kind == StmtKind::Return || (statement_->span.begin > later->span.begin && !isInLoop);
    }

    void readExpression(StackId frame, std::size_t first, std::size_t end) {
        const Site site = parsed_.siteOf(sources_.frame(frame).span);
        if (!site) {
            return;
        }
        const auto results = trace_.outputsOf(OpId(end - 1));
        const bool isFinished = end == trace_.ops.size() || !isAt(OpId(end), frame) || repeats(OpId(end), OpId(first));
        if (isFinished && !results.empty()) {
            readAssignment(site, results, frame);
        }
        if (site.expr != nullptr) {
            readOperand(*site.expr, first, end, frame);
        }
    }

    /// Whether an op begins the same expression anew.
    bool repeats(OpId op, OpId first) const {
        return trace_.ops[op].stack == trace_.ops[first].stack && trace_.ops[op].name == trace_.ops[first].name;
    }

    void readAssignment(const Site& site, std::span<const TensorId> results, StackId frame) {
        const Stmt& stmt = *site.stmt;
        if (stmt.kind == StmtKind::Augmented && site.expr == nullptr) {
            add(*stmt.targets[0], results.front(), frame);
        }
        if (stmt.kind != StmtKind::Assign) {
            return;
        }
        for (const Expr* target : stmt.targets) {
            if (site.expr != nullptr && site.expr != stmt.value && site.expr != target) {
                continue;
            }
            const bool unpacks = target->kind == ExprKind::Tuple && target->operands.size() == results.size();
            for (std::size_t i = 0; unpacks && i < results.size(); ++i) {
                add((*target)[i], results[i], frame);
            }
            // Of a layer's op with several results, such as a norm with its statistics, the first is returned.
            if (results.size() == 1 || trace_.tensors[results.front()].origin == Origin::Op) {
                add(*target, results.front(), frame);
            }
        }
    }

    /// In `self.norm(x)` or `x.relu()`, the one tensor that comes from outside and is no parameter is `x`.
    void readOperand(const Expr& expr, std::size_t first, std::size_t end, StackId frame) {
        if (expr.kind != ExprKind::Call) {
            return;
        }
        const Expr& callee = expr[0];
        const bool isMethod = callee.kind == ExprKind::Attribute && callee[0].kind == ExprKind::Name &&
                              callee[0].text != "self" && !parsed_.isImported(callee);
        const Expr* operand = nullptr;
        if (expr.operands.size() == 2 && expr[1].kind == ExprKind::Name && !isMethod) {
            operand = &expr[1];
        } else if (isMethod && trace_.ops[OpId(first)].stack == frame) {
            add(callee[0], tensorArgument(trace_, OpId(first), 0), frame);
        }
        std::set<TensorId> given;
        for (std::size_t op = first; operand != nullptr && op < end; ++op) {
            forEachInput(trace_, OpId(op), [&](std::size_t, TensorId tensor) {
                const TensorRecord& record = trace_.tensors[tensor];
                const bool isModuleState = record.isParameter || record.name.str().find('.') != std::string::npos;
                if (record.born <= trace_.ops[OpId(first)].start && record.origin != Origin::Number && !isModuleState) {
                    given.insert(tensor);
                }
            });
        }
        if (given.size() == 1) {
            add(*operand, *given.begin(), frame);
        }
    }

    void add(const Expr& target, TensorId tensor, StackId frame) {
        if (!tensor || target.root().kind != ExprKind::Name) {
            return;
        }
        std::string name(parsed_.source().text(target.span));
        if (std::ranges::find(found_, name, &SourceVariable::name) == found_.end()) {
            found_.push_back({std::move(name), tensor, frame});
        }
    }

    const Trace& trace_;
    const Sources& sources_;
    const Frame& call_;
    const ParsedFile& parsed_;
    const Stmt* statement_ = nullptr;
    std::vector<SourceVariable> found_;
};

/// The time at which forward is looked at.
EventId forwardMoment(const Trace& trace, StepId step) {
    const Step& at = trace.steps[step];
    if (at.kind != StepKind::Node) {
        return at.event;
    }
    const NodeId node = trace.runs[RunId(at.subject)].node;
    const OpId maker = makerOf(trace, node);
    return maker ? trace.ops[maker].end : trace.nodes[node].born;
}

} // namespace

std::vector<SourceVariable> variablesAt(const Trace& trace, StepId step, StackId frame) {
    if (!step || !frame || !trace.sources().frame(frame).file) {
        return {};
    }
    return Reader(trace, frame).read(firstOpFrom(trace, forwardMoment(trace, step)));
}

bool isInFunctionOf(const Sources& sources, StackId frame, int line) {
    const Frame& own = sources.frame(frame);
    if (!own.file) {
        return false;
    }
    const ParsedFile& parsed = ParsedFile::of(sources.file(own.file));
    const auto functionAt = [&](int number) -> const Function* {
        const std::vector<const Stmt*> statements = parsed.statementsOn(number);
        if (statements.empty()) {
            return nullptr;
        }
        return statements.back()->kind == StmtKind::Def ? statements.back()->function : statements.back()->scope;
    };
    return functionAt(line) == functionAt(own.span.line);
}

TensorId tensorNamed(const Trace& trace, StepId step, StackId frame, std::string_view name) {
    const std::vector<SourceVariable> variables = variablesAt(trace, step, frame);
    if (const auto found = std::ranges::find(variables, name, &SourceVariable::name); found != variables.end()) {
        return found->tensor;
    }
    if (!step) {
        return {};
    }
    constexpr std::string_view kSelf = "self.";
    const Symbol module = trace.sources().moduleOf(frame);
    const bool isOwn = name.starts_with(kSelf) && !module.empty();
    const std::string wanted = isOwn ? module.str() + "." + std::string(name.substr(kSelf.size())) : std::string(name);
    // A function's own variable may share its name with one outside.
    const bool isLocal = frame && trace.sources().frame(frame).caller && wanted.find('.') == std::string::npos;
    const EventId now = trace.steps[step].event;
    const auto found = std::find_if(trace.tensors.rbegin(), trace.tensors.rend(), [&](const TensorRecord& tensor) {
        return tensor.born <= now && tensor.died > now && tensor.name == wanted && (!isLocal || tensor.isParameter);
    });
    return found == trace.tensors.rend() ? TensorId() : trace.tensors.idOf(*found);
}

} // namespace retrograde
