// The methods of a tensor that are not ops.

#include "core/load/script/torch/bindings.h"

#include <fmt/format.h>

namespace retrograde::script {
namespace {

using Method = Value (*)(const Tensor& self, Arguments& args);

Value sizeOrStride(const Shape& all, Arguments& args, Sequence::Flavor flavor) {
    const auto [dim] = args.match("size", {"dim"}, 0);
    if (!dim.isGiven()) {
        return make<Sequence>(flavor, Items(all.begin(), all.end()));
    }
    if (all.empty()) {
        raise("IndexError", "a tensor with no dimensions has no size or stride along one");
    }
    return all[wrapDim(toInteger(dim), std::ssize(all))];
}

Value to(const Tensor& self, Arguments& args) {
    DType dtype = self.dtype();
    bool copy = truth(args.take("copy"));
    args.take("non_blocking");
    checkDevice(args.take("device"));
    const Value memoryFormat = args.take("memory_format");
    for (const Value& named : {args.take("dtype"), args.take("other")}) {
        if (named.isGiven()) {
            args.positional.push_back(named);
        }
    }
    int flags = 0;
    for (const Value& value : std::exchange(args.positional, {})) {
        if (const Tensor other = tensorOf(value)) {
            dtype = other.dtype();
        } else if (dtypeOf(value)) {
            dtype = toDType(value);
        } else if (value.isBool()) {
            copy = ++flags == 2 ? truth(value) : copy;
        } else {
            checkDevice(value);
        }
    }
    args.expectNone("to");
    Value result = wrap(convert(self, dtype, copy));
    if (!memoryFormat.isGiven() || str(memoryFormat) == "torch.preserve_format") {
        return result;
    }
    Arguments arrangement{{}, {{"memory_format", memoryFormat}}};
    return callOp("contiguous", arrangement, result);
}

template <DType To>
Value cast(const Tensor& self, Arguments&) {
    return wrap(convert(self, To));
}

Value type(const Tensor& self, Arguments& args) {
    static constexpr auto kLegacyNames =
        std::to_array<std::string_view>({"Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float",
                                         "Double", "ComplexFloat", "ComplexDouble"});
    const auto legacyName = [](size_t dtype) { return fmt::format("torch.{}Tensor", kLegacyNames[dtype]); };
    const auto [wanted, nonBlocking] = args.match("type", {"dtype", "non_blocking"}, 0);
    if (!wanted.isGiven()) {
        return makeString(legacyName(static_cast<size_t>(self.dtype())));
    }
    for (size_t dtype = 0; dtype < kLegacyNames.size(); ++dtype) {
        if (legacyName(dtype) == (wanted.as<Type>() != nullptr ? wanted.as<Type>()->name : str(wanted))) {
            return wrap(convert(self, static_cast<DType>(dtype)));
        }
    }
    return wrap(convert(self, toDType(wanted)));
}

Value requiresGrad(const Tensor& self, Arguments& args) {
    const bool wanted = truthOr(args.match("requires_grad_", {"requires_grad"}, 0)[0], true);
    if (self.isLeaf() || !wanted) {
        engine().setRequiresGrad(self, wanted);
    }
    return wrap(self);
}

Value backwardFrom(const Tensor& self, Arguments& args) {
    const auto given = args.match("backward", {"gradient", "retain_graph", "create_graph", "inputs"}, 0);
    Arguments full{{wrap(self), given[0], given[1], given[2], nullptr, given[3]}};
    return backward(full);
}

/// Only the differences between two addresses mean anything.
Value dataPointer(const Tensor& self, Arguments&) {
    const int64_t storage = engine().trace().tensors[self.id()].storage.index;
    return ((storage + 1) << 36) + self.layout().offset * itemSize(self.dtype());
}

const std::unordered_map<std::string_view, Method>& methods() {
    static const std::unordered_map<std::string_view, Method> kMethods{
        {"size",
         [](const Tensor& t, Arguments& args) { return sizeOrStride(t.sizes(), args, Sequence::Flavor::Size); }},
        {"stride",
         [](const Tensor& t, Arguments& args) { return sizeOrStride(t.strides(), args, Sequence::Flavor::Tuple); }},
        {"storage_offset", [](const Tensor& t, Arguments&) { return Value(t.layout().offset); }},
        {"data_ptr", dataPointer},
        {"dim", [](const Tensor& t, Arguments&) { return Value(t.dim()); }},
        {"ndimension", [](const Tensor& t, Arguments&) { return Value(t.dim()); }},
        {"numel", [](const Tensor& t, Arguments&) { return Value(t.numel()); }},
        {"nelement", [](const Tensor& t, Arguments&) { return Value(t.numel()); }},
        {"element_size", [](const Tensor& t, Arguments&) { return Value(itemSize(t.dtype())); }},
        {"is_contiguous",
         [](const Tensor& t, Arguments& args) {
             if (!args.keywords.empty() && str(args.take("memory_format")) != "torch.contiguous_format") {
                 refuse("'is_contiguous' for another memory format");
             }
             return Value(t.isContiguous());
         }},
        {"is_floating_point", [](const Tensor& t, Arguments&) { return Value(isFloating(t.dtype())); }},
        {"is_complex", [](const Tensor& t, Arguments&) { return Value(isComplex(t.dtype())); }},
        {"is_inference", [](const Tensor& t, Arguments&) { return Value(t.isInference()); }},
        {"_is_view", [](const Tensor& t, Arguments&) { return Value(t.isView()); }},
        {"item", [](const Tensor& t, Arguments&) { return readNumber(t, "item"); }},
        {"tolist", [](const Tensor& t, Arguments&) { return readNested(t); }},
        {"to", to},
        {"type", type},
        {"type_as", [](const Tensor& t,
                       Arguments& args) { return wrap(convert(t, toTensor(args.only("type_as", "other")).dtype())); }},
        {"bool", cast<DType::Bool>},
        {"byte", cast<DType::UInt8>},
        {"char", cast<DType::Int8>},
        {"short", cast<DType::Int16>},
        {"int", cast<DType::Int32>},
        {"long", cast<DType::Int64>},
        {"half", cast<DType::Half>},
        {"bfloat16", cast<DType::BFloat16>},
        {"float", cast<DType::Float32>},
        {"double", cast<DType::Float64>},
        {"detach", [](const Tensor& t, Arguments&) { return wrap(engine().detach(t)); }},
        {"detach_",
         [](const Tensor& t, Arguments&) {
             engine().detachInPlace(t);
             return wrap(t);
         }},
        {"requires_grad_", requiresGrad},
        {"retain_grad",
         [](const Tensor& t, Arguments&) {
             engine().retainGrad(t);
             return Value(nullptr);
         }},
        {"backward", backwardFrom},
        {"register_hook",
         [](const Tensor& t, Arguments& args) {
             return registerHook(t, HookKind::Tensor, args.only("register_hook", "hook"));
         }},
        {"register_post_accumulate_grad_hook",
         [](const Tensor& t, Arguments& args) {
             return registerHook(t, HookKind::PostAccumulate, args.only("register_post_accumulate_grad_hook", "hook"));
         }},
    };
    return kMethods;
}

class BoundMethod final : public Object {
public:
    BoundMethod(Value receiver, std::string_view name, Method method, Value function)
        : receiver_(std::move(receiver)), name_(name), method_(method), function_(std::move(function)) {}

