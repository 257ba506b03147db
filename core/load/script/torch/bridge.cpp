#include "core/load/script/torch/bridge.h"
#include "core/autograd/runtime.h"

#include "core/load/script/runtime/builtins.h"
#include "core/load/script/runtime/operations.h"
#include "core/load/script/torch/bindings.h"

namespace retrograde::script {
namespace {

thread_local Bridge* currentBridge = nullptr;

Value makeException(const std::string& type, const char* message) {
    return make<Exception>(type, Items{makeString(message)});
}

} // namespace

Bridge::Bridge(const std::string& path, const Module& module, const RunOptions& options)
    : engine_(options), budget_(options.limits.steps, options.limits.scriptBytes, [this] { engine_.checkCancelled(); }),
      interpreter_(*this, makeBuiltins(options.print ? options.print : [](std::string_view) {}),
                   options.limits.recursion),
      module_(module), file_(engine_.sources().addFile(path, module.source.text())),
      outer_(std::exchange(currentBridge, this)) {
    engine_.trace().inputKind = InputKind::ModelFile;
    engine_.trace().path = path;
}

Bridge::~Bridge() {
    currentBridge = outer_;
}

Bridge& Bridge::current() {
    return *currentBridge;
}

std::shared_ptr<Trace> Bridge::run() {
    Environment& environment = interpreter_.addEnvironment(module_, true);
    FailureId fatal;
    try {
        callBack([&] {
            interpreter_.run(environment);
            return Tensors();
        });
    } catch (const ModelError& error) {
        fatal = error.failure;
    }
    for (size_t slot = 0; slot < module_.globals.size(); ++slot) {
        if (const auto* object = environment.globals[slot].as<TensorObject>()) {
            engine_.publish(module_.globals[slot], object->tensor);
        }
    }
    return engine_.finish(fatal);
}

Engine& Bridge::engine() {
    engine_.setStack(StackId(interpreter_.stack()));
    return engine_;
}

Returned Bridge::callBack(const std::function<Tensors()>& code) {
    Value exception;
    try {
        interpreter_.lastReturn();
        Tensors tensors = code();
        return {std::move(tensors), StackId(interpreter_.lastReturn())};
    } catch (...) {
        exception = interpreter_.caught();
    }
    raiseInEngine(exception);
}

void Bridge::raiseInEngine(const Value& exception) {
    Exception& object = *exception.as<Exception>();
    if (object.native) {
        std::rethrow_exception(object.native);
    }
    engine_.setStack(StackId(*object.raisedAt));
    try {
        engine_.raise(Symbol(object.typeName()), object.str());
    } catch (const ModelError& error) {
        object.native = std::current_exception();
        crossing_ = {error.failure, exception};
        throw;
    }
}

Value Bridge::adoptException() {
    using Reason = Rejection::Reason;
    try {
        throw;
    } catch (const ModelError& error) {
        if (error.failure == crossing_.first) {
            return crossing_.second;
        }
        Value exception = makeException(error.exception.str(), error.what());
        exception.as<Exception>()->native = std::current_exception();
        return exception;
    } catch (const OpError& error) {
        return makeException(error.pythonType(), error.what());
    } catch (const LimitExceeded& refusal) {
        throw Rejection(refusal.limit(), {}, refusal.what());
    } catch (const NeedsValues& refusal) {
        throw Rejection(Reason::NeedsValues, {}, refusal.what());
    } catch (const Refusal& refusal) {
        throw Rejection(Reason::OutsideSubset, {}, refusal.what());
    }
}

Value Bridge::libraryFunction(const Module& library, const std::string& name) {
    Environment*& environment = libraries_[&library];
    if (environment == nullptr) {
        environment = &interpreter_.addEnvironment(library, false);
        interpreter_.run(*environment);
    }
    const Value value = environment->find(name);
    return value.as<Namespace>() != nullptr || (name.starts_with('_') && !name.ends_with("__")) ? Value() : value;
}

Value Bridge::importModule(const std::string& name) {
    Value& module = modules_[name];
    if (!module.isBound()) {
        module = name == "torch" ? makeTorchModule() : name == "math" ? makeMathModule() : Value();
    }
    return module;
}

Value Bridge::defineClass(const std::string& name, const Value& base, const std::function<Members()>& runBody) {
    return defineFunctionClass(name, base, runBody);
}

std::function<void()> Bridge::watchLoop() {
    // The other limits would let such a loop fill gigabytes first.
    return [&runtime = engine_.runtime(), before = engine_.runtime().livingNodeCount()] {
        const int64_t limit = runtime.options.limits.loopNodes;
        if (runtime.livingNodeCount() - before > limit) {
            throw Rejection(
                Limit::LoopNodes, {},
                fmt::format("this loop grows the graph past the limit of {} nodes; if it does end, raise the "
                            "limit with --max-loop-nodes",
                            limit));
        }
    };
}

void Bridge::named(const std::string& name, const Value& value) {
    auto* object = value.as<TensorObject>();
    if (object != nullptr && name != "_" && !std::exchange(object->isNamed, true)) {
        engine().name(object->tensor, symbolFor(name));
    }
}

uint32_t Bridge::internStack(std::optional<uint32_t> caller, const std::string& function, Span site) {
    const python::Position begin = module_.source.position(site.begin);
    const python::Position end = module_.source.position(site.end);
    const retrograde::Span span{static_cast<int>(begin.line), static_cast<int>(begin.column) - 1,
                                static_cast<int>(end.line), static_cast<int>(end.column) - 1};
    return engine_.sources().intern({file_, span, symbolFor(function), caller ? StackId(*caller) : StackId()}).index;
}

Symbol Bridge::symbolFor(const std::string& stableName) {
    Symbol& symbol = symbols_[&stableName];
    if (symbol.empty()) {
        symbol = Symbol(stableName);
    }
    return symbol;
}

} // namespace retrograde::script
