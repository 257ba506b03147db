#include "core/load/exported/onnx/onnx_file.h"

#include "core/load/exported/onnx/local_functions.h"
#include "core/load/formats/files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <set>

namespace retrograde::exported::onnx {
namespace {

namespace fs = std::filesystem;
using ::onnx::AttributeProto;
using ::onnx::TensorProto;

constexpr std::int64_t kOldestOpset = 11;
constexpr std::int64_t kNewestOpset = 27;
/// Batch statistics need more than one sample.
constexpr std::int64_t kUsualDynamicSize = 2;

bool isStandard(const std::string& domain) {
    return domain.empty() || domain == "ai.onnx";
}

Layout layoutOf(const TensorProto& tensor) {
    const Shape sizes(tensor.dims().begin(), tensor.dims().end());
    // Also refuses negative sizes, and a number of bytes that overflows.
    numel({numel(sizes), sizeof(double)});
    return Layout::contiguous(sizes, dtypeOf(tensor.data_type()));
}

/// Links are resolved first, so that no model can have us read a file outside its own folder.
fs::path externalFile(const fs::path& model, const std::string& location, const std::string& name) {
    std::error_code error;
    const fs::path folder = fs::weakly_canonical(fs::absolute(model).parent_path(), error);
    fs::path file = fs::weakly_canonical(folder / location, error);
    const fs::path relative = file.lexically_relative(folder);
    if (error || fs::path(location).is_absolute() || relative.empty() || *relative.begin() == "..") {
        throw Refusal(
            fmt::format("the weights of '{}' are in '{}', which is outside the model's folder", name, location));
    }
    if (!fs::is_regular_file(file, error)) {
        throw Refusal(
            fmt::format("the weights of '{}' are in '{}', which is missing from the model's folder", name, location));
    }
    return file;
}

Array readExternal(const TensorProto& tensor, const Layout& layout, const fs::path& model) {
    std::string location;
    std::uint64_t offset = 0;
    for (const auto& entry : tensor.external_data()) {
        const std::string& text = entry.value();
        if (entry.key() == "location") {
            location = text;
        } else if (entry.key() == "offset" &&
                   std::from_chars(text.data(), text.data() + text.size(), offset).ec != std::errc()) {
            throw OpError(fmt::format("the weights of '{}' have the offset '{}'", tensor.name(), text));
        }
    }
    const fs::path path = externalFile(model, location, tensor.name());
    std::error_code error;
    const std::uintmax_t size = fs::file_size(path, error);
    if (error || offset > size || size - offset < static_cast<std::uintmax_t>(layout.bytes())) {
        throw Refusal(fmt::format("'{}' is truncated: the weights of '{}' lie past its end", location, tensor.name()));
    }
    // The memory limit sees this first, and so also bounds the copy below.
    Array::empty(layout);
    std::string bytes(layout.bytes(), '\0');
    std::ifstream stream(path, std::ios::binary);
    if (!stream.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes))) {
        throw Refusal(fmt::format("'{}' cannot be read", location));
    }
    return Array::fromBytes(layout.sizes, layout.dtype, std::as_bytes(std::span(bytes)));
}

template <class Item, class Field>
Array fromField(const Layout& layout, const Field& field) {
    const std::vector<Item> items(field.begin(), field.end());
    return Array::fromBytes(layout.sizes, layout.dtype, std::as_bytes(std::span(items)));
}

Array readValues(const TensorProto& tensor, const fs::path& model) {
    const Layout layout = layoutOf(tensor);
    if (tensor.data_location() == TensorProto::EXTERNAL) {
        return readExternal(tensor, layout, model);
    }
    if (tensor.has_raw_data()) {
        return Array::fromBytes(layout.sizes, layout.dtype, std::as_bytes(std::span(tensor.raw_data())));
    }
    switch (layout.dtype) {
    case DType::Float32:
        return fromField<float>(layout, tensor.float_data());
    case DType::Float64:
        return fromField<double>(layout, tensor.double_data());
    case DType::Int64:
        return fromField<std::int64_t>(layout, tensor.int64_data());
    case DType::Int32:
        return fromField<std::int32_t>(layout, tensor.int32_data());
    default:
        // Narrow types, 16-bit floats included, keep their bits in the low end of an int32.
        return itemSize(layout.dtype) == 2 ? fromField<std::uint16_t>(layout, tensor.int32_data())
                                           : fromField<std::uint8_t>(layout, tensor.int32_data());
    }
}

