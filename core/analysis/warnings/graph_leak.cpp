// The calls from one line are the steps of a loop. A step's graph is the nodes that were made since the
// step before and that its call ran, or that no call runs. It is held from its last use until the last of them dies.

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/source_text.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/warnings/warnings.h"

#include <algorithm>
#include <map>
#include <set>

namespace retrograde {
namespace {

// A loop normally holds the last step's graph, and may hold a few more: the first, the best, a window of
// micro-batches. So a pile is a leak if it gets tall, or if nothing ever leaves it.
constexpr std::size_t kTallPile = 10;
constexpr std::size_t kGrowingPile = 4;
/// Each loop that leaks costs a pass over the nodes.
constexpr std::size_t kMostLeaks = 16;

struct StepGraph {
    CallId call;
    /// When the previous step's call started.
    EventId since;
    EventId lastUse;
    EventId died{0};
    /// A later step went back through it too.
    bool reused = false;
    /// It was made to be differentiated again, and a call elsewhere did so: it is part of that call's step.
    bool handedOn = false;
};

struct Loop {
    std::vector<CallId> calls;
    /// The most graphs that were alive at once, and the step at which they were.
    std::size_t peak = 0;
    std::size_t peakStep = 0;
};

/// Putting a tensor in a list is no op, so the line is read from the source: it follows the line that made
/// the tensor, in that function or one of its callers, or else the backward call.
StackId storeOf(const Trace& trace, TensorId tensor, StackId call) {
    const Sources& sources = trace.sources();
    std::vector<StackId> starts = sources.unwind(trace.tensors[tensor].stack);
    starts.push_back(sources.userFrame(call));
    for (const StackId start : starts) {
        if (!start || !sources.frame(start).file || !sources.file(sources.frame(start).file).isUser()) {
            continue;
        }
        const Frame& frame = sources.frame(start);
        const SourceFile& file = sources.file(frame.file);
        if (isStoredAtOnce(file, frame.span)) {
            return lineStack(sources, frame.file, frame.span.line);
        }
        for (const std::string& name : {std::string(assignedName(file, frame.span)), tensorName(trace, tensor)}) {
            if (const int line = findStore(file, frame.span.line, name)) {
                return lineStack(sources, frame.file, line);
            }
        }
    }
    // A hook is in no stack of the tensor, which may still be known as an item of its container.
    for (FileId file(0); file.index < sources.fileCount(); ++file.index) {
        if (const int line =
                sources.file(file).isUser() ? findStoreInto(sources.file(file), tensorName(trace, tensor)) : 0) {
            return lineStack(sources, file, line);
        }
    }
    return {};
}

class LeakFinder {
public:
    explicit LeakFinder(const Trace& trace) : trace_(trace), graphs_(trace.calls.size()), owners_(trace.nodes.size()) {}

    std::vector<Finding> find() {
        groupCalls();
        if (std::none_of(loops_.begin(), loops_.end(),
                         [](const auto& entry) { return entry.second.calls.size() >= kGrowingPile; })) {
            return {};
        }
        assignNodes();
        assignIdleNodes();
        std::vector<Finding> findings;

        for (auto& [stack, loop] : loops_) {
            if (findings.size() < kMostLeaks && pilesUp(loop)) {
                findings.push_back(explain(loop));
            }
        }
        return findings;
    }

private:
    void groupCalls() {
        for (const CallRecord& call : trace_.calls) {
            if (!call.outer && call.end) {
                std::vector<CallId>& calls = loops_[call.stack].calls;
                const CallId id = trace_.calls.idOf(call);
                graphs_[id.index] = {id, calls.empty() ? EventId(0) : trace_.calls[calls.back()].start, call.end};
                calls.push_back(id);
            }
        }
    }

    void assignNodes() {
        for (const RunRecord& run : trace_.runs) {
            const NodeRecord& node = trace_.nodes[run.node];
            const CallRecord& call = trace_.calls[run.call];
            if (node.kind == NodeKind::AccumulateGrad) {
                continue;
            }
            if (const CallId owner = owners_[run.node.index]) {
                StepGraph& graph = graphs_[owner.index];
                const bool sameLoop = trace_.calls[owner].stack == call.stack;
                graph.reused = graph.reused || sameLoop;
                graph.handedOn = graph.handedOn || (!sameLoop && trace_.calls[owner].createGraph);
                graph.lastUse = sameLoop ? graph.lastUse : std::max(graph.lastUse, call.end);
            } else if (StepGraph& graph = graphs_[run.call.index]; graph.call && node.born > graph.since) {
                owners_[run.node.index] = run.call;
                graph.died = std::max(graph.died, node.died);
            }
        }
    }

