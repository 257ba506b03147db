#pragma once

#include "core/engine/engine.h"
#include "core/load/exported/exported.h"

namespace retrograde::exported {

/// A parameter, buffer or constant.
struct Weight {
    /// Tied weights have several.
    std::vector<std::string> names;
    Array values;
    bool isParameter = false;
    bool requiresGrad = false;
};

/// A model's ops as text, one a line. It stands in for source code that the file does not name.
class Listing {
public:
    /// Returns the line's number.
    int add(std::string line);
    const std::string& text() const { return text_; }

private:
    std::string text_;
    int lines_ = 0;
};

/// What the two formats share. Their readers refuse a model that has an unsupported op.
class Model {
public:
    virtual ~Model() = default;

    /// Gives shapes alone if `withValues` is false or the file has no usable values.
    virtual std::vector<Weight> readWeights(bool withValues) = 0;
    /// One tensor for each weight and for each input; `listingFile` holds the listing. An output that is not a
    /// tensor comes back undefined.
    virtual std::vector<Tensor> forward(Engine& engine, FileId listingFile, const std::vector<Tensor>& weights,
                                        const std::vector<Tensor>& inputs) = 0;

    ModelInterface interface;
    Listing listing;
    std::vector<std::pair<std::string, std::string>> versions;
    std::vector<std::string> remarks;
};

/// Collects every op that a model has and the engine lacks, for one message.
class UnsupportedOps {
public:
    void add(const std::string& op, const std::string& node) { nodesByOp_[op].push_back(node); }
    /// Throws Unsupported.
    void refuseIfAny() const;

private:
    std::map<std::string, std::vector<std::string>> nodesByOp_;
};

/// "a, b, c"
std::string commaSeparated(const std::vector<std::string>& items);

} // namespace retrograde::exported