    std::string typeName() const override { return "builtin_function_or_method"; }

    Value call(Arguments& arguments) override {
        if (method_ != nullptr) {
            return method_(receiver_.as<TensorObject>()->tensor, arguments);
        }
        if (!function_.isBound()) {
            return callOp(name_, arguments, receiver_);
        }
        arguments.positional.insert(arguments.positional.begin(), receiver_);
        return function_.object()->call(arguments);
    }

private:
    Value receiver_;
    std::string name_;
    Method method_;
    Value function_;
};

} // namespace

Value tensorMethod(const Value& self, const std::string& name) {
    if (const auto found = methods().find(name); found != methods().end()) {
        return make<BoundMethod>(self, name, found->second, Value());
    }
    Bridge& bridge = Bridge::current();
    const Value function = bridge.libraryFunction(tensorLibrary(), name);
    const bool exists = function.isBound() || !bridge.registry().overloadsOf(name).empty();
    return exists ? make<BoundMethod>(self, name, nullptr, function) : Value();
}

std::vector<std::string> tensorMethodNames() {
    std::vector<std::string> names = opNames();
    names.insert(names.end(), tensorLibrary().globals.begin(), tensorLibrary().globals.end());
    for (const auto& entry : methods()) {
        names.emplace_back(entry.first);
    }
    return names;
}

} // namespace retrograde::script
