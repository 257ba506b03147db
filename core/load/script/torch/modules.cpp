// The `torch` package and its submodules.

#include "core/load/script/torch/bindings.h"

#include <algorithm>
#include <limits>
#include <numbers>

namespace retrograde::script {
namespace {

/// The version whose behaviour the engine follows.
constexpr const char* kTorchVersion = "2.13.0";

Namespace& submodule(Namespace& parent, const std::string& name) {
    const Value module = make<Namespace>(parent.name + "." + name);
    parent.set(name, module);
    return *module.as<Namespace>();
}

/// Serves a module's members from a library, then from the ops that have one of the prefixes.
void provide(Namespace& module, const Module& (*library)(), const std::vector<std::string>& prefixes) {
    module.provider = [=](const std::string& name) {
        Value value = library != nullptr ? Bridge::current().libraryFunction(library(), name) : Value();
        for (const std::string& prefix : prefixes) {
            value = value.isBound() ? value : makeOpFunction(prefix + name);
        }
        return value;
    };
    module.providedNames = [=] {
        std::vector<std::string> names = opNames(prefixes.back());
        if (library != nullptr) {
            names.insert(names.end(), library().globals.begin(), library().globals.end());
        }
        return names;
    };
}

/// Serves `module.name` from the torch library, where it is spelled `module__name`.
void borrow(Namespace& module, const std::string& name) {
    const auto previous = module.provider;
    module.provider = [=, prefix = module.name.substr(module.name.rfind('.') + 1)](const std::string& wanted) {
        return wanted == name ? Bridge::current().libraryFunction(torchLibrary(), prefix + "__" + name)
               : previous     ? previous(wanted)
                              : Value();
    };
}

Value tensor(Arguments& args) {
    const auto [data, dtype, device, requiresGrad, pinned] =
        args.match("tensor", {"data", "dtype", "device", "requires_grad", "pin_memory"}, 1);
    checkDevice(device);
    return wrap(
        tensorFromData(data, dtype.isGiven() ? std::optional(toDType(dtype)) : std::nullopt, truth(requiresGrad)));
}

/// `torch.Tensor(2, 3)` takes sizes, and `torch.Tensor([2, 3])` data.
Value legacyConstructor(const std::string& name, DType dtype) {
    return make<Type>("torch." + name, [dtype](Arguments& args) {
        const Value first = args.positional.empty() ? makeList({}) : args.positional[0];
        if (first.isInt() || typeName(first) == "torch.Size") {
            args.keywords.emplace_back("dtype", wrapDType(dtype));
            return callOp("zeros", args);
        }
        return first.as<TensorObject>() != nullptr ? callOp("alias", {first}) : wrap(tensorFromData(first, dtype));
    });
}

Value makeSize(Arguments& args) {
    Shape sizes;
    for (const Value& size : collect(args.only("Size"))) {
        sizes.push_back(toInteger(size));
    }
    return wrapSize(sizes);
}

Value floatInfo(Arguments& args) {
    const auto [given] = args.match("finfo", {"type"}, 0);
    const DType dtype = given.isGiven() ? toDType(given) : DType::Float32;
    if (!isFloating(dtype)) {
        raise("TypeError", "finfo() takes a floating dtype");
    }
    using Float = std::numeric_limits<float>;
    using Double = std::numeric_limits<double>;
    constexpr std::array<std::array<double, 3>, 4> kFacts{{{0x1p-10, 0x1p-14, 65504},
                                                           {0x1p-7, 0x1p-126, 0x1.FEp127},
                                                           {Float::epsilon(), Float::min(), Float::max()},
                                                           {Double::epsilon(), Double::min(), Double::max()}}};
    const auto [epsilon, tiny, largest] = kFacts[static_cast<size_t>(dtype) - static_cast<size_t>(DType::Half)];
    Value info = make<Namespace>("torch.finfo");
    for (const auto& [name, value] :
         {std::pair{"eps", epsilon}, {"tiny", tiny}, {"smallest_normal", tiny}, {"max", largest}, {"min", -largest}}) {
        info.as<Namespace>()->set(name, value);
    }
    return info;
}

void defineConstants(Namespace& torch) {
    for (const char* name : {"bool",    "uint8",  "int8",      "int16",  "short",      "int32",   "int",
                             "int64",   "long",   "float16",   "half",   "bfloat16",   "float32", "float",
                             "float64", "double", "complex64", "cfloat", "complex128", "cdouble"}) {
        torch.set(name, wrapDType(*dtypeNamed(name)));
    }
    for (const char* name : {"contiguous_format", "preserve_format", "channels_last"}) {
        torch.set(name, make<Constant>("torch.memory_format", name));
    }
    torch.set("strided", make<Constant>("torch.layout", "strided"));
    torch.set("pi", std::numbers::pi);
    torch.set("e", std::numbers::e);
    torch.set("inf", std::numeric_limits<double>::infinity());
    torch.set("nan", std::numeric_limits<double>::quiet_NaN());
    torch.set("newaxis", nullptr);
    torch.set("__version__", makeString(kTorchVersion));
}

void defineConstructors(Namespace& torch) {
    torch.define("tensor", tensor);
    torch.define("finfo", floatInfo);
    for (const auto& [name, dtype] : {std::pair{"Tensor", DType::Float32},
                                      {"FloatTensor", DType::Float32},
                                      {"DoubleTensor", DType::Float64},
                                      {"LongTensor", DType::Int64},
                                      {"IntTensor", DType::Int32},
                                      {"ByteTensor", DType::UInt8},
                                      {"BoolTensor", DType::Bool}}) {
        torch.set(name, legacyConstructor(name, dtype));
    }
    torch.set("Size", make<Type>("torch.Size", makeSize));
    torch.set("dtype", make<Type>("torch.dtype"));
    torch.set("device", make<Type>("torch.device", [](Arguments& args) {
                  return make<Constant>("torch.device", str(args.match("device", {"type", "index"}, 1)[0]));
              }));
}

Value manualSeed(Arguments& args) {
    engine().manualSeed(toInteger(args.only("manual_seed", "seed")));
    return nullptr;
}

/// Settings that change nothing in a run on the CPU.
void defineIdleSettings(Namespace& torch) {
    const auto nothing = [](Arguments&) { return Value(nullptr); };
    const auto no = [](Arguments&) { return Value(false); };
    for (const char* name : {"set_num_threads", "set_printoptions", "use_deterministic_algorithms"}) {
        torch.define(name, nothing);
    }
    Namespace& cuda = submodule(torch, "cuda");
    cuda.define("is_available", no);
    for (const char* name : {"manual_seed", "manual_seed_all", "empty_cache"}) {
        cuda.define(name, nothing);
    }
    submodule(submodule(torch, "backends"), "mps").define("is_available", no);
    const auto passThrough = [](Arguments& args) {
        return args.positional.empty()
                   ? make<Native>("decorator", [](Arguments& inner) { return inner.only("decorator"); })
                   : args.positional[0];
    };
    for (Namespace* amp : {&submodule(torch, "amp"), &submodule(cuda, "amp")}) {
        amp->define("custom_fwd", passThrough);
        amp->define("custom_bwd", passThrough);
    }
}

void defineSubmodules(Namespace& torch) {
    Namespace& autograd = submodule(torch, "autograd");
    defineAutograd(torch, autograd);
    autograd.set("Function", makeFunctionBase());
    borrow(autograd, "Variable");
    Namespace& function = submodule(autograd, "function");
    function.set("Function", autograd.find("Function"));
    borrow(function, "once_differentiable");

    Namespace& nn = submodule(torch, "nn");
    provide(submodule(nn, "functional"), functionalLibrary, {""});
    borrow(nn, "Parameter");

    Namespace& checkpoints = submodule(submodule(torch, "utils"), "checkpoint");
    checkpoints.define("checkpoint", checkpoint);
    borrow(checkpoints, "checkpoint_sequential");

    borrow(submodule(torch, "testing"), "assert_close");
    provide(submodule(torch, "linalg"), nullptr, {"linalg_"});
    provide(submodule(torch, "fft"), nullptr, {"fft_"});
    Namespace& special = submodule(torch, "special");
    provide(special, nullptr, {"special_", ""});
    borrow(special, "expit");
    provide(submodule(submodule(torch, "ops"), "aten"), nullptr, {""});
    submodule(torch, "random").define("manual_seed", manualSeed);
}

} // namespace

Value makeTorchModule() {
    Value module = make<Namespace>("torch");
    Namespace& torch = *module.as<Namespace>();
    provide(torch, torchLibrary, {""});
    torch.define("manual_seed", manualSeed);
    defineConstants(torch);
    defineConstructors(torch);
    defineIdleSettings(torch);
    defineSubmodules(torch);
    return module;
}

} // namespace retrograde::script
