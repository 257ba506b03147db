#pragma once

#include "core/engine/engine.h"
#include "core/load/run_options.h"
#include "core/load/script/runtime/interpreter.h"

namespace retrograde::script {

/// Joins the interpreter to the engine for one run of one file. Like the engine, it is its thread's current one while
/// it lives.
class Bridge final : public Host {
public:
    Bridge(const std::string& path, const Module& module, const RunOptions& options);
    ~Bridge() override;
    Bridge(const Bridge&) = delete;
    Bridge& operator=(const Bridge&) = delete;

    static Bridge& current();

    /// Throws Rejection or Cancelled.
    std::shared_ptr<Trace> run();

    /// The engine, told where the script now is.
    Engine& engine();
    const Registry& registry() const { return engine_.registry(); }

    /// Runs the script's code on behalf of the engine, to which a Python exception is a ModelError.
    Returned callBack(const std::function<Tensors()>& code);

    /// A function of a library that is written in the subset itself. Unbound if it has none by that name.
    Value libraryFunction(const Module& library, const std::string& name);
    /// What the script has stored on a tensor.
    Members& attributesOf(const Tensor& tensor) { return tensorAttributes_[tensor.id()]; }
    bool hasAttributes(const Tensor& tensor) const { return tensorAttributes_.contains(tensor.id()); }

    Value importModule(const std::string& name) override;
    Value defineClass(const std::string& name, const Value& base, const std::function<Members()>& runBody) override;
    void named(const std::string& name, const Value& value) override;
    uint32_t internStack(std::optional<uint32_t> caller, const std::string& function, Span site) override;
    Value adoptException() override;
    std::function<void()> watchLoop() override;

private:
    [[noreturn]] void raiseInEngine(const Value& exception);
    Symbol symbolFor(const std::string& stableName);

    // Every tensor must be gone before the engine is, so it comes first and the scope that breaks cycles next.
    Engine engine_;
    Budget budget_;
    Container::Scope containers_;
    Interpreter interpreter_;
    const Module& module_;
    FileId file_;
    Members modules_;
    std::unordered_map<const Module*, Environment*> libraries_;
    std::unordered_map<TensorId, Members> tensorAttributes_;
    std::unordered_map<const std::string*, Symbol> symbols_;
    /// The script's own exception while it passes through the engine, so that an `except` beyond gets the same object.
    std::pair<FailureId, Value> crossing_;
    Bridge* outer_;
};

inline Engine& engine() {
    return Bridge::current().engine();
}

} // namespace retrograde::script
