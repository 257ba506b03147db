// Tensors that a step takes over: from outside the program, or from a step that may have been dropped.

#include "core/load/recording/translator.h"
#include "core/program/operands.h"

namespace retrograde::recording {

void Translator::declare(const Json& event) {
    const Json tensor = event["tensor"];
    const StackId stack = stackOf(event);
    ObservedTensor seen = readTensor(event, values_);
    if (out_.knows(tensor.integer())) {
        const bool isResumed = event["resumed"].flag();
        if (isResumed || seen.nonFinite != kFinite || seen.values().hasValues()) {
            reloads_.push_back({.tensor = use(tensor),
                                .seen = std::move(seen),
                                .isPart = event["part"].flag(),
                                .isResumed = isResumed,
                                .gradient = isResumed ? use(event["grad"]) : Register()});
        }
    } else if (const Register base = use(event["base"])) {
        const Layout& layout = seen.array;
        out_.setMode(seen.requiresGrad ? Mode::Grad : Mode::NoGrad, stack);
        addOp("as_strided", stack, {base, layout.sizes, layout.strides, layout.offset}, define(tensor));
        nameNewTensors();
    } else if (event["node"]) {
        declareHistory(event, std::move(seen), stack);
    } else {
        if (!declareAlias(event, seen, stack)) {
            declareInput(event, stack);
        }
        if (const Register gradient = use(event["grad"])) {
            out_.add({.opcode = Opcode::SetGrad,
                      .stack = stack,
                      .name = Symbol(kAtBirth),
                      .operands = packOperands(operands::Assignment<>{use(tensor), gradient})});
        }
    }
    linkReads(event["from"], use(tensor), stack);
    event["hooks"].forEach([&](const Json& hook) { addHook(use(tensor), hook.integer(), stack); });
    if (event["fresh"].flag()) {
        nameResult(event, use(tensor));
    }
}

void Translator::declareInput(const Json& description, StackId stack) {
    if (!description || out_.knows(description["tensor"].integer())) {
        return;
    }
    ObservedTensor seen = readTensor(description, values_);
    layOut(seen);
    Instruction instruction{.opcode = Opcode::Input,
                            .stack = stack,
                            .operands = packOperands(operands::Input<>{.requiresGrad = seen.requiresGrad})};
    instruction.outputs = {define(description["tensor"])};
    const std::shared_ptr<Observation> observation = observe(instruction);
    observation->outputs = {std::move(seen)};
    if (const Json storage = description["storage"]) {
        storages_[storage.integer()] = {instruction.outputs[0], observation};
    }
    commit(std::move(instruction), {});
}

/// Rebuilds a tensor on the storage of one that was declared before. PyTorch does not show which tensors
/// share a version counter; two on one storage are taken to if they are at the same version.
bool Translator::declareAlias(const Json& event, const ObservedTensor& seen, StackId stack) {
    const auto storage = event["storage"] ? storages_.find(event["storage"].integer()) : storages_.end();
    if (storage == storages_.end() || event["fresh"].flag()) {
        return false;
    }
    ObservedTensor& first = storage->second.observation->outputs[0];
    const Layout& layout = seen.array;
    if (first.array.dtype != layout.dtype || !first.array.hasValues() != !seen.values().hasValues()) {
        return false;
    }
    const std::int64_t room = first.array.hasValues() ? first.array.buffer->bytes() / heldSize(layout.dtype) : 0;
    if (layout.extent() > std::max(room, first.array.extent())) {
        if (!first.array.hasValues()) {
            return false;
        }
        const Array grown = Array::zeros({layout.extent()}, layout.dtype);
        copyInto(grown.viewed(Layout::contiguous({room}, layout.dtype)),
                 first.array.viewed(Layout::contiguous({room}, layout.dtype)));
        first.array.buffer = grown.buffer;
    }
    const Register source = out_.keep(storage->second.first);
    Register whole = out_.program().newRegister();
    if (seen.version >= first.version && (seen.version > 0 || first.version == 0)) {
        addOp("detach", stack, {source}, whole);
    } else {
        out_.add(Opcode::GetData, stack, packOperands(operands::OneTensor<>{source}), whole);
    }
    const Register part = addOp("as_strided", stack, {whole, layout.sizes, layout.strides, layout.offset});
    const Register alias = addOp("detach", stack, {part}, define(event["tensor"]));
    out_.add(Opcode::Drop, {}, packOperands(operands::OneTensor<>{part}));
    out_.add(Opcode::Drop, {}, packOperands(operands::OneTensor<>{whole}));
    if (seen.requiresGrad) {
        out_.add({.opcode = Opcode::SetRequiresGrad,
                  .stack = stack,
                  .name = Symbol(kAtBirth),
                  .operands = packOperands(operands::SetRequiresGrad<>{alias, true})});
    }
    if (seen.values().hasValues()) {
        reloads_.push_back({alias, seen});
    }
    nameNewTensors();
    return true;
}

/// A tensor whose graph the recording does not have becomes the result of one opaque node, which leads
/// to the leaves and known nodes that the real graph reaches.
void Translator::declareHistory(const Json& event, ObservedTensor seen, StackId stack) {
    Operand::List sources;
    event["sources"].forEach([&](const Json& source) {
        if (source["tensor"]) {
            sources.push_back(use(source["tensor"]));
        } else {
            sources.push_back(resultOf(readNodeKey(source["node"])));
        }
    });
    std::erase(sources, Register());
    out_.setMode(Mode::Grad, stack);
    Instruction instruction{.stack = stack, .name = Symbol(kUnrecordedHistory), .operands = {std::move(sources)}};
    instruction.outputs = {define(event["tensor"])};
    const std::shared_ptr<Observation> observation = observe(instruction);
    observation->isRegion = true;
    layOut(seen);
    observation->outputs = {std::move(seen)};
    observation->nodes.push_back({.name = Symbol(event["node"].text())});
    commit(std::move(instruction), {});
}

Register Translator::addOp(std::string_view name, StackId stack, std::vector<Operand> operands, Register output) {
    const Register result = output ? output : out_.program().newRegister();
    out_.add({.stack = stack, .name = Symbol(name), .operands = std::move(operands), .outputs = {result}});
    return result;
}

} // namespace retrograde::recording
