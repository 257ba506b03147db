// The calls of compiled regions.

#include "core/load/recording/compiled/graph_writer.h"
#include "core/load/recording/translator.h"
#include "core/program/operands.h"
#include "core/trace/gap_kind.h"

#include <algorithm>
#include <utility>

namespace retrograde::recording {

void Translator::beginCompiledCall(const Json& event) {
    const Operand::List inputs = useAll(event["inputs"]);
    // It takes the values that come before the call, which a replay of the source needs too.
    Instruction marker = begin(Opcode::SetGradMode, event);
    const bool gradMode = readMode(event["mode"]) == Mode::Grad;
    marker.operands = packOperands(operands::Switch<>{gradMode});
    const InstructionId first = commit(std::move(marker), {});
    compiledCall_ = {{.first = first, .inputs = {inputs.begin(), inputs.end()}, .gradMode = gradMode},
                     regions_.compilation.calls.size()};
}

void Translator::endCompiledCall(const Json& event) {
    const Operand::List outputs = useAll(event["outputs"]);
    std::vector<RegionCall>& calls = regions_.compilation.calls;
    if (compiledCall_ && calls.size() == compiledCall_->second + 1 && !sawUnknown_) {
        RegionCall& call = calls.back();
        call.first = compiledCall_->first.first;
        call.end = out_.program().instructions.nextId();
        call.inputs = compiledCall_->first.inputs;
        call.outputs.assign(outputs.begin(), outputs.end());
        call.gradMode = compiledCall_->first.gradMode;
    }
    compiledCall_.reset();
    updates_.clear();
    out_.dropRevived();
}

void Translator::beginRegion(Scope& scope, const Json& event) {
    const auto entry = event["graphs"] ? regions_.entries.find(event["graphs"].integer()) : regions_.entries.end();
    if (entry != regions_.entries.end()) {
        scope.call.region = sawUnknown_ ? RegionId() : entry->second.region;
        scope.obstacle = entry->second.obstacle;
    }
    scope.mode = readMode(event["mode"]);
    event["from"].forEach([&](const Json& use) {
        if (const auto read = reads_.find(use.at(1).integer()); read != reads_.end()) {
            scope.call.reads.emplace_back(use.at(0).index(UINT32_MAX), read->second);
        }
    });
    out_.defer();
}

void Translator::endRegion(Scope& scope, const Json& event) {
    scopes_.pop_back();
    const std::vector<InstructionId> deferred = out_.leave();
    scope.observation->isRegion = true;
    // The engine stops a recomputation by itself, at the same place.
    const bool stopsEarly = event["error"]["type"].textOr("") == kStopRecomputation;
    const Region* region = scope.call.region ? &regions_.compilation.regions[scope.call.region] : nullptr;
    if (region != nullptr && (stopsEarly || !event["error"]) && takes(*region, scope.instruction.operands)) {
        scope.observation->recorded = !stopsEarly;
        runGraphs(scope, *region, event);
    } else {
        manifest_.gaps.push_back(
            {GapKind::CompiledRegion, scope.instruction.stack, event["error"] ? "its error" : scope.obstacle});
        runOpaque(scope, event);
    }
    out_.place(deferred);
}

bool Translator::takes(const Region& region, const std::vector<Operand>& arguments) {
    return std::ranges::equal(region.forward.inputs, arguments,
                              [](Register input, const Operand& argument) { return !input || argument.isTensor(); });
}

void Translator::runOpaque(Scope& scope, const Json& event) {
    readOutputs(event, scope.instruction, scope.observation);
    readNodes(event["nodes"], *scope.observation);
    for (ObservedNode& node : scope.observation->nodes) {
        node.slots.emplace();
        event["saved"].forEach(
            [&](const Json& saved) { node.slots->push_back({Symbol("saved_tensors"), out_.use(saved.integer())}); });
    }
    commit(std::move(scope.instruction), event);
}

void Translator::runGraphs(Scope& scope, const Region& region, const Json& event) {
    Instruction& instruction = scope.instruction;
    Observation& seen = *scope.observation;
    RegionCall& call = scope.call;
    readOutputs(event, instruction, scope.observation);
    readNodes(event["nodes"], seen);
    std::size_t slot = 0;
    event["drawn"].forEach([&](const Json& saved) {
        if (const Array values = saved ? values_.at(saved["values"]) : Array();
            values.hasValues() && slot < region.slots.size()) {
            call.drawn.emplace_back(region.slots[slot].value, values);
        }
        ++slot;
    });
    event["given"].forEach([&](const Json& argument) {
        call.given.push_back(argument ? std::optional(readTensor(argument, values_).values()) : std::nullopt);
    });

    instruction.opcode = Opcode::Function;
    if (region.stack) {
        Sources& sources = out_.program().sources;
        Frame frame = sources.frame(region.stack);
        frame.module = sources.moduleOf(instruction.stack);
        instruction.stack = sources.intern(frame);
    }
    const Mode inside = scope.mode == Mode::Inference ? Mode::Inference : Mode::NoGrad;
    GraphWriter writer(out_, region, call);
    instruction.body = writer.writeForward(instruction.operands, seen, inside);
    if (region.backward) {
        instruction.callback = out_.program().callbacks.add({{writer.writeBackward()}});
    }
    out_.setMode(region.backward ? scope.mode : inside, instruction.stack);
    noteUpdates(region, instruction.outputs);
    call.function = commit(std::move(instruction), {});
    for (const Register held : writer.leftovers()) {
        out_.add(Opcode::Drop, {}, packOperands(operands::OneTensor<>{held}));
    }
    regions_.compilation.calls.push_back(std::move(call));
}

/// PyTorch copies some results into inputs after the call, on behalf of the line that computed them.
void Translator::noteUpdates(const Region& region, const Registers& results) {
    const Table<Register, int> makers = region.forward.makers();
    for (std::size_t i = 0; i < std::min(results.size(), region.returns.size()); ++i) {
        const Register value = region.forward.outputs[i];
        if (region.returns[i].kind == RegionReturn::Kind::UpdatedInput && value && makers[value] >= 0) {
            updates_[results[i]] = region.stackOf(region.forward.ops[makers[value]]);
        }
    }
}

} // namespace retrograde::recording
