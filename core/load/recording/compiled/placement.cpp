// A graph that comes from PyTorch's cache says of each op only the text of its line, as it was when the cache was
// filled, and some passes make ops with no line at all. But the forward graph runs through the source in order, and the
// backward graph in reverse. So the ops are aligned with the sites, by that text and by what each op reads and is
// called.

#include "core/load/recording/compiled/placement.h"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace retrograde::recording {
namespace {

constexpr float kWrongLine = -100;
constexpr float kSharedTensor = 4;
constexpr float kSameOp = 2;
constexpr float kStrangeOp = -1;
constexpr float kMoveOn = -0.01F;
constexpr float kGoBack = -5;
/// Ops times sites. Beyond it, ops are aligned a stretch at a time.
constexpr std::size_t kMostCells = std::size_t{1} << 24;

/// "native_layer_norm" for itself and for its backward, "add" for "add_.Tensor".
std::string_view stemOf(Symbol op) {
    std::string_view name = op.str();
    name = name.substr(0, std::min({name.find('.'), name.find("_backward"), name.find("_legit")}));
    name.remove_prefix(std::min(name.find_first_not_of('_'), name.size()));
    return name.substr(0, name.find_last_not_of('_') + 1);
}

class Placer {
public:
    explicit Placer(Region& region) : region_(region), isDecomposed_(region.sites.size()) {
        std::set<std::string_view> compiled;
        for (const GraphOp& op : region.forward.ops) {
            compiled.insert(stemOf(op.name));
        }
        for (const RegionSite& site : region.sites) {
            const SiteId id = region.sites.idOf(site);
            byCode_[site.code].push_back(id);
            isDecomposed_[id.index] = site.ops.empty();
            for (const Symbol op : site.ops) {
                byOp_[stemOf(op)].insert(id);
                isDecomposed_[id.index] = isDecomposed_[id.index] || !compiled.contains(stemOf(op));
            }
        }
    }

    void run() {
        noteReadersOfInputs();
        align(region_.forward, false);
        if (!region_.backward) {
            return;
        }
        CompiledGraph& backward = *region_.backward;
        // A gradient is made at a site that read its input.
        for (std::size_t i = 0; i < std::min(backward.outputs.size(), region_.forward.inputs.size()); ++i) {
            if (backward.outputs[i] && region_.forward.inputs[i]) {
                gradients_[backward.outputs[i]] = touching_[region_.forward.values[region_.forward.inputs[i]].name];
            }
        }
        noteForwardSites(backward);
        align(backward, true);
    }

private:
    void noteReadersOfInputs() {
        if (!region_.source || region_.source->inputs.size() != region_.forward.inputs.size()) {
            return;
        }
        std::unordered_map<Register, Symbol> names;
        for (std::size_t i = 0; i < region_.forward.inputs.size(); ++i) {
            if (const Register input = region_.forward.inputs[i]) {
                names[region_.source->inputs[i]] = region_.forward.values[input].name;
            }
        }
        for (const GraphOp& op : region_.source->ops) {
            op.forEachInput([&](Register input) {
                if (op.site && names.contains(input)) {
                    touching_[names[input]].insert(op.site);
                }
            });
        }
    }

    /// What backward reads was made or read at the site that it differentiates. What it recomputes keeps its site.
    void noteForwardSites(CompiledGraph& backward) {
        const CompiledGraph& forward = region_.forward;
        std::unordered_map<Symbol, SiteId> made;
        for (const GraphOp& op : forward.ops) {
            op.forEachInput([&](Register input) { touching_[forward.values[input].name].insert(op.site); });
            for (const Register output : op.outputs) {
                if (output) {
                    touching_[forward.values[output].name].insert(made[forward.values[output].name] = op.site);
                }
            }
        }
        for (GraphOp& op : backward.ops) {
            for (const Register output : op.outputs) {
                if (!op.site && output && made.contains(backward.values[output].name)) {
                    op.site = made[backward.values[output].name];
                }
            }
        }
    }