    /// A graph that no call ever runs, such as that of an action in a replay buffer, belongs to the next step.
    void assignIdleNodes() {
        if (!trace_.failures.empty()) {
            return; // The call that would have run it may never have come.
        }
        std::vector<bool> restsOnRun(trace_.nodes.size());
        auto next = graphs_.begin();
        for (const NodeRecord& node : trace_.nodes) {
            const NodeId id = trace_.nodes.idOf(node);
            if (node.kind == NodeKind::AccumulateGrad) {
                continue;
            }
            while (next != graphs_.end() && (!next->call || trace_.calls[next->call].start < node.born)) {
                ++next;
            }
            bool rests = !trace_.runsOf(id).empty();
            CallId owner;
            for (const EdgeRecord& edge : trace_.edgesOf(id)) {
                rests = rests || (edge.node && restsOnRun[edge.node.index]);
                if (const CallId other = edge.node ? owners_[edge.node.index] : CallId()) {
                    owner = owner ? std::max(owner, other) : other;
                }
            }
            restsOnRun[id.index] = rests;
            if (!owner && next != graphs_.end() && next->since != EventId(0)) {
                owner = next->call;
            }
            if (owner && !rests) {
                owners_[id.index] = owner;
                graphs_[owner.index].died = std::max(graphs_[owner.index].died, node.died);
            }
        }
    }

    bool pilesUp(Loop& loop) const {
        std::vector<std::pair<EventId, int>> changes;
        for (const CallId call : loop.calls) {
            if (const StepGraph& graph = graphs_[call.index]; !graph.handedOn && graph.died > graph.lastUse) {
                changes.emplace_back(graph.lastUse, 1);
                changes.emplace_back(graph.died, -1);
            }
        }
        std::sort(changes.begin(), changes.end());
        std::size_t alive = 1;
        std::size_t stepsAtPeak = 0;
        auto change = changes.begin();
        for (std::size_t step = 0; step < loop.calls.size(); ++step) {
            const std::size_t before = alive;
            for (; change != changes.end() && change->first < trace_.calls[loop.calls[step]].start; ++change) {
                alive += change->second;
            }
            if (alive > loop.peak) {
                loop.peak = alive;
                loop.peakStep = step;
                stepsAtPeak = 0;
            }
            stepsAtPeak += alive == loop.peak && alive == before ? 1 : 0;
        }
        // A window of fixed length stays at its height. Going back through every step so far may be meant,
        // as long as there are only a few.
        const bool isWindow = stepsAtPeak >= kGrowingPile;
        const bool reused = graphs_[loop.calls.front().index].reused;
        return !isWindow &&
               (loop.peak >= kTallPile || (!reused && loop.peak >= kGrowingPile && loop.peak == loop.calls.size()));
    }

    /// The op that, step after step, joins one step's graph to the next.
    NodeId findChain(const Loop& loop) const {
        const StackId site = trace_.calls[loop.calls.front()].stack;
        const EventId peakTime = trace_.calls[loop.calls[loop.peakStep]].start;
        std::vector<CallId> newest(trace_.nodes.size());
        std::map<StackId, std::vector<NodeId>> joins;
        for (const NodeRecord& node : trace_.nodes) {
            const NodeId id = trace_.nodes.idOf(node);
            CallId& latest = newest[id.index];
            latest = owners_[id.index] && trace_.calls[owners_[id.index]].stack == site ? owners_[id.index] : CallId();
            bool joinsSteps = false;
            for (const EdgeRecord& edge : trace_.edgesOf(id)) {
                if (const CallId other = edge.node ? newest[edge.node.index] : CallId()) {
                    joinsSteps = joinsSteps || (latest && other != latest);
                    latest = latest ? std::max(latest, other) : other;
                }
            }
            if (joinsSteps && node.died > peakTime) {
                joins[node.stack].push_back(id);
            }
        }
        NodeId first;
        for (const auto& [stack, nodes] : joins) {
            first = nodes.size() + 2 >= loop.peak && nodes.size() > 1 ? std::min(first, nodes.front()) : first;
        }
        return first;
    }

    /// A tensor of an early step that the program still holds at the peak. Those that only nodes hold
    /// are older than it, so it is the newest.
    TensorId findKeptTensor(const Loop& loop) const {
        const CallId call = loop.calls[loop.peakStep + 2 - loop.peak];
        const EventId peakTime = trace_.calls[loop.calls[loop.peakStep]].start;
        std::vector<bool> holds(trace_.nodes.size());
        for (std::size_t index = 0; index < holds.size(); ++index) {
            const auto edges = trace_.edgesOf(NodeId(index));
            holds[index] = owners_[index] == call ||
                           std::any_of(edges.begin(), edges.end(),
                                       [&](const EdgeRecord& edge) { return edge.node && holds[edge.node.index]; });
        }
        TensorId kept;
        for (const TensorRecord& tensor : trace_.tensors) {
            if (tensor.gradFn && holds[tensor.gradFn.index] && tensor.born < peakTime && tensor.died > peakTime) {
                kept = trace_.tensors.idOf(tensor);
            }
        }
        return kept;
    }