Value valueOf(const AttributeProto& attribute) {
    switch (attribute.type()) {
    case AttributeProto::INT:
        return attribute.i();
    case AttributeProto::FLOAT:
        return static_cast<double>(attribute.f());
    case AttributeProto::STRING:
        return attribute.s();
    case AttributeProto::INTS:
        return Value::Integers(attribute.ints().begin(), attribute.ints().end());
    case AttributeProto::FLOATS:
        return Value::Reals(attribute.floats().begin(), attribute.floats().end());
    case AttributeProto::STRINGS:
        return fmt::format("{}", fmt::join(attribute.strings(), " "));
    default:
        return {};
    }
}

Node nodeOf(const ::onnx::NodeProto& proto, const fs::path& model);

std::shared_ptr<Graph> graphOf(const ::onnx::GraphProto& proto, const fs::path& model) {
    auto graph = std::make_shared<Graph>();
    for (const auto& input : proto.input()) {
        graph->inputs.push_back(input.name());
    }
    for (const auto& output : proto.output()) {
        graph->outputs.push_back(output.name());
    }
    for (const TensorProto& tensor : proto.initializer()) {
        graph->nodes.push_back(
            {.name = tensor.name(), .op = "Constant", .outputs = {tensor.name()}, .tensor = readValues(tensor, model)});
    }
    for (const auto& node : proto.node()) {
        graph->nodes.push_back(nodeOf(node, model));
    }
    return graph;
}

Node nodeOf(const ::onnx::NodeProto& proto, const fs::path& model) {
    Node node{proto.name(),
              isStandard(proto.domain()) ? proto.op_type() : proto.domain() + "." + proto.op_type(),
              {proto.input().begin(), proto.input().end()},
              {proto.output().begin(), proto.output().end()}};
    if (node.name.empty() && !node.outputs.empty()) {
        node.name = node.outputs.front();
    }
    for (const AttributeProto& attribute : proto.attribute()) {
        if (attribute.has_t()) {
            node.tensor = readValues(attribute.t(), model);
        } else if (attribute.has_g()) {
            node.graphs[attribute.name()] = graphOf(attribute.g(), model);
        } else if (attribute.has_sparse_tensor()) {
            throw Unsupported(
                fmt::format("node {} ({}) holds a sparse tensor, which is not supported", node.name, node.op));
        } else {
            node.attributes[attribute.name()] = valueOf(attribute);
        }
    }
    return node;
}

void declareInput(const ::onnx::ValueInfoProto& proto, ModelInterface& interface) {
    if (!proto.type().has_tensor_type() || !proto.type().tensor_type().has_shape()) {
        throw Unsupported(
            fmt::format("the input '{}' is not a tensor with a known number of dimensions", proto.name()));
    }
    DeclaredInput input{proto.name(), dtypeOf(proto.type().tensor_type().elem_type())};
    for (const auto& dimension : proto.type().tensor_type().shape().dim()) {
        if (dimension.has_dim_value() && dimension.dim_value() >= 0) {
            input.sizes.push_back({.offset = dimension.dim_value()});
            continue;
        }
        const std::string name = dimension.dim_param().empty() ? fmt::format("{}.{}", input.name, input.sizes.size())
                                                               : dimension.dim_param();
        input.sizes.push_back({.name = name});
        std::vector<DynamicSize>& known = interface.dynamicSizes;
        if (std::none_of(known.begin(), known.end(), [&](const DynamicSize& size) { return size.name == name; })) {
            known.push_back({name, kUsualDynamicSize});
        }
    }
    interface.inputs.push_back(std::move(input));
}

