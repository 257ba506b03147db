#include "core/load/recording/compiled/region_reader.h"

#include "core/load/recording/compiled/placement.h"
#include "core/load/recording/observations.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

namespace retrograde::recording {
namespace {

Register valueAt(const Json& number, const CompiledGraph& graph) {
    return number ? Register(number.index(graph.values.size())) : Register();
}

Registers valuesAt(const Json& numbers, const CompiledGraph& graph) {
    Registers values;
    numbers.forEach([&](const Json& number) { values.push_back(valueAt(number, graph)); });
    return values;
}

GraphValue readValue(const Json& json) {
    const ObservedTensor seen = readTensor(json, StoredValues());
    GraphValue value{Symbol(json["name"].text()), seen.array, seen.device, json["constant"].flag()};
    if (const Json elements = json["elements"]) {
        std::vector<double> numbers;
        elements.forEach([&](const Json& element) { numbers.push_back(readConstant(element).real()); });
        value.array = Array::fromDoubles(seen.array.sizes, seen.array.dtype, numbers);
    }
    return value;
}

GraphOp readOp(const Json& json, const CompiledGraph& graph, const Region& region) {
    GraphOp op{.name = Symbol(json["op"].text()),
               .outputs = valuesAt(json["outputs"], graph),
               .site = json["site"] ? SiteId(json["site"].index(region.sites.size())) : SiteId(),
               .code = std::string(json["code"].textOr("")),
               .isView = json["view"].flag(),
               .gradMode = json["grad"].flag()};
    json["args"].forEach([&](const Json& argument) {
        op.operands.push_back(readArgument(argument, [&](const Json& number) { return valueAt(number, graph); }));
    });
    if (json["writes"]) {
        const Operand& written = op.operands[json["writes"].at(0).index(op.operands.size())];
        op.target = written.isTensor() ? written.tensor() : Register();
    }
    return op;
}

/// As Inductor does it, so that the mask is a value of its own, which the recording can give.
void addDropout(CompiledGraph& graph, const GraphOp& dropout) {
    const Register input = dropout.operands[0].tensor();
    const double rate = dropout.operands[1].real();
    const auto like = [&](const char* name, DType dtype) {
        GraphValue value{Symbol(name), Array::shapeOnly(graph.values[input].array.denseLike()),
                         graph.values[input].device};
        value.array.dtype = dtype;
        return graph.values.add(std::move(value));
    };
    const auto add = [&](const char* name, std::vector<Operand> operands, Register output) {
        GraphOp& op = graph.ops.emplace_back(dropout);
        op.name = Symbol(name);
        op.operands = std::move(operands);
        op.outputs = {output};
        return output;
    };
    const DType dtype = graph.values[input].array.dtype;
    const bool hasMask = dropout.outputs.size() > 1 && dropout.outputs[1];
    const Register draw = add("rand_like", {input}, like("draw", dtype));
    const Register mask = add("gt.Scalar", {draw, rate}, hasMask ? dropout.outputs[1] : like("mask", DType::Bool));
    const Register kept = add("mul.Tensor", {input, mask}, like("kept", dtype));
    add("mul.Tensor", {kept, rate < 1 ? 1 / (1 - rate) : 0.0},
        dropout.outputs[0] ? dropout.outputs[0] : like("dropped", dtype));
}

CompiledGraph readGraph(const Json& json, const Region& region) {
    CompiledGraph graph;
    json["values"].forEach([&](const Json& value) { graph.values.add(readValue(value)); });
    graph.inputs = valuesAt(json["inputs"], graph);
    graph.outputs = valuesAt(json["outputs"], graph);
    json["ops"].forEach([&](const Json& each) {
        GraphOp op = readOp(each, graph, region);
        const bool isDropout = op.name == "native_dropout" && op.operands.size() == 3 && op.operands[0].isTensor();
        if (isDropout && !op.outputs.empty() && op.operands[2] != Operand(false)) {
            addDropout(graph, op);
        } else {
            graph.ops.push_back(std::move(op));
        }
    });
    return graph;
}

RegionReturn readReturn(const Json& role) {
    using Kind = RegionReturn::Kind;
    for (const auto& [key, kind] :
         {std::pair{"output", Kind::Output}, {"base", Kind::BaseOfOutput}, {"input", Kind::UpdatedInput}}) {
        if (const Json position = role ? role[key] : Json()) {
            return {kind, position.index(UINT32_MAX)};
        }
    }
    return {};
}

void readCut(const Json& json, Region& region, const CompiledGraph& backward) {
    json["slots"].forEach([&](const Json& slot) {
        const Symbol name(slot["name"].text());
        const std::string_view aliases = slot["aliases"].textOr("");
        region.slots.push_back({.value = region.forward.find(name),
                                .received = backward.find(name),
                                .bytes = static_cast<std::int64_t>(slot["bytes"].index(std::size_t{1} << 48)),
                                .storage = slot["storage"].integer(),
                                .isInInput = aliases == "input",
                                .isInOutput = aliases == "output",
                                .isChecked = slot["checked"].flag(),
                                .isDonated = slot["donated"].flag()});
        if (!region.slots.back().value) {
            throw Corrupt("a region saves a value that its forward graph lacks");
        }
    });
    json["tangents"].forEach([&](const Json& each) { region.tangents.push_back(each.index(region.returns.size())); });
    if (region.tangents.size() > backward.inputs.size()) {
        throw Corrupt("a region has more tangents than its backward graph has inputs");
    }
}

/// What no result of the forward graph needs is there for backward, and what both graphs compute is recomputed.
void markDerivatives(Region& region, CompiledGraph& backward) {
    CompiledGraph& forward = region.forward;
    std::vector<bool> isNeeded(forward.values.size());
    const auto need = [&](Register value) { isNeeded[value.index] = true; };
    for (const Register output : std::span(forward.outputs).first(region.returns.size())) {
        if (output) {
            need(output);
        }
    }
    std::unordered_set<Symbol> ofForward;
    for (auto op = forward.ops.rbegin(); op != forward.ops.rend(); ++op) {
        const auto isWanted = [&](Register output) { return output && isNeeded[output.index]; };
        op->isDerivative = !op->target && std::ranges::none_of(op->outputs, isWanted);
        if (!op->isDerivative) {
            op->forEachInput(need);
            for (const Register output : op->outputs) {
                ofForward.insert(output ? forward.values[output].name : Symbol());
            }
        }
    }
    for (GraphOp& op : backward.ops) {
        op.isDerivative = std::ranges::none_of(
            op.outputs, [&](Register output) { return output && ofForward.contains(backward.values[output].name); });
    }
}

Region readRegion(const Json& json, Manifest& manifest) {
    Region region{.name = Symbol(json["name"].textOr("")),
                  .backend = Symbol(json["backend"].textOr("")),
                  .compileId = std::string(json["id"].textOr("")),
                  .stack = manifest.stackAt(json["stack"]),
                  .obstacle = std::string(json["obstacle"].textOr(""))};
    if (const Json ending = json["ending"]) {
        region.ending = {true, std::string(ending["reason"].text()), manifest.stackAt(ending["stack"])};
    }
    json["sites"].forEach([&](const Json& each) {
        RegionSite site{inModule(manifest.sources, manifest.stackAt(each["stack"]), each["module"]),
                        std::string(each["code"].textOr(""))};
        each["ops"].forEach([&](const Json& name) { site.ops.emplace_back(name.text()); });
        region.sites.add(std::move(site));
    });
    region.forward = readGraph(json["forward"], region);
    json["returns"].forEach([&](const Json& role) { region.returns.push_back(readReturn(role)); });
    if (region.returns.size() > region.forward.outputs.size()) {
        throw Corrupt("a region returns more than its forward graph gives");
    }
    for (const auto& [key, graph] : {std::pair{"source", &region.source}, {"joint", &region.joint}}) {
        if (json[key]) {
            *graph = readGraph(json[key], region);
        }
    }
    if (json["backward"]) {
        CompiledGraph& backward = region.backward.emplace(readGraph(json["backward"], region));
        readCut(json, region, backward);
        markDerivatives(region, backward);
    }
    placeOps(region);
    return region;
}

} // namespace

RecordedRegions readRegions(const ZipArchive& archive, Manifest& manifest) {
    RecordedRegions read{.compilation = {.notices = std::move(manifest.notices)}};
    simdjson::dom::parser parser;
    for (const std::int64_t number : manifest.regions) {
        const Json json = parseJson(parser, archive.read(fmt::format("regions/{}.json", number)));
        RecordedRegions::Entry& entry = read.entries[number];
        entry.obstacle = json["obstacle"].textOr("");
        if (json["forward"]) {
            entry.region = read.compilation.regions.add(readRegion(json, manifest));
        }
    }
    return read;
}

} // namespace retrograde::recording
