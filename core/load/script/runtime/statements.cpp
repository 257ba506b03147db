#include "core/load/script/runtime/interpreter.h"
#include "core/load/script/runtime/operations.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::script {
namespace {

Value unavailable(std::string_view path) {
    return make<Unavailable>(fmt::format("'{}' is not available in a model file", path));
}

} // namespace

Interpreter::Flow Interpreter::execute(Frame& frame, const Block& block) {
    checkStack();
    for (const Stmt* stmt : block) {
        if (const Flow flow = execute(frame, *stmt); flow != Flow::Next) {
            return flow;
        }
    }
    return Flow::Next;
}

Interpreter::Flow Interpreter::execute(Frame& frame, const Stmt& stmt) {
    moveTo(frame, stmt.span);
    Budget::spend();
    switch (stmt.kind) {
    case StmtKind::Break:
        return Flow::Break;
    case StmtKind::Continue:
        return Flow::Continue;
    case StmtKind::Return:
        frame.result = stmt.value != nullptr ? evaluate(frame, *stmt.value) : nullptr;
        moveTo(frame, stmt.span);
        return Flow::Return;
    case StmtKind::If:
        return branch(frame, stmt);
    case StmtKind::While:
    case StmtKind::For:
        return loop(frame, stmt);
    case StmtKind::With:
        return with(frame, stmt, 0);
    case StmtKind::Try:
        return attempt(frame, stmt);
    default:
        executeSimple(frame, stmt);
        return Flow::Next;
    }
}

void Interpreter::executeSimple(Frame& frame, const Stmt& stmt) {
    switch (stmt.kind) {
    case StmtKind::Expression:
    case StmtKind::Assign:
    case StmtKind::Delete: {
        const Value value = stmt.value != nullptr ? evaluate(frame, *stmt.value) : Value();
        for (const Expr* target : stmt.targets) {
            assign(frame, *target, value);
        }
        break;
    }
    case StmtKind::Augmented:
        augment(frame, stmt);
        break;
    case StmtKind::Raise:
        raiseFrom(frame, stmt);
    case StmtKind::Assert:
        if (!test(frame, *stmt.value)) {
            Items arguments = stmt.message != nullptr ? Items{evaluate(frame, *stmt.message)} : Items();
            moveTo(frame, stmt.span);
            throw Raised{make<Exception>("AssertionError", std::move(arguments))};
        }
        break;
    case StmtKind::Import:
    case StmtKind::ImportFrom:
        import(frame, stmt);
        break;
    case StmtKind::Def:
    case StmtKind::Class:
        define(frame, stmt);
        break;
    default:
        break;
    }
}

void Interpreter::assign(Frame& frame, const Expr& target, const Value& value) {
    if (target.kind == ExprKind::Name) {
        if (!value.isBound() && !variable(frame, target.binding).isBound()) {
            raise("NameError", fmt::format("name '{}' is not defined", target.text));
        }
        if (frame.environment.isUser) {
            host_.named(target.text, value);
        }
        variable(frame, target.binding) = value;
    } else if (target.kind == ExprKind::Attribute) {
        const Value object = evaluate(frame, target[0]);
        moveTo(frame, target.site);
        objectThat(object, "has no attributes to set").setAttribute(target.text, value);
    } else if (target.kind == ExprKind::Subscript) {
        const Value object = evaluate(frame, target[0]);
        const Value key = evaluate(frame, target[1]);
        moveTo(frame, target.site);
        objectThat(object, "does not support item assignment").setItem(key, value);
    } else {
        unpack(frame, target, value);
    }
}

void Interpreter::unpack(Frame& frame, const Expr& targets, const Value& value) {
    const auto& all = targets.operands;
    moveTo(frame, targets.span);
    Items items = value.isBound() ? collect(value) : Items(all.size());
    const auto star =
        std::find_if(all.begin(), all.end(), [](const Expr* target) { return target->kind == ExprKind::Starred; });
    if (star == all.end() ? items.size() != all.size() : items.size() + 1 < all.size()) {
        raise("ValueError",
              fmt::format("{} values to unpack (expected {}, got {})",
                          items.size() < all.size() ? "not enough" : "too many", all.size(), items.size()));
    }
    if (star != all.end()) {
        const auto first = items.begin() + (star - all.begin());
        const auto last = items.end() - (all.end() - star - 1);
        Value rest = makeList(Items(first, last));
        items.insert(items.erase(first, last), std::move(rest));
    }
    for (size_t index = 0; index < all.size(); ++index) {
        assign(frame, all[index]->kind == ExprKind::Starred ? targets[index][0] : targets[index], items[index]);
    }
}

