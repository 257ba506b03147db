#include "core/load/exported/pt2/graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

namespace retrograde::exported::pt2 {
namespace {

using Kind = Operand::Kind;

Operand literal(Value value) {
    return {.literal = std::move(value)};
}

/// JSON has no words for these numbers, so they come as strings.
double parseReal(const Json& json) {
    if (!json.isText()) {
        return json.real();
    }
    return json.text() == "NaN" ? NAN : json.text().starts_with('-') ? -INFINITY : INFINITY;
}

Operand parseOperand(const Json& json, std::int64_t nestingLeft);

/// The operand that `{tag: json}` stands for.
Operand parseTagged(std::string_view tag, const Json& json, std::int64_t nestingLeft) {
    constexpr const char* kMemoryFormats[] = {"preserve_format", "contiguous_format", "channels_last",
                                              "channels_last_3d", "preserve_format"};
    if (tag == "as_tensor" || tag == "as_name") {
        return {.kind = Kind::Reference, .name = std::string((tag == "as_name" ? json : json["name"]).text())};
    }
    if (tag == "as_sym_int" || tag == "as_sym_float" || tag == "as_sym_bool" || tag == "as_optional_tensor") {
        return parseOperand(json, nestingLeft);
    }
    if (json.isList() && tag.ends_with('s')) {
        Operand list{.kind = tag.ends_with("tensors") ? Kind::TensorList : Kind::NumberList};
        json.forEach([&](const Json& item) {
            list.items.push_back(parseTagged(tag.substr(0, tag.size() - 1), item, nestingLeft));
        });
        return list;
    }
    if (tag == "as_graph") {
        return {.kind = Kind::Graph, .graph = std::make_shared<Graph>(parseGraph(json["graph"], nestingLeft - 1))};
    }
    if (tag == "as_int") {
        return literal(json.integer());
    }
    if (tag == "as_float") {
        return literal(parseReal(json));
    }
    if (tag == "as_complex") {
        return literal(Value::Reals{parseReal(json["real"]), parseReal(json["imag"])});
    }
    if (tag == "as_bool") {
        return literal(json.flag());
    }
    if (tag == "as_string") {
        return literal(std::string(json.text()));
    }
    if (tag == "as_scalar_type") {
        return literal(parseDType(json));
    }
    if (tag == "as_memory_format") {
        return literal(kMemoryFormats[json.index(std::size(kMemoryFormats))]);
    }
    if (tag == "as_device" || tag == "as_layout") {
        return literal(tag == "as_device" ? "cpu" : "strided");
    }
    // None, or a kind that only unsupported ops take.
    return {};
}

Operand parseOperand(const Json& json, std::int64_t nestingLeft) {
    Operand operand;
    json.forEachField([&](std::string_view tag, const Json& value) { operand = parseTagged(tag, value, nestingLeft); });
    return operand;
}

/// nn_module_stack is "key,path,class" for each running module, outermost first, joined by semicolons.
std::string innermostModule(std::string_view stack) {
    stack.remove_prefix(stack.rfind(';') + 1);
    stack = stack.substr(0, stack.rfind(','));
    return std::string(stack.substr(stack.rfind(',') + 1));
}

Node parseNode(const Json& json, std::int64_t nestingLeft) {
    Node node{.target = std::string(json["target"].text())};
    json["inputs"].forEach([&](const Json& input) {
        node.inputs.push_back({std::string(input["name"].textOr("")), parseOperand(input["arg"], nestingLeft)});
    });
    json["outputs"].forEach([&](const Json& output) {
        const Operand result = parseOperand(output, nestingLeft);
        for (const Operand& item : result.kind == Kind::TensorList ? result.items : std::vector{result}) {
            node.outputs.push_back(item.name);
        }
    });
    node.name = json["name"].textOr(node.outputs.empty() ? "" : std::string_view(node.outputs.front()));
    node.stackTrace = json["metadata"]["stack_trace"].textOr("");
    const std::string_view modules = json["metadata"]["nn_module_stack"].textOr("");
    node.module = innermostModule(modules);
    node.moduleClass = modules.substr(modules.find_last_of(",.") + 1);
    return node;
}

/// Values die where they would in eager code, which keeps the memory figures true.
void markLastUses(Graph& graph) {
    std::unordered_set<std::string> readLater;
    for (const Operand& output : graph.outputs) {
        readLater.insert(output.name);
    }
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        const auto mark = [&](const std::string& name) {
            if (readLater.insert(name).second) {
                node->lastUses.push_back(name);
            }
        };
        std::for_each(node->outputs.begin(), node->outputs.end(), mark);
        for (const NamedOperand& input : node->inputs) {
            mark(input.operand.name);
            for (const Operand& item : input.operand.items) {
                mark(item.name);
            }
        }
    }
}

Shape parseSizes(const Json& list) {
    Shape sizes;
    list.forEach([&](const Json& size) { sizes.push_back(size["as_int"].integer()); });
    return sizes;
}

} // namespace

