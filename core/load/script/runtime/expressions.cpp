#include "core/load/script/runtime/format.h"
#include "core/load/script/runtime/interpreter.h"
#include "core/load/script/runtime/operations.h"

namespace retrograde::script {

/// Runs a comprehension one element at a time. In `sum(f(x) for x in xs)` the calls and the additions alternate, and
/// the order of backward follows from that.
class Interpreter::Generator {
public:
    Generator(Interpreter& interpreter, Frame frame, Next outermost)
        : interpreter_(interpreter), frame_(std::move(frame)), loops_{std::move(outermost)} {}

    Value operator()() {
        const Span site = interpreter_.levels_.back().site;
        Value element = advance() ? interpreter_.evaluate(frame_, *frame_.function->result) : Value();
        interpreter_.moveTo(frame_, site);
        return element;
    }

private:
    bool advance() {
        const std::vector<Loop>& loops = frame_.function->loops;
        while (!loops_.empty()) {
            const Value item = loops_.back()();
            if (!item.isBound()) {
                loops_.pop_back();
            } else if (accepts(loops[loops_.size() - 1], item)) {
                if (loops_.size() == loops.size()) {
                    return true;
                }
                loops_.push_back(iterate(interpreter_.evaluate(frame_, *loops[loops_.size()].iterable)));
            }
        }
        return false;
    }

    bool accepts(const Loop& loop, const Value& item) {
        interpreter_.assign(frame_, *loop.target, item);
        for (const Expr* condition : loop.conditions) {
            if (!interpreter_.test(frame_, *condition)) {
                return false;
            }
        }
        return true;
    }

