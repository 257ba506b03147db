// A .pt2 is a zip with one top folder, which holds
//
//     archive_format, archive_version, byteorder
//     models/NAME.json                              the graph and its signature
//     data/weights/NAME_weights_config.json         for each parameter and buffer, its file and layout
//     data/constants/NAME_constants_config.json     the same for constants and non-persistent buffers
//
// and beside each config the raw bytes of whole storages.
#include "core/load/exported/pt2/pt2_model.h"

#include "core/load/exported/pt2/interpreter.h"
#include "core/load/exported/pt2/signature.h"
#include "core/load/formats/zip_archive.h"
#include "core/load/input_error.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::exported {
namespace {

using namespace pt2;

constexpr std::int64_t kSchemaMajor = 8;

struct StoredWeight {
    std::string entry;
    Layout layout;
    bool requiresGrad = false;
    bool isPickled = false;
};

class Pt2Model : public Model {
public:
    Pt2Model(const std::string& path, const Limits& limits) : archive_(path, limits.unpackedBytes) {
        locateModel();
        parseEntry(fmt::format("{}models/{}.json", folder_, name_), [&](const Json& program) {
            checkVersion(program);
            graph_ = parseGraph(program["graph_module"]["graph"], limits.nesting);
            signature_ = parseSignature(program, graph_);
        });
        interface = signature_.interface;
        listing.add("# The weights and inputs of the exported graph; its ops follow.");
        UnsupportedOps unsupported;
        survey(graph_, "", unsupported);
        unsupported.refuseIfAny();
        readConfig("weights");
        readConfig("constants");
    }

    std::vector<Weight> readWeights(bool withValues) override {
        std::vector<Weight> weights;
        std::vector<const StoredWeight*> origins;
        std::multimap<std::string_view, std::size_t> byEntry;
        for (const InputSource& source : signature_.sources) {
            if (source.weight.empty()) {
                continue;
            }
            const StoredWeight& stored = storedWeight(source.weight);
            const auto [first, last] = byEntry.equal_range(stored.entry);
            const auto tied = std::find_if(
                first, last, [&](const auto& other) { return origins[other.second]->layout == stored.layout; });
            weightOfSource_.push_back(tied != last ? tied->second : weights.size());
            if (tied != last) {
                weights[tied->second].names.push_back(source.weight);
                continue;
            }
            byEntry.emplace(stored.entry, weights.size());
            origins.push_back(&stored);
            weights.push_back({{source.weight},
                               Array::shapeOnly(stored.layout.denseLike()),
                               source.kind == InputSource::Kind::Parameter,
                               stored.requiresGrad});
        }
        if (withValues && !noteIfPickled(origins)) {
            for (std::size_t i = 0; i < weights.size(); ++i) {
                weights[i].values = readValues(*origins[i], weights[i].names.front());
            }
            if (std::any_of(weights.begin(), weights.end(),
                            [](const Weight& weight) { return !weight.values.hasValues(); })) {
                remarks.emplace_back(
                    "The model was exported without the values of its weights, so the run has shapes alone.");
            }
        }
        return weights;
    }

    std::vector<Tensor> forward(Engine& engine, FileId listingFile, const std::vector<Tensor>& weights,
                                const std::vector<Tensor>& inputs) override {
        Values arguments;
        auto weight = weightOfSource_.begin();
        auto input = inputs.begin();
        for (const InputSource& source : signature_.sources) {
            if (!source.weight.empty()) {
                arguments.emplace_back(weights[*weight++]);
            } else {
                arguments.push_back(source.kind == InputSource::Kind::UserTensor ? Value(*input++) : source.literal);
            }
        }
        const Values results = runGraph(engine, listingFile, graph_, arguments);
        std::vector<Tensor> outputs(signature_.userOutputs.size());
        std::transform(
            signature_.userOutputs.begin(), signature_.userOutputs.end(), outputs.begin(),
            [&](std::size_t position) { return results[position].isTensor() ? results[position].tensor() : Tensor(); });
        return outputs;
    }

private:
    template <class Read>
    void parseEntry(const std::string& entry, Read read) const {
        try {
            simdjson::dom::parser parser;
            read(parseJson(parser, archive_.read(entry)));
        } catch (const Corrupt& fault) {
            throw InputError(archive_.path(), fmt::format("is corrupt: in {}, {}", entry, fault.what()));
        }
    }

    void locateModel() {
        constexpr std::string_view kModels = "/models/";
        constexpr std::string_view kJson = ".json";
        for (const std::string& entry : archive_.names()) {
            const std::size_t at = entry.rfind(kModels);
            if (at != std::string::npos && entry.ends_with(kJson) && name_ != "model") {
                folder_ = entry.substr(0, at + 1);
                name_ = entry.substr(at + kModels.size(), entry.size() - at - kModels.size() - kJson.size());
            }
        }
        if (folder_.empty()) {
            throw Refusal("holds no exported graph; a package from AOTInductor has compiled code only");
        }
        if (archive_.contains(folder_ + "byteorder") && archive_.read(folder_ + "byteorder") != "little") {
            throw Unsupported("was written on a big-endian machine, which is not supported");
        }
    }

