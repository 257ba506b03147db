// Every kind of file can hand any op any arguments. This spoils the arguments of an op's own sample, and runs its
// forward and backward. With RETROGRADE_FUZZ_PRINT set, it prints each call.

#include "core/autograd/calls.h"
#include "core/ops/ops.h"
#include "tests/fuzz/harness.h"
#include "tests/ops/samples.h"

#include <fmt/ranges.h>
#include <fuzzer/FuzzedDataProvider.h>

#include <cmath>

namespace retrograde::fuzz {
namespace {

class Spoiler {
public:
    explicit Spoiler(FuzzedDataProvider& input) : input_(input) {}

    Value spoil(const Parameter& parameter, const Value& usual) {
        if (oneIn(16)) {
            return oneIn(2) ? Value() : anything();
        }
        switch (parameter.type) {
        case ParameterType::Tensor:
            return oneIn(16) ? number() : tensor(usual.isTensor() ? usual.tensor() : Tensor());
        case ParameterType::TensorList:
            return changeOne(usual.isTensorList() ? usual.tensors() : Value::List(),
                             [&](const Tensor& item) { return oneIn(8) ? Tensor() : tensor(item); });
        case ParameterType::Int:
            return integer();
        case ParameterType::IntList:
        case ParameterType::BoolList: {
            const Shape list = usual.is<Value::Integers>() ? usual.shape() : Shape();
            return changeOne(Value::Integers(list.begin(), list.end()), [&](std::int64_t) { return integer(); });
        }
        case ParameterType::ScalarList:
        case ParameterType::FloatList:
            return changeOne(usual.is<Value::Reals>() ? usual.reals() : Value::Reals(), [&](double) { return real(); });
        case ParameterType::Bool:
            return input_.ConsumeBool();
        case ParameterType::ScalarType:
            return dtype();
        case ParameterType::Scalar:
        case ParameterType::Float:
            return number();
        default:
            return input_.ConsumeRandomLengthString(16);
        }
    }

private:
    bool oneIn(int count) { return input_.ConsumeIntegralInRange(1, count) == count; }
    Value number() { return oneIn(2) ? Value(integer()) : Value(real()); }
    DType dtype() { return static_cast<DType>(input_.ConsumeIntegralInRange(0, static_cast<int>(DType::Complex128))); }

    std::int64_t integer() {
        constexpr std::int64_t kLarge[] = {100,       1 << 20,           INT32_MAX, 1LL << 32,
                                           1LL << 40, INT64_MAX / 2 + 1, INT64_MAX, INT64_MIN};
        return oneIn(4) ? input_.PickValueInArray(kLarge) : input_.ConsumeIntegralInRange(-5, 9);
    }

    double real() {
        return input_.PickValueInArray<double>({0, 0.5, 1, -1, 2.5, 1e-300, 1e12, -1e300, INFINITY, -INFINITY, NAN});
    }

    Value anything() {
        const auto type = static_cast<ParameterType>(input_.ConsumeIntegralInRange(0, 11));
        return spoil({.type = type}, {});
    }

    template <class List, class Change>
    List changeOne(List list, Change change) {
        const auto at = input_.ConsumeIntegralInRange<std::size_t>(0, list.size());
        if (at == list.size()) {
            list.push_back(change(list.empty() ? typename List::value_type() : list.back()));
        } else if (oneIn(4)) {
            list.erase(list.begin() + at);
        } else {
            list[at] = change(list[at]);
        }
        return list;
    }