    void blameChain(const Loop& loop, NodeId join, Story& story) const {
        const NodeRecord& node = trace_.nodes[join];
        const bool isCarried = graphs_[loop.calls.front().index].reused;
        story.say("{} at {} keeps the graph of every iteration alive",
                  codeOr(trace_, node.stack, makerName(trace_, join)), describePlace(trace_, node.stack));
        story.blameNode(isCarried ? "each iteration is tied to the one before here"
                                  : "each iteration's graph is joined to the last here",
                        join);
        story.finding.tensor = node.tensor;
        // The pile that was measured may begin after iterations that were not kept.
        const auto isJoin = [&](const NodeRecord& other) {
            return other.stack == node.stack &&
                   std::ranges::equal(trace_.edgesOf(trace_.nodes.idOf(other)), trace_.edgesOf(join),
                                      [](const EdgeRecord& a, const EdgeRecord& b) { return !a.node == !b.node; });
        };
        story.finding.step = trace_.stepOf(std::ranges::find_if(trace_.nodes, isJoin)->born);
        if (isCarried) {
            story.note(
                "each backward also goes through all the earlier iterations, so it gets slower as the loop runs");
        }
    }

    void blameContainer(TensorId kept, StackId call, Story& story) const {
        const TensorRecord& tensor = trace_.tensors[kept];
        story.finding.tensor = kept;
        story.finding.step = trace_.stepOf(std::ranges::find(trace_.tensors, tensor.stack, &TensorRecord::stack)->born);
        const StackId store = storeOf(trace_, kept, call);
        story.say("each iteration's {} is kept{}, and with it its whole graph", describeTensor(trace_, kept),
                  store ? " by " + codeOr(trace_, store, "the line") + " at " + describePlace(trace_, store) : "");
        if (store) {
            story.addBirth(Role::Made, "made here, with a `grad_fn`", kept);
            story.blame("kept here, graph and all", store, tensor.born, instructionOf(trace_, kept), kept);
        } else {
            story.addBirth(Role::Cause, "made here, and still held many iterations later", kept);
        }
    }

    std::int64_t savedBytesHeld(const Loop& loop) const {
        const CallRecord& last = trace_.calls[loop.calls[loop.peakStep]];
        std::set<StorageId> held;
        std::int64_t bytes = 0;
        for (const SlotRecord& slot : trace_.slots) {
            const CallId owner = slot.node ? owners_[slot.node.index] : CallId();
            const bool isActivation =
                trace_.tensors[baseOf(trace_, slot.tensor)].gradFn || !trace_.tensors[slot.tensor].requiresGrad;
            if (owner && trace_.calls[owner].stack == last.stack && trace_.calls[owner].start < last.start &&
                std::min(slot.released, trace_.nodes[slot.node].died) > last.start && isActivation &&
                held.insert(slot.storage).second) {
                bytes += trace_.storages[slot.storage].bytes;
            }
        }
        return bytes;
    }

    Finding explain(const Loop& loop) const {
        Story story(trace_);
        const CallRecord& last = trace_.calls[loop.calls[loop.peakStep]];
        evidence::GraphLeak found;
        if (const NodeId join = findChain(loop)) {
            found.join = trace_.nodes[join].op;
            blameChain(loop, join, story);
        } else if (const TensorId kept = findKeptTensor(loop)) {
            found.kept = kept;
            blameContainer(kept, last.stack, story);
        } else {
            story.say("the graphs of the backward call at {} pile up", describePlace(trace_, last.stack));
            story.finding.causedAt = last.stack;
        }
        story.add(Role::Failed, compose("by this call, the graphs of {} iterations are alive", loop.peak), last.stack,
                  last.start);
        const std::size_t nodes = std::count_if(trace_.nodes.begin(), trace_.nodes.end(), [&](const NodeRecord& node) {
            return node.born < last.start && node.died > last.start;
        });
        const std::int64_t bytes = savedBytesHeld(loop);
        story.note(
            "a tensor with a `grad_fn` holds every node behind it, so memory grows with each iteration: {}{} by then",
            counted(nodes, "node"), bytes > 0 ? compose(" and {} of saved tensors", bytesText(bytes)) : "");
        return story.finish(found);
    }

    const Trace& trace_;
    std::map<StackId, Loop> loops_;
    /// By call.
    std::vector<StepGraph> graphs_;
    /// By node: the call to whose step it belongs.
    std::vector<CallId> owners_;
};

} // namespace

std::vector<Finding> findGraphLeaks(const Trace& trace) {
    return LeakFinder(trace).find();
}

} // namespace retrograde
