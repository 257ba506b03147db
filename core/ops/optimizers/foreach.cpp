// The list ops that optimizers and gradient clipping use. On the CPU each is a loop over the plain op.

#include "core/ops/families.h"
#include "core/ops/support/definition.h"

namespace retrograde::ops {
namespace {

Value itemOf(const Value& argument, ParameterType type, std::size_t item, std::size_t count) {
    const auto checked = [&](const auto& list) -> Value {
        if (list.size() != count) {
            refuse("the lists must have one length, but have {} and {}", count, list.size());
        }
        return list[item];
    };
    if (type == ParameterType::TensorList) {
        return checked(argument.tensors());
    }
    if (type == ParameterType::ScalarList) {
        return argument.is<Value::Integers>() ? checked(argument.shape()) : checked(argument.reals());
    }
    return argument;
}

/// `arrange` turns one item of each argument into the plain op's arguments.
Tensors forEach(const Arguments& op, const std::string& plain, void (*arrange)(Values&) = nullptr) {
    const std::size_t count = op.at(op.at(0).isTensorList() ? 0 : 1).tensors().size();
    Tensors results;
    for (std::size_t item = 0; item < count; ++item) {
        Values values;
        for (std::size_t i = 0; i < op.values().size(); ++i) {
            values.push_back(itemOf(op.at(i), op.schema().parameters[i].type, item, count));
        }
        if (arrange != nullptr) {
            arrange(values);
        }
        results.push_back(call(plain, std::move(values)));
    }
    return op.schema().name.ends_with('_') ? Tensors() : results;
}

void defineLoop(Registry& registry, const std::string& schema, const std::string& plain, const std::string& sample) {
    registry.op(schema)
        .compositeAll([plain](const Arguments& op) { return forEach(op, plain); })
        .returnsList()
        .tag(kMultiTensor)
        .sample(arguments(sample));
}

constexpr const char* kList = "[positive(2), positive(1,3)]";

/// A form of a list op, out of place and in place. `plain` is the overload of each of the two plain ops.
struct Form {
    const char* overload;
    const char* parameters;
    const char* plain;
    std::string sample;
};

void define(Registry& registry, std::string_view name, const Form& form) {
    for (const char* mark : {"", "_"}) {
        defineLoop(registry,
                   fmt::format("_foreach_{}{}{}(Tensor[] self{})", name, mark, form.overload, form.parameters),
                   fmt::format("{}{}{}", name, mark, form.plain), kList + form.sample);
    }
}

} // namespace

void defineForeachOps(Registry& registry) {
    const std::string list = fmt::format(", {}", kList);
    for (const char* name : {"abs", "exp", "log", "neg", "reciprocal", "rsqrt", "sign", "sqrt"}) {
        define(registry, name, {"", "", "", ""});
    }
    for (const std::string_view name : {"add", "sub", "mul", "div"}) {
        const bool scales = name == "add" || name == "sub";
        define(registry, name, {".Scalar", ", Scalar scalar", ".Scalar", ", 2"});
        define(registry, name, {".ScalarList", ", Scalar[] scalars", ".Scalar", ", [0.5, 2.0]"});
        define(registry, name,
               {".List", scales ? ", Tensor[] other, *, Scalar alpha=1" : ", Tensor[] other", ".Tensor", list});
        if (name != "sub") {
            define(registry, name,
                   {".Tensor", scales ? ", Tensor other, *, Scalar alpha=1" : ", Tensor other", ".Tensor",
                    ", positive()"});
        }
    }
    for (const char* name : {"addcmul", "addcdiv"}) {
        define(registry, name,
               {".Scalar", ", Tensor[] tensor1, Tensor[] tensor2, Scalar value=1", "", list + list + ", 2"});
        define(registry, name,
               {".ScalarList", ", Tensor[] tensor1, Tensor[] tensor2, Scalar[] scalars", "",
                list + list + ", [0.5, 2.0]"});
    }
    for (const char* name : {"clamp_min", "clamp_max"}) {
        define(registry, name, {".Scalar", ", Scalar scalar", "", ", 1"});
        define(registry, name, {".List", ", Tensor[] other", ".Tensor", list});
    }
    define(registry, "lerp", {".Scalar", ", Tensor[] tensors1, Scalar weight", ".Scalar", list + ", 0.1"});
    define(registry, "lerp", {".List", ", Tensor[] tensors1, Tensor[] weights", ".Tensor", list + list});

    const std::string two = kList + list;
    defineLoop(registry, "_foreach_maximum_.List(Tensor[] self, Tensor[] other)", "clamp_min_.Tensor", two);
    defineLoop(registry, "_foreach_minimum_.List(Tensor[] self, Tensor[] other)", "clamp_max_.Tensor", two);
    defineLoop(registry, "_foreach_copy_(Tensor[] self, Tensor[] src, bool non_blocking=False)", "copy_", two);
    defineLoop(registry, "_foreach_zero_(Tensor[] self)", "zero_", kList);
    defineLoop(registry, "_foreach_pow.Scalar(Tensor[] self, Scalar exponent)", "pow.Tensor_Scalar",
               fmt::format("{}, 2", kList));
    defineLoop(registry, "_foreach_pow.ScalarAndTensor(Scalar self, Tensor[] exponent)", "pow.Scalar", "0.9" + list);
    registry.op("_foreach_norm.Scalar(Tensor[] self, Scalar ord=2, ScalarType? dtype=None)")
        .compositeAll([](const Arguments& op) {
            return forEach(op, "linalg_vector_norm",
                           [](Values& values) { values.insert(values.begin() + 2, {Value(), Value(false)}); });
        })
        .returnsList()
        .tag(kMultiTensor)
        .sample(arguments(kList));
}

} // namespace retrograde::ops
