#include "core/load/exported/pt2/signature.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace retrograde::exported::pt2 {
namespace {

/// The integer in the "Integer(N)" that follows `opening`.
std::optional<std::int64_t> integerAfter(std::string_view text, std::string_view opening) {
    const std::size_t at = text.find(opening);
    std::int32_t number = 0;
    if (at == std::string_view::npos ||
        std::from_chars(text.data() + at + opening.size(), text.data() + text.size(), number).ec != std::errc()) {
        return std::nullopt;
    }
    return number;
}

/// torch.export lets an input's size be a * symbol + b, and writes it as SymPy does:
/// "Add(Mul(Integer(a), Symbol('s0', ...)), Integer(b))", with the idle parts left out.
DeclaredSize parseSize(const Json& json, const Json& ranges, ModelInterface& interface) {
    if (!json["as_expr"]) {
        return {.offset = json["as_int"].integer()};
    }
    constexpr std::string_view kSymbol = "Symbol('";
    const std::string_view text = json["as_expr"]["expr_str"].text();
    const std::int64_t hint = json["as_expr"]["hint"]["as_int"].integerOr(2);
    const std::size_t symbol = text.find(kSymbol);
    if (symbol == std::string_view::npos || symbol != text.rfind(kSymbol) || hint < 0 || hint > INT32_MAX) {
        return {.offset = hint};
    }
    const std::string_view rest = text.substr(symbol + kSymbol.size());
    DeclaredSize size{integerAfter(rest, "Integer(").value_or(integerAfter(text, "Add(Integer(").value_or(0)),
                      std::string(rest.substr(0, rest.find('\''))), integerAfter(text, "Mul(Integer(").value_or(1)};
    if (size.factor <= 0 || size.name.empty()) {
        return {.offset = hint};
    }
    std::vector<DynamicSize>& known = interface.dynamicSizes;
    if (std::none_of(known.begin(), known.end(), [&](const DynamicSize& other) { return other.name == size.name; })) {
        // PyTorch writes a lower bound of 2 for sizes that it also lets be 0 or 1.
        const std::int64_t least = ranges[size.name]["min_val"].integerOr(0);
        known.push_back({size.name, (hint - size.offset) / size.factor, least > 2 ? least : 0,
                         ranges[size.name]["max_val"].integerOr(INT64_MAX)});
    }
    return size;
}

InputSource parseUserInput(const Json& argument, const Json& program, ModelInterface& interface) {
    const Json graph = program["graph_module"]["graph"];
    if (const Json symbol = argument["as_sym_int"]["as_name"]) {
        return {.literal = graph["sym_int_values"][symbol.text()]["as_expr"]["hint"]["as_int"].integer()};
    }
    if (!argument["as_tensor"]) {
        return {};
    }
    const std::string_view name = argument["as_tensor"]["name"].text();
    const Json meta = graph["tensor_values"][name];
    DeclaredInput input{std::string(name), parseDType(meta["dtype"])};
    meta["sizes"].forEach(
        [&](const Json& size) { input.sizes.push_back(parseSize(size, program["range_constraints"], interface)); });
    interface.inputs.push_back(std::move(input));
    return {.kind = InputSource::Kind::UserTensor};
}

InputSource parseSource(const Json& spec, const Json& program, ModelInterface& interface) {
    if (spec["parameter"]) {
        return {InputSource::Kind::Parameter, std::string(spec["parameter"]["parameter_name"].text())};
    }
    if (spec["buffer"] || spec["tensor_constant"]) {
        const Json name =
            spec["buffer"] ? spec["buffer"]["buffer_name"] : spec["tensor_constant"]["tensor_constant_name"];
        return {InputSource::Kind::OtherWeight, std::string(name.text())};
    }
    return parseUserInput(spec["user_input"]["arg"], program, interface);
}

/// Names each leaf of a pytree after the dictionary keys that lead to it.
void nameLeaves(const Json& tree, const std::string& path, std::vector<std::string>& names) {
    if (!tree["type"]) {
        names.push_back(path);
        return;
    }
    simdjson::dom::parser parser;
    std::vector<std::string> keys;
    if (const std::string_view context = tree["context"].textOr(""); context.starts_with("[\"")) {
        parseJson(parser, fmt::format("{{\"keys\": {}}}", context))["keys"].forEach(
            [&](const Json& key) { keys.emplace_back(key.isText() ? key.text() : ""); });
    }
    std::size_t position = 0;
    tree["children_spec"].forEach([&](const Json& child) {
        const std::string key = position < keys.size() ? keys[position] : path.empty() ? "" : std::to_string(position);
        nameLeaves(child, path.empty() ? key : path + "." + key, names);
        ++position;
    });
}

std::vector<std::string> outputNames(const Json& module, std::size_t count) {
    std::vector<std::string> names;
    module["module_call_graph"].forEach([&](const Json& entry) {
        if (const Json spec = entry["signature"]["out_spec"]; spec && entry["fqn"].textOr("").empty()) {
            simdjson::dom::parser parser;
            nameLeaves(parseJson(parser, fmt::format("{{\"spec\": {}}}", spec.text()))["spec"].at(1), "", names);
        }
    });
    if (names.size() != count) {
        names.assign(count, "");
    }
    for (std::size_t i = 0; i < count; ++i) {
        names[i] = names[i].empty() ? fmt::format("output_{}", i) : names[i];
    }
    return names;
}

} // namespace

Signature parseSignature(const Json& program, const Graph& graph) {
    const Json module = program["graph_module"];
    Signature signature;
    module["signature"]["input_specs"].forEach(
        [&](const Json& spec) { signature.sources.push_back(parseSource(spec, program, signature.interface)); });
    std::size_t outputs = 0;
    module["signature"]["output_specs"].forEach([&](const Json& spec) {
        if (spec["user_output"] || spec["loss_output"]) {
            signature.userOutputs.push_back(outputs);
        }
        ++outputs;
    });
    if (signature.sources.size() != graph.inputs.size() || outputs != graph.outputs.size()) {
        throw Corrupt("the signature does not match the graph");
    }
    signature.interface.outputs = outputNames(module, signature.userOutputs.size());
    return signature;
}

} // namespace retrograde::exported::pt2
