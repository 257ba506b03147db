#pragma once

#include "core/load/script/runtime/objects.h"

namespace retrograde::script {

using Members = std::unordered_map<std::string, Value>;

/// What the interpreter leaves to its embedder: everything that has to do with tensors.
class Host {
public:
    virtual ~Host() = default;

    /// A top-level module as a Namespace, or unbound if it is not provided.
    virtual Value importModule(const std::string& name) = 0;
    /// Refuses a base class that cannot be derived from.
    virtual Value defineClass(const std::string& name, const Value& base, const std::function<Members()>& runBody) = 0;
    /// The user's code has given a value this name, whose address is stable for the run.
    virtual void named(const std::string& name, const Value& value) = 0;
    /// A token for the stack that has `site` in `function` on top of the stack `caller`.
    virtual uint32_t internStack(std::optional<uint32_t> caller, const std::string& function, Span site) = 0;
    /// Called while a foreign C++ exception is handled. Returns it as a Python Exception, or throws.
    virtual Value adoptException() = 0;
    /// For a `while` loop that begins: what to call at each pass. That throws Rejection once the loop looks endless.
    virtual std::function<void()> watchLoop() = 0;
};

/// A module's variables in one run.
struct Environment {
    const Module& module;
    /// The lines of our own library code never show in a stack.
    bool isUser;
    Items globals;
    /// A module outside the subset from which `*` was imported: any unknown name may be one of its.
    std::string starImport;

    /// Unbound if there is no such variable.
    Value find(std::string_view name) const;
};

/// Walks the syntax tree.
class Interpreter {
public:
    Interpreter(Host& host, Value builtins, int64_t maxRecursion);

    /// The module must outlive the interpreter.
    Environment& addEnvironment(const Module& module, bool isUser);
    void run(Environment& environment);

    /// The token of the user's present call stack.
    uint32_t stack();
    /// The same, with the `return` that the user's code last took on top.
    uint32_t lastReturn();

    /// Call this while handling any C++ exception. Returns the Python exception in flight, located. Anything that a
    /// script cannot catch is thrown on, a Rejection with its place filled in.
    Value caught();

private:
    class Closure;
    class Generator;
    enum class Flow : uint8_t { Next, Break, Continue, Return };

    /// The variables of one call.
    struct Frame {
        Environment& environment;
        const Function* function = nullptr;
        Items slots;
        Value result;
    };

    /// One level of the user's call stack.
    struct Level {
        const std::string* function = nullptr;
        Span site;
        std::optional<uint32_t> token;
    };

    void moveTo(const Frame& frame, Span site) {
        if (frame.environment.isUser) {
            levels_.back().site = site;
            levels_.back().token.reset();
        }
    }

    // In interpreter.cpp: variables and functions.
    static Value& variable(Frame& frame, Binding binding);
    Value load(Frame& frame, const Expr& name);
    static Items capture(Frame& frame, const Function& function);
    static Frame makeFrame(Environment& environment, const Function& function, const Items& cells);
    Value makeClosure(Frame& frame, const Function& function);
    Value invoke(Frame& frame);

    // In statements.cpp.
    Flow execute(Frame& frame, const Block& block);
    Flow execute(Frame& frame, const Stmt& stmt);
    void executeSimple(Frame& frame, const Stmt& stmt);
    /// An unbound value deletes.
    void assign(Frame& frame, const Expr& target, const Value& value);
    void unpack(Frame& frame, const Expr& targets, const Value& value);
    void augment(Frame& frame, const Stmt& stmt);
    Flow branch(Frame& frame, const Stmt& stmt);
    Flow loop(Frame& frame, const Stmt& stmt);
    Flow with(Frame& frame, const Stmt& stmt, size_t item);
    Flow attempt(Frame& frame, const Stmt& stmt);
    Flow attemptAndHandle(Frame& frame, const Stmt& stmt);
    Flow handle(Frame& frame, const Clause& handler, const Value& exception);
    [[noreturn]] void raiseFrom(Frame& frame, const Stmt& stmt);
    void define(Frame& frame, const Stmt& stmt);
    Value defineClass(Frame& frame, const Stmt& stmt);
    Value importPath(const std::string& path);
    void import(Frame& frame, const Stmt& stmt);
    void importAll(Frame& frame, const std::string& path);

    // In expressions.cpp.
    Value evaluate(Frame& frame, const Expr& expr);
    bool test(Frame& frame, const Expr& condition);
    Value evaluateOperation(Frame& frame, const Expr& expr);
    Value evaluateCall(Frame& frame, const Expr& expr);
    Value evaluateChain(Frame& frame, const Expr& expr);
    Value evaluateDisplay(Frame& frame, const Expr& expr);
    Value evaluateText(Frame& frame, const Expr& expr);
    Value evaluateComprehension(Frame& frame, const Expr& expr);
    void append(Frame& frame, const Expr& item, Items& items);

    Host& host_;
    Value builtins_;
    int64_t maxRecursion_;
    std::deque<Environment> environments_;
    std::vector<Level> levels_;
    Level lastReturn_;
    /// The exceptions whose `except` blocks are running, for a bare `raise`.
    Items handling_;
};

} // namespace retrograde::script