void Interpreter::augment(Frame& frame, const Stmt& stmt) {
    const Expr& target = *stmt.targets[0];
    const auto updated = [&](const Value& old) {
        const Value operand = evaluate(frame, *stmt.value);
        moveTo(frame, stmt.span);
        return inPlace(stmt.op, old, operand);
    };
    if (target.kind == ExprKind::Name) {
        assign(frame, target, updated(load(frame, target)));
        return;
    }
    const Value object = evaluate(frame, target[0]);
    if (target.kind == ExprKind::Attribute) {
        moveTo(frame, target.site);
        const Value value = updated(attribute(object, target.text));
        objectThat(object, "has no attributes to set").setAttribute(target.text, value);
        return;
    }
    const Value key = evaluate(frame, target[1]);
    moveTo(frame, target.site);
    Object& container = objectThat(object, "is not subscriptable");
    container.setItem(key, updated(container.item(key)));
}

Interpreter::Flow Interpreter::branch(Frame& frame, const Stmt& stmt) {
    for (const Clause& clause : stmt.clauses) {
        if (test(frame, *clause.test)) {
            return execute(frame, clause.body);
        }
    }
    return execute(frame, stmt.otherwise);
}

Interpreter::Flow Interpreter::loop(Frame& frame, const Stmt& stmt) {
    const Clause& clause = stmt.clauses[0];
    Next items;
    if (stmt.kind == StmtKind::For) {
        const Value iterable = evaluate(frame, *clause.test);
        moveTo(frame, clause.test->span);
        items = iterate(iterable);
    }
    const auto advance = [&] {
        moveTo(frame, clause.test->span);
        const Value item = items();
        if (item.isBound()) {
            assign(frame, *clause.target, item);
        }
        return item.isBound();
    };
    const std::function<void()> watch = items ? nullptr : host_.watchLoop();
    while (items ? advance() : test(frame, *clause.test)) {
        if (watch) {
            watch();
        }
        const Flow flow = execute(frame, clause.body);
        if (flow == Flow::Break || flow == Flow::Return) {
            return flow == Flow::Break ? Flow::Next : flow;
        }
    }
    return execute(frame, stmt.otherwise);
}

Interpreter::Flow Interpreter::with(Frame& frame, const Stmt& stmt, size_t item) {
    if (item == stmt.clauses.size()) {
        return execute(frame, stmt.body);
    }
    checkStack();
    const Clause& clause = stmt.clauses[item];
    const Value manager = evaluate(frame, *clause.test);
    moveTo(frame, clause.test->span);
    Object& context = objectThat(manager, "is not a context manager");
    const Value entered = context.enter();
    const auto leave = [&] {
        const Span site = levels_.back().site;
        moveTo(frame, clause.test->span);
        context.exit();
        moveTo(frame, site);
    };
    Flow flow = Flow::Next;
    try {
        if (clause.target != nullptr) {
            assign(frame, *clause.target, entered);
        }
        flow = with(frame, stmt, item + 1);
    } catch (...) {
        leave();
        throw;
    }
    leave();
    return flow;
}

Interpreter::Flow Interpreter::attempt(Frame& frame, const Stmt& stmt) {
    Flow flow = Flow::Next;
    Value pending;
    try {
        flow = attemptAndHandle(frame, stmt);
    } catch (...) {
        pending = caught();
    }
    const Span site = levels_.back().site;
    if (const Flow last = execute(frame, stmt.finally); last != Flow::Next) {
        return last;
    }
    moveTo(frame, site);
    if (pending.isBound()) {
        throw Raised{pending};
    }
    return flow;
}

Interpreter::Flow Interpreter::attemptAndHandle(Frame& frame, const Stmt& stmt) {
    Value exception;
    try {
        if (const Flow flow = execute(frame, stmt.body); flow != Flow::Next) {
            return flow;
        }
    } catch (...) {
        exception = caught();
    }
    if (!exception.isBound()) {
        return execute(frame, stmt.otherwise);
    }
    // Unwinding costs as much as many plain statements, and an endless loop of it must still end soon.
    constexpr uint64_t kStepsPerException = 50;
    Budget::spend(kStepsPerException);
    for (const Clause& handler : stmt.clauses) {
        if (handler.test == nullptr || isInstance(exception, evaluate(frame, *handler.test))) {
            return handle(frame, handler, exception);
        }
    }
    throw Raised{exception};
}