    Interpreter& interpreter_;
    Frame frame_;
    std::vector<Next> loops_;
};

Value Interpreter::evaluate(Frame& frame, const Expr& expr) {
    switch (expr.kind) {
    case ExprKind::None:
        return nullptr;
    case ExprKind::Bool:
        return expr.integer != 0;
    case ExprKind::Int:
        return expr.integer;
    case ExprKind::Float:
        return expr.real;
    case ExprKind::Name:
        return load(frame, expr);
    default:
        checkStack();
    }
    switch (expr.kind) {
    case ExprKind::Call:
        return evaluateCall(frame, expr);
    case ExprKind::Attribute:
    case ExprKind::Subscript:
    case ExprKind::Unary:
    case ExprKind::Binary:
        return evaluateOperation(frame, expr);
    case ExprKind::Chain:
        return evaluateChain(frame, expr);
    case ExprKind::And:
    case ExprKind::Or: {
        Value left = evaluate(frame, expr[0]);
        moveTo(frame, expr[0].site);
        return truth(left) == (expr.kind == ExprKind::Or) ? left : evaluate(frame, expr[1]);
    }
    case ExprKind::Conditional:
        return evaluate(frame, expr[test(frame, expr[0]) ? 1 : 2]);
    case ExprKind::Walrus: {
        Value value = evaluate(frame, expr[1]);
        assign(frame, expr[0], value);
        return value;
    }
    case ExprKind::Lambda:
        return makeClosure(frame, *expr.function);
    case ExprKind::String:
    case ExprKind::FString:
    case ExprKind::Field:
        return evaluateText(frame, expr);
    case ExprKind::ListComprehension:
    case ExprKind::DictComprehension:
    case ExprKind::Generator:
        return evaluateComprehension(frame, expr);
    default:
        return evaluateDisplay(frame, expr);
    }
}

bool Interpreter::test(Frame& frame, const Expr& condition) {
    const Value value = evaluate(frame, condition);
    moveTo(frame, condition.site);
    return truth(value);
}

Value Interpreter::evaluateOperation(Frame& frame, const Expr& expr) {
    const Value left = evaluate(frame, expr[0]);
    const Value right = expr.operands.size() > 1 ? evaluate(frame, expr[1]) : Value();
    moveTo(frame, expr.site);
    if (expr.kind == ExprKind::Attribute) {
        return attribute(left, expr.text);
    }
    if (expr.kind == ExprKind::Subscript) {
        return objectThat(left, "is not subscriptable").item(right);
    }
    return expr.kind == ExprKind::Unary ? unary(expr.op, left) : binary(expr.op, left, right);
}

void Interpreter::append(Frame& frame, const Expr& item, Items& items) {
    if (item.kind != ExprKind::Starred) {
        items.push_back(evaluate(frame, item));
        return;
    }
    const Value iterable = evaluate(frame, item[0]);
    moveTo(frame, item.span);
    const Items more = collect(iterable);
    items.insert(items.end(), more.begin(), more.end());
}

Value Interpreter::evaluateCall(Frame& frame, const Expr& expr) {
    const Value callee = evaluate(frame, expr[0]);
    Arguments arguments;
    arguments.positional.reserve(expr.operands.size());
    for (size_t index = 1; index < expr.operands.size(); ++index) {
        const Expr& argument = expr[index];
        if (argument.kind == ExprKind::Keyword) {
            arguments.keywords.emplace_back(argument.text, evaluate(frame, argument[0]));
        } else if (argument.kind == ExprKind::DoubleStarred) {
            const Value mapping = evaluate(frame, argument[0]);
            for (const Value& key : collect(mapping)) {
                arguments.keywords.emplace_back(toText(key), mapping.object()->item(key));
            }
        } else {
            append(frame, argument, arguments.positional);
        }
    }
    moveTo(frame, expr.site);
    return call(callee, std::move(arguments));
}

Value Interpreter::evaluateChain(Frame& frame, const Expr& expr) {
    Value left = evaluate(frame, expr[0][0]);
    Value result = true;
    for (size_t index = 0; index < expr.operands.size() && truth(result); ++index) {
        Value right = evaluate(frame, expr[index][1]);
        moveTo(frame, expr[index].site);
        result = binary(expr[index].op, left, right);
        left = std::move(right);
    }
    return result;
}

Value Interpreter::evaluateDisplay(Frame& frame, const Expr& expr) {
    Items items;
    switch (expr.kind) {
    case ExprKind::Ellipsis:
        return make<Ellipsis>();
    case ExprKind::Slice:
        for (const Expr* bound : expr.operands) {
            items.push_back(bound != nullptr ? evaluate(frame, *bound) : nullptr);
        }
        return make<Slice>(items[0], items[1], items[2]);
    case ExprKind::Dict: {
        Value dict = make<Dict>();
        for (const Expr* entry : expr.operands) {
            dict.as<Dict>()->update(entry->kind == ExprKind::Pair ? makeList({evaluate(frame, *entry)})
                                                                  : evaluate(frame, (*entry)[0]));
        }
        return dict;
    }
    case ExprKind::Starred:
        throw Rejection(Rejection::Reason::Syntax, expr.span, "a starred expression cannot stand here");
    default:
        items.reserve(expr.operands.size());
        for (const Expr* item : expr.operands) {
            append(frame, *item, items);
        }
        return expr.kind == ExprKind::List ? makeList(std::move(items)) : makeTuple(std::move(items));
    }
}

Value Interpreter::evaluateText(Frame& frame, const Expr& expr) {
    if (expr.kind == ExprKind::Field) {
        const Value value = evaluate(frame, expr[0]);
        const Value spec = expr.operands.size() > 1 ? evaluate(frame, expr[1]) : makeString("");
        moveTo(frame, expr.span);
        return makeString(formatValue(value, toText(spec), static_cast<char>(expr.integer)));
    }
    std::string text = expr.text;
    for (const Expr* part : expr.operands) {
        text += toText(evaluate(frame, *part));
        Budget::ensureRoom(text.size());
    }
    return makeString(std::move(text));
}

Value Interpreter::evaluateComprehension(Frame& frame, const Expr& expr) {
    const Value iterable = evaluate(frame, expr[0]);
    moveTo(frame, expr[0].site);
    Frame inner = makeFrame(frame.environment, *expr.function, capture(frame, *expr.function));
    Value generator = make<Iterator>("generator", Generator(*this, std::move(inner), iterate(iterable)));
    if (expr.kind == ExprKind::DictComprehension) {
        Value dict = make<Dict>();
        dict.as<Dict>()->update(generator);
        return dict;
    }
    return expr.kind == ExprKind::Generator ? generator : makeList(collect(generator));
}

} // namespace retrograde::script