std::string Operand::text() const {
    if (kind == Kind::TensorList || kind == Kind::NumberList) {
        std::vector<std::string> texts(items.size());
        std::transform(items.begin(), items.end(), texts.begin(), std::mem_fn(&Operand::text));
        return "[" + commaSeparated(texts) + "]";
    }
    if (kind != Kind::Literal) {
        return kind == Kind::Graph ? "..." : name;
    }
    if (literal.is<bool>()) {
        return literal.boolean() ? "True" : "False";
    }
    if (literal.isNumber()) {
        return literal.is<double>() ? fmt::format("{}", literal.real()) : std::to_string(literal.integer());
    }
    if (literal.is<Value::Reals>()) {
        return fmt::format("({}{:+}j)", literal.reals()[0], literal.reals()[1]);
    }
    if (literal.is<DType>()) {
        return fmt::format("torch.{}", dtypeName(literal.dtype()));
    }
    return literal.isNone() ? "None" : "'" + literal.string() + "'";
}

Graph parseGraph(const Json& json, std::int64_t nestingLeft) {
    if (nestingLeft < 0) {
        throw LimitExceeded(Limit::Nesting, "graphs are nested deeper than the limit; raise it with --max-nesting");
    }
    if (!json["nodes"].isList()) {
        throw Corrupt("it has no graph");
    }
    Graph graph;
    json["inputs"].forEach([&](const Json& input) { graph.inputs.push_back(parseOperand(input, 0).name); });
    json["nodes"].forEach([&](const Json& node) { graph.nodes.push_back(parseNode(node, nestingLeft)); });
    json["outputs"].forEach([&](const Json& output) { graph.outputs.push_back(parseOperand(output, 0)); });
    markLastUses(graph);
    return graph;
}

DType parseDType(const Json& code) {
    constexpr std::pair<int, DType> kCodes[] = {{1, DType::UInt8},       {2, DType::Int8},    {3, DType::Int16},
                                                {4, DType::Int32},       {5, DType::Int64},   {6, DType::Half},
                                                {7, DType::Float32},     {8, DType::Float64}, {10, DType::Complex64},
                                                {11, DType::Complex128}, {12, DType::Bool},   {13, DType::BFloat16}};
    for (const auto& [number, dtype] : kCodes) {
        if (code.integer() == number) {
            return dtype;
        }
    }
    throw Unsupported(fmt::format(
        "the model uses element type {} (half complex, 8-bit float or wide unsigned), which is not supported",
        code.integer()));
}

Layout parseLayout(const Json& meta) {
    Layout layout{parseSizes(meta["sizes"]), parseSizes(meta["strides"]), meta["storage_offset"]["as_int"].integer(),
                  parseDType(meta["dtype"])};
    constexpr std::int64_t kMostElements = std::int64_t{1} << 48;
    const auto isValid = [](std::int64_t number) { return number >= 0 && number < kMostElements; };
    bool valid = layout.sizes.size() == layout.strides.size() && isValid(layout.offset) && isValid(numel(layout.sizes));
    for (std::int64_t d = 0; valid && d < layout.dim(); ++d) {
        valid = isValid(layout.strides[d]) && isValid(numel({layout.sizes[d], layout.strides[d]}));
    }
    if (!valid) {
        throw Corrupt("a tensor's sizes and strides are out of range");
    }
    return layout;
}

} // namespace retrograde::exported::pt2