    Tensor tensor(const Tensor& usual) {
        Shape sizes = usual ? usual.sizes() : Shape();
        std::ranges::replace_if(sizes, [](std::int64_t size) { return size > 16; }, 2);
        DType type = usual ? usual.dtype() : DType::Float64;
        switch (input_.ConsumeIntegralInRange(0, 5)) {
        case 0:
            type = dtype();
            break;
        case 1:
            return constant(
                Array::full(sizes, type, isFloating(type) ? real() : input_.ConsumeIntegralInRange(-9, 99)));
        case 2: // It takes no memory, however large it is.
            return call("expand", {sampler_.tensor({}), changeOne(sizes, [&](std::int64_t) { return integer(); })});
        case 3:
            sizes.clear();
            break;
        default:
            sizes = changeOne(sizes, [&](std::int64_t) { return input_.ConsumeIntegralInRange(0, 4); });
        }
        return call("_to_copy", {isFloating(type) ? sampler_.tensor(sizes) : sampler_.indices(sizes, 2), type});
    }

    FuzzedDataProvider& input_;
    test::SeededSampler sampler_;
};

std::string describe(const Value& value) {
    std::string text;
    value.forEachTensor([&](const Tensor& tensor) {
        text += fmt::format("{}{} ", dtypeName(tensor.dtype()), shapeText(tensor.sizes()));
    });
    if (value.isNumber()) {
        return value.is<double>() ? fmt::format("{}", value.real()) : fmt::format("{}", value.integer());
    }
    if (value.is<Value::Integers>() || value.is<Value::Reals>()) {
        return fmt::format("{}", value.reals());
    }
    return value.isNone() ? "None" : value.is<DType>() ? std::string(dtypeName(value.dtype())) : text;
}

void run(Engine& engine, const OpDef& op, FuzzedDataProvider& input) {
    test::SeededSampler sampler;
    const std::size_t sample = input.ConsumeIntegralInRange<std::size_t>(0, op.samples.size());
    Values arguments = op.samples.empty() ? Values() : op.samples[sample % op.samples.size()](sampler);
    const std::vector<Parameter>& parameters = op.schema.parameters;
    Spoiler spoiler(input);
    for (std::size_t i = arguments.size(); i < parameters.size(); ++i) {
        const Parameter& parameter = parameters[i];
        arguments.push_back(parameter.defaultValue ? *parameter.defaultValue
                            : parameter.optional   ? Value()
                                                   : spoiler.spoil(parameter, {}));
    }
    for (int round = 0; round < 4 && input.remaining_bytes() > 0 && !parameters.empty(); ++round) {
        const auto at = input.ConsumeIntegralInRange<std::size_t>(0, parameters.size() - 1);
        arguments[at] = spoiler.spoil(parameters[at], arguments[at]);
    }
    if (std::getenv("RETROGRADE_FUZZ_PRINT") != nullptr) {
        std::vector<std::string> texts(arguments.size());
        std::transform(arguments.begin(), arguments.end(), texts.begin(), describe);
        fmt::print(stderr, "call {}({}){}\n", op.schema.overload.str(), fmt::join(texts, ", "),
                   engine.options().shapesOnly ? " on shapes" : "");
    }
    for (const Tensor& tensor : test::floatingTensorsOf(arguments)) {
        engine.setRequiresGrad(tensor, true);
    }
    for (const Tensor& output : arguments.empty() ? engine.call(op, {}) : test::callOnClones(engine, op, arguments)) {
        if (output.requiresGrad()) {
            engine.backward({.roots = {output}, .seeds = {call("ones_like", {output})}, .retainGraph = true});
        }
    }
}

} // namespace
} // namespace retrograde::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    using namespace retrograde;
    FuzzedDataProvider input(data, size);
    const std::deque<OpDef>& ops = builtinOps().all();
    const OpDef& op = ops[input.ConsumeIntegralInRange<std::size_t>(0, ops.size() - 1)];
    EngineOptions options = fuzz::tightOptions();
    options.shapesOnly = input.ConsumeIntegralInRange(0, 3) == 3;
    Engine engine(options);
    try {
        fuzz::run(engine, op, input);
    } catch (const ModelError&) {
        return 0;
    } catch (const Refusal&) {
        return 0;
    } catch (const OpError&) {
        return -1; // From making the arguments: an op's own become ModelErrors.
    }
    return 0;
}