    void score(const CompiledGraph& graph, const GraphOp& op, bool isBackward, std::vector<float>& scores) const {
        const auto add = [&](const auto& table, const auto& key, float points) {
            if (const auto found = table.find(key); found != table.end()) {
                for (const SiteId site : found->second) {
                    scores[site.index] += points;
                }
            }
        };
        for (std::size_t site = 0; site < scores.size(); ++site) {
            scores[site] = isBackward || isDecomposed_[site] ? 0 : kStrangeOp;
        }
        if (op.site) {
            // What backward recomputes says nothing of how far it has got.
            scores[op.site.index] -= isBackward && !op.isDerivative ? 0 : kWrongLine;
            return;
        }
        add(byCode_, op.code, op.code.empty() ? 0 : -kWrongLine);
        add(byOp_, stemOf(op.name),
            isBackward && op.name.str().find("_backward") == std::string::npos ? kSameOp / 4 : kSameOp);
        op.forEachInput([&](Register input) { add(touching_, graph.values[input].name, kSharedTensor); });
        for (const Register output : isBackward ? op.outputs : Registers()) {
            add(gradients_, output, kSharedTensor);
        }
    }

    void align(CompiledGraph& graph, bool isBackward) const {
        const std::size_t stretch = std::max<std::size_t>(kMostCells / region_.sites.size(), 1);
        for (std::size_t first = 0; first < graph.ops.size(); first += stretch) {
            const auto ops = std::span(graph.ops).subspan(first, std::min(stretch, graph.ops.size() - first));
            if (!std::ranges::all_of(ops, [](const GraphOp& op) { return static_cast<bool>(op.site); })) {
                alignStretch(graph, ops, isBackward);
            }
        }
    }

    /// Viterbi's algorithm, over the sites in the order in which the graph meets them.
    void alignStretch(const CompiledGraph& graph, std::span<GraphOp> ops, bool isBackward) const {
        const std::size_t count = region_.sites.size();
        const auto siteAt = [&](std::size_t place) { return SiteId(isBackward ? count - 1 - place : place); };
        std::vector<double> best(count);
        std::vector<double> next(count);
        std::vector<float> scores(count);
        std::vector<std::uint32_t> cameFrom(ops.size() * count);
        for (std::size_t i = 0; i < ops.size(); ++i) {
            score(graph, ops[i], isBackward, scores);
            const std::size_t leader = std::ranges::max_element(best) - best.begin();
            std::size_t earlier = 0;
            for (std::size_t place = 0; place < count; ++place) {
                const auto cost = [&](std::size_t from) {
                    return best[from] + (from > place ? kGoBack : kMoveOn * static_cast<double>(place - from));
                };
                earlier = cost(place) >= cost(earlier) ? place : earlier;
                const std::size_t from = cost(leader) > cost(earlier) ? leader : earlier;
                cameFrom[i * count + place] = static_cast<std::uint32_t>(from);
                next[place] = cost(from) + scores[siteAt(place).index];
            }
            best.swap(next);
        }
        std::size_t place = std::ranges::max_element(best) - best.begin();
        for (std::size_t i = ops.size(); i-- > 0; place = cameFrom[i * count + place]) {
            ops[i].site = ops[i].site ? ops[i].site : siteAt(place);
        }
    }

    Region& region_;
    /// Whether the graphs have other ops for a site than eager mode has.
    std::vector<bool> isDecomposed_;
    std::unordered_map<std::string, std::vector<SiteId>> byCode_;
    std::unordered_map<std::string_view, std::set<SiteId>> byOp_;
    /// The sites at which a value, known by its name, is made or read.
    std::unordered_map<Symbol, std::set<SiteId>> touching_;
    std::unordered_map<Register, std::set<SiteId>> gradients_;
};

/// The write at the end of a graph stands for the op in the source that computed the new values.
void placeWrites(CompiledGraph& graph) {
    const Table<Register, int> makers = graph.makers();
    for (GraphOp& op : graph.ops) {
        if (op.name == "copy_" && op.operands.size() > 1 && op.operands[1].isTensor()) {
            const int maker = makers[op.operands[1].tensor()];
            op.site = maker >= 0 ? graph.ops[maker].site : op.site;
        }
    }
}

} // namespace

void placeOps(Region& region) {
    if (!region.sites.empty()) {
        Placer(region).run();
        placeWrites(region.forward);
    }
}

} // namespace retrograde::recording
