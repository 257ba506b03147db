#pragma once

#include "core/load/recording/assembler.h"
#include "core/load/recording/compiled/region_reader.h"
#include "core/load/recording/observations.h"

#include <unordered_set>

namespace retrograde::recording {

/// Turns the events of a recording, one at a time, into a Program. Its methods throw Corrupt.
/// Ops are in translator.cpp, declarations in declarations.cpp, other single events in actions.cpp, blocks in
/// blocks.cpp, and compiled regions in regions.cpp.
class Translator {
public:
    Translator(Manifest& manifest, RecordedRegions regions, const StoredValues& values, std::int64_t maxDepth);

    void translate(const Json& event);
    std::shared_ptr<Program> finish();
    std::vector<std::pair<std::string, Register>> variables() const;
    /// Whether no op or backward call was recorded, and no error either.
    bool isEmpty() const { return opCount_ == 0 && !hasErrors_; }

private:
    enum class ScopeKind : std::uint8_t { Function, Region, Checkpoint, Backward, Callback, Inline };

    /// An open block of the recording.
    struct Scope {
        ScopeKind kind = ScopeKind::Inline;
        std::int64_t depth = 0;
        Instruction instruction;
        std::shared_ptr<Observation> observation;
        BlockId block;
        /// The last instruction in it that raised.
        InstructionId failed;
        bool bodyFailed = false;
        /// For a backward call; null if it cannot be replayed.
        std::shared_ptr<ObservedBackward> backward;
        /// The hooks on nodes and leaves that ran in it.
        std::vector<Instruction> hooks;
        std::unordered_map<std::int64_t, CallbackId> hookCallbacks;
        /// For a compiled region.
        RegionCall call;
        std::string obstacle;
        Mode mode = Mode::Unknown;
    };

    struct Storage {
        /// The first tensor that was declared on it.
        Register first;
        std::shared_ptr<Observation> observation;
    };

    StackId stackOf(const Json& event);
    /// Sets the event's grad mode, and starts its instruction.
    Instruction begin(Opcode opcode, const Json& event);
    std::shared_ptr<Observation> observe(Instruction& instruction);
    /// Adds the instruction, with the error that `outcome` may have.
    InstructionId commit(Instruction instruction, const Json& outcome, Register suspect = {});
    Instruction raising(const ObservedError& error);
    /// Adds a Raise for the error that `outcome` may have, which is about `tensor`.
    void raise(const Json& outcome, Register tensor = {});
    Register use(const Json& tensor);
    Operand::List useAll(const Json& tensors);
    Register define(const Json& tensor);
    void nameNewTensors();
    void linkReads(const Json& reads, Register result, StackId stack);

    void op(const Json& event);
    void readOutputs(const Json& event, Instruction& instruction, const std::shared_ptr<Observation>& observation);
    void readNodes(const Json& nodes, Observation& observation);
    /// With no outputs if the node is not known.
    Instruction makerOf(NodeKey node);
    /// The first tensor that had the node, or none.
    Register resultOf(NodeKey node);
    void nameResult(const Json& event, Register result);
    void tensorAction(Opcode opcode, const Json& event);
    void contextAction(Opcode opcode, const Json& event);
    void item(const Json& event);
    void silentWrite(const Json& event);
    void rewind(const Json& event);
    void savedTensors(const Json& event);
    void savedHooks(const Json& event);
    void addHook(Register tensor, std::int64_t hook, StackId stack);
    void removeHook(const Json& hook);
    void optimizerStep(const Json& event);
    void beginIteration(const Json& number);
    void deaths(const Json& event);
    void cut(const Json& event);

    void declare(const Json& event);
    void declareInput(const Json& description, StackId stack);
    bool declareAlias(const Json& event, const ObservedTensor& seen, StackId stack);
    void declareHistory(const Json& event, ObservedTensor seen, StackId stack);
    Register addOp(std::string_view name, StackId stack, std::vector<Operand> operands, Register output = {});

    Scope& open(ScopeKind kind, Instruction instruction);
    void beginFunction(const Json& event);
    void beginCheckpoint(const Json& event);
    void beginBackward(const Json& event);
    void beginBody(const Json& event, CallbackId callback);
    void beginKnownBody(const Json& event, std::string_view owner);
    void beginNodeHook(const Json& event, HookKind kind);
    Operand::List endpoints(const Json& list, std::vector<ObservedEdge>& edges);
    void end(const Json& event);
    void endBlock(Scope& scope, const Json& event, const Json& results);
    void endFunction(Scope& scope, const Json& event);
    void addNodeRun(const Json& run);
    void endBackward(Scope& scope, const Json& event);
    void readBackward(const Json& event, ObservedBackward& backward);

    void beginCompiledCall(const Json& event);
    void endCompiledCall(const Json& event);
    void beginRegion(Scope& scope, const Json& event);
    void endRegion(Scope& scope, const Json& event);
    static bool takes(const Region& region, const std::vector<Operand>& arguments);
    void runOpaque(Scope& scope, const Json& event);
    void runGraphs(Scope& scope, const Region& region, const Json& event);
    void noteUpdates(const Region& region, const Registers& results);

    static constexpr std::string_view kStopRecomputation = "_StopRecomputationError";

    Manifest& manifest_;
    RecordedRegions regions_;
    /// The compiled function that is running, and how many calls of regions came before it.
    std::optional<std::pair<RegionCall, std::size_t>> compiledCall_;
    /// Its results that are about to be copied into inputs, each with the line that means to write.
    std::unordered_map<Register, StackId> updates_;
    const StoredValues& values_;
    std::int64_t maxDepth_;
    Assembler out_;
    std::vector<Scope> scopes_;
    /// By NodeKey, the instruction that made it.
    NumberMap<InstructionId> nodes_;
    std::unordered_map<std::int64_t, Storage> storages_;
    /// By the number of the Function call, checkpoint region or tensor hook.
    std::unordered_map<std::int64_t, CallbackId> callbacks_;
    /// The tensor that each item() read.
    std::unordered_map<std::int64_t, Register> reads_;
    /// These go with the next instruction that has an observation.
    std::vector<ObservedValues> reloads_;
    std::vector<std::pair<Register, TensorName>> unnamed_;
    std::vector<std::pair<Register, TensorName>> named_;
    /// The last Name taken from an assignment, which a later op of the same expression takes over.
    InstructionId assignment_;
    StackId assignmentAt_;
    /// The event being read names a tensor that no earlier one made.
    bool sawUnknown_ = false;
    bool hasSeenUnknown_ = false;
    bool droppedSteps_ = false;
    /// Those whose fatal errors are instructions already. The main thread has no name.
    std::unordered_set<Symbol> endedThreads_;
    bool hasErrors_ = false;
    std::size_t opCount_ = 0;
};

Mode readMode(const Json& mode);

} // namespace retrograde::recording