std::int64_t opsetOf(const ::onnx::ModelProto& model) {
    for (const auto& opset : model.opset_import()) {
        if (!isStandard(opset.domain())) {
            continue;
        }
        if (opset.version() < kOldestOpset || opset.version() > kNewestOpset) {
            throw Unsupported(fmt::format(
                "uses ONNX opset {}, and only opsets {} to {} are supported; export it again with one of those",
                opset.version(), kOldestOpset, kNewestOpset));
        }
        return opset.version();
    }
    if (!model.opset_import().empty()) {
        // None of its ops is standard, and each is refused by name later.
        return kNewestOpset;
    }
    throw Refusal("is truncated, or not an ONNX model: it names no opset");
}

} // namespace

DType dtypeOf(std::int64_t code) {
    constexpr std::pair<int, DType> kCodes[] = {
        {TensorProto::FLOAT, DType::Float32},  {TensorProto::UINT8, DType::UInt8},
        {TensorProto::INT8, DType::Int8},      {TensorProto::INT16, DType::Int16},
        {TensorProto::INT32, DType::Int32},    {TensorProto::INT64, DType::Int64},
        {TensorProto::BOOL, DType::Bool},      {TensorProto::FLOAT16, DType::Half},
        {TensorProto::DOUBLE, DType::Float64}, {TensorProto::BFLOAT16, DType::BFloat16}};
    for (const auto& [number, dtype] : kCodes) {
        if (code == number) {
            return dtype;
        }
    }
    // The library may be older than the file, and not know the name.
    constexpr std::pair<int, const char*> kOthers[] = {
        {4, "UINT16"},      {8, "STRING"},          {12, "UINT32"},       {13, "UINT64"},
        {14, "COMPLEX64"},  {15, "COMPLEX128"},     {17, "FLOAT8E4M3FN"}, {18, "FLOAT8E4M3FNUZ"},
        {19, "FLOAT8E5M2"}, {20, "FLOAT8E5M2FNUZ"}, {21, "UINT4"},        {22, "INT4"},
        {23, "FLOAT4E2M1"}, {24, "FLOAT8E8M0"},     {25, "UINT2"},        {26, "INT2"}};
    const auto* other = std::ranges::find(kOthers, code, &std::pair<int, const char*>::first);
    throw Unsupported(fmt::format("the model uses the ONNX element type {}, which is not supported",
                                  other == std::end(kOthers) ? std::to_string(code) : other->second));
}

File readFile(const std::string& path, const Limits& limits) {
    const auto model = std::make_shared<::onnx::ModelProto>();
    // No protobuf message is longer, so this bounds what a mislabelled file can cost.
    if (!model->ParseFromString(retrograde::readFile(path, INT32_MAX)) || !model->has_graph()) {
        throw Refusal(model->has_ir_version() ? "is a truncated or corrupt ONNX model" : "is not an ONNX model");
    }
    inlineLocalFunctions(*model, limits);
    File file{opsetOf(*model), {model->producer_name(), model->producer_version()}};
    std::set<std::string_view> initialized;
    for (const TensorProto& tensor : model->graph().initializer()) {
        initialized.insert(tensor.name());
        file.initializers.push_back(
            {tensor.name(), layoutOf(tensor), [model, &tensor, path] { return readValues(tensor, path); }});
    }
    for (const auto& input : model->graph().input()) {
        if (!initialized.contains(input.name())) {
            declareInput(input, file.interface);
        }
    }
    for (const auto& output : model->graph().output()) {
        if (output.type().has_sequence_type() || output.type().has_optional_type() || output.type().has_map_type()) {
            throw Unsupported(fmt::format("the output '{}' is not a tensor", output.name()));
        }
        file.interface.outputs.push_back(output.name());
    }
    for (const auto& node : model->graph().node()) {
        file.nodes.push_back(nodeOf(node, path));
    }
    return file;
}

} // namespace retrograde::exported::onnx