    void checkVersion(const Json& program) {
        const std::string writer(program["torch_version"].textOr("of an unknown version"));
        if (const std::int64_t major = program["schema_version"]["major"].integer(); major != kSchemaMajor) {
            throw Unsupported(fmt::format(
                "has export schema {}, from PyTorch {}; only schema {} can be read, which PyTorch 2.13 and 2.14 write",
                major, writer, kSchemaMajor));
        }
        versions.emplace_back("PyTorch", writer);
    }

    /// Gives each node its line in the listing, and checks that it can run.
    void survey(Graph& graph, const std::string& indent, UnsupportedOps& unsupported) {
        constexpr std::string_view kPrefix = "torch.ops.";
        for (Node& node : graph.nodes) {
            const std::string op = node.target.substr(node.target.starts_with(kPrefix) ? kPrefix.size() : 0);
            std::vector<std::string> arguments(node.inputs.size());
            std::transform(node.inputs.begin(), node.inputs.end(), arguments.begin(),
                           [](const NamedOperand& input) { return input.operand.text(); });
            node.line = listing.add(fmt::format("{}{}{}{}({})", indent, commaSeparated(node.outputs),
                                                node.outputs.empty() ? "" : " = ", op, commaSeparated(arguments)));
            if (!isSupported(node)) {
                unsupported.add(op, node.name);
            }
            if (op.ends_with("wrap_with_autocast") && arguments.size() > 2 && arguments[2] == "True" &&
                remarks.empty()) {
                remarks.emplace_back("Autocast regions run in the precision of their inputs.");
            }
            for (const NamedOperand& input : node.inputs) {
                if (input.operand.graph) {
                    survey(*input.operand.graph, indent + "    ", unsupported);
                }
            }
        }
    }

    void readConfig(const char* kind) {
        const std::string folder = fmt::format("{}data/{}/", folder_, kind);
        const std::string config = fmt::format("{}{}_{}_config.json", folder, name_, kind);
        if (!archive_.contains(config)) {
            return;
        }
        parseEntry(config, [&](const Json& root) {
            root["config"].forEachField([&](std::string_view name, const Json& payload) {
                if (const Json meta = payload["tensor_meta"]) {
                    stored_[std::string(name)] = {folder + std::string(payload["path_name"].text()), parseLayout(meta),
                                                  meta["requires_grad"].flag(), payload["use_pickle"].flag()};
                }
            });
        });
    }

    const StoredWeight& storedWeight(const std::string& name) const {
        const auto found = stored_.find(name);
        if (found == stored_.end()) {
            throw Refusal(fmt::format(
                "does not describe the weight '{}'; if an older PyTorch wrote it, export it again with 2.13 or later",
                name));
        }
        return found->second;
    }

    bool noteIfPickled(const std::vector<const StoredWeight*>& weights) {
        const auto count = std::count_if(weights.begin(), weights.end(), std::mem_fn(&StoredWeight::isPickled));
        if (count > 0) {
            remarks.push_back(fmt::format(
                "{} of the weights {} pickled, and unpickling could run any code, so the run has shapes alone.", count,
                count == 1 ? "is" : "are"));
        }
        return count > 0;
    }

    Array readValues(const StoredWeight& stored, const std::string& name) const {
        const Layout& layout = stored.layout;
        if (layout.numel() == 0) {
            return Array::empty(layout.sizes, layout.dtype);
        }
        const std::string bytes = archive_.read(stored.entry);
        // A weight on the meta device is saved as an empty file.
        if (bytes.empty()) {
            return Array::shapeOnly(layout.denseLike());
        }
        const std::int64_t size = itemSize(layout.dtype);
        if (std::ssize(bytes) / size < layout.extent()) {
            throw Refusal(fmt::format("is corrupt: '{}' needs {} bytes, but {} has {}", name, layout.extent() * size,
                                      stored.entry, bytes.size()));
        }
        const std::int64_t count = layout.extent() - layout.offset;
        const Array span = Array::fromBytes(
            {count}, layout.dtype, std::as_bytes(std::span(bytes)).subspan(layout.offset * size, count * size));
        return span.viewed({layout.sizes, layout.strides, 0, layout.dtype});
    }

    ZipArchive archive_;
    std::string folder_;
    std::string name_;
    Graph graph_;
    Signature signature_;
    std::map<std::string, StoredWeight> stored_;
    /// For each source that is a weight, its position among those that readWeights gave.
    std::vector<std::size_t> weightOfSource_;
};

} // namespace

std::unique_ptr<Model> readPt2(const std::string& path, const Limits& limits) {
    return std::make_unique<Pt2Model>(path, limits);
}

} // namespace retrograde::exported