Interpreter::Flow Interpreter::handle(Frame& frame, const Clause& handler, const Value& exception) {
    struct Handling {
        Items& stack;
        Value* name;
        ~Handling() {
            stack.pop_back();
            if (name != nullptr) {
                *name = {};
            }
        }
    };
    handling_.push_back(exception);
    const Handling handling{handling_, handler.target != nullptr ? &variable(frame, handler.target->binding) : nullptr};
    if (handling.name != nullptr) {
        *handling.name = exception;
    }
    return execute(frame, handler.body);
}

void Interpreter::raiseFrom(Frame& frame, const Stmt& stmt) {
    if (stmt.value == nullptr && handling_.empty()) {
        raise("RuntimeError", "there is no active exception to raise again");
    }
    Value exception = stmt.value != nullptr ? evaluate(frame, *stmt.value) : handling_.back();
    if (stmt.message != nullptr) {
        evaluate(frame, *stmt.message);
    }
    moveTo(frame, stmt.span);
    if (const auto* type = exception.as<Type>(); type != nullptr && Type::derives(type->name, "BaseException")) {
        exception = make<Exception>(type->name, Items());
    }
    if (exception.as<Exception>() == nullptr) {
        raise("TypeError", "exceptions must derive from BaseException");
    }
    throw Raised{exception};
}

void Interpreter::define(Frame& frame, const Stmt& stmt) {
    const Function& function = *stmt.function;
    Items decorators;
    for (const Expr* decorator : function.decorators) {
        decorators.push_back(evaluate(frame, *decorator));
    }
    Value value = stmt.kind == StmtKind::Def ? makeClosure(frame, function) : defineClass(frame, stmt);
    for (size_t index = decorators.size(); index-- > 0;) {
        moveTo(frame, function.decorators[index]->span);
        value = call(decorators[index], {{value}});
    }
    assign(frame, *stmt.targets[0], value);
}

Value Interpreter::defineClass(Frame& frame, const Stmt& stmt) {
    const Function& body = *stmt.function;
    Items bases;
    for (const Expr* item : stmt.bases) {
        append(frame, *item, bases);
    }
    Value base;
    if (!bases.empty()) {
        base = bases.size() == 1 ? bases[0] : makeTuple(bases);
    }
    moveTo(frame, stmt.span);
    return host_.defineClass(body.name, base, [&] {
        Frame inner = makeFrame(frame.environment, body, capture(frame, body));
        execute(inner, body.body);
        Members members;
        for (size_t slot = 0; slot < body.slots.size(); ++slot) {
            if (!body.slots[slot].isShared && inner.slots[slot].isBound()) {
                members[body.slots[slot].name] = inner.slots[slot];
            }
        }
        return members;
    });
}

Value Interpreter::importPath(const std::string& path) {
    size_t dot = path.find('.');
    Value value = host_.importModule(path.substr(0, dot));
    while (dot != std::string::npos && value.isBound()) {
        const size_t begin = dot + 1;
        dot = path.find('.', begin);
        auto* module = value.as<Namespace>();
        value = module != nullptr ? module->find(path.substr(begin, dot - begin)) : Value();
    }
    return value.isBound() ? value : unavailable(path);
}

void Interpreter::import(Frame& frame, const Stmt& stmt) {
    for (const Clause& clause : stmt.clauses) {
        const std::string& name = clause.test->text;
        if (stmt.kind == StmtKind::Import) {
            assign(frame, *clause.target, importPath(clause.hasAlias ? name : clause.target->text));
        } else if (clause.target != nullptr) {
            assign(frame, *clause.target, importPath(stmt.value->text + "." + name));
        } else {
            importAll(frame, stmt.value->text);
        }
    }
}

void Interpreter::importAll(Frame& frame, const std::string& path) {
    Environment& environment = frame.environment;
    const Value imported = importPath(path);
    auto* module = imported.as<Namespace>();
    environment.starImport = path;
    for (size_t slot = 0; module != nullptr && slot < environment.globals.size(); ++slot) {
        const std::string& name = environment.module.globals[slot];
        if (Value member = name.starts_with('_') ? Value() : module->find(name); member.isBound()) {
            environment.globals[slot] = std::move(member);
        }
    }
}

} // namespace retrograde::script
