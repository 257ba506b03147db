#include "core/load/exported/onnx/local_functions.h"

#include "core/tensor/errors.h"

#include <fmt/format.h>
#include <google/protobuf/unknown_field_set.h>

#include <map>

namespace retrograde::exported::onnx {
namespace {

using ::onnx::AttributeProto;
using ::onnx::FunctionProto;
using ::onnx::NodeProto;
using Nodes = google::protobuf::RepeatedPtrField<NodeProto>;

// Fields that are newer than the oldest ONNX library we build with, so they are read by number.
constexpr int kNodeOverload = 8;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;

std::vector<std::string> fieldsOf(const google::protobuf::Message& message, int number) {
    google::protobuf::UnknownFieldSet fields;
    std::vector<std::string> found;
    const int count = fields.ParseFromString(message.SerializeAsString()) ? fields.field_count() : 0;
    for (int i = 0; i < count; ++i) {
        const auto& field = fields.field(i);
        if (field.number() == number && field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED) {
            found.emplace_back(field.length_delimited());
        }
    }
    return found;
}

/// What the names in a function's body stand for in one call of it.
class Substitution {
public:
    Substitution(const FunctionProto& function, const NodeProto& call, std::string prefix)
        : prefix_(std::move(prefix)) {
        for (int i = 0; i < function.input_size(); ++i) {
            inputs_[function.input(i)] = i < call.input_size() ? call.input(i) : "";
        }
        for (const std::string& bytes : fieldsOf(function, kFunctionDefaults)) {
            if (AttributeProto usual; usual.ParseFromString(bytes)) {
                attributes_[usual.name()] = usual;
            }
        }
        for (const AttributeProto& given : call.attribute()) {
            attributes_[given.name()] = given;
        }
    }

    std::string renamed(const std::string& name) const {
        const auto input = inputs_.find(name);
        if (input != inputs_.end()) {
            return input->second;
        }
        return name.empty() ? name : prefix_ + name;
    }

    void apply(NodeProto& node) const {
        node.set_name(prefix_ + (node.name().empty() ? node.op_type() : node.name()));
        for (auto* names : {node.mutable_input(), node.mutable_output()}) {
            for (std::string& name : *names) {
                name = renamed(name);
            }
        }
        google::protobuf::RepeatedPtrField<AttributeProto> written;
        written.Swap(node.mutable_attribute());
        for (AttributeProto& attribute : written) {
            if (attribute.has_g()) {
                apply(*attribute.mutable_g());
            }
            if (attribute.ref_attr_name().empty()) {
                node.add_attribute()->Swap(&attribute);
            } else if (const auto given = attributes_.find(attribute.ref_attr_name()); given != attributes_.end()) {
                AttributeProto& copy = *node.add_attribute() = given->second;
                copy.set_name(attribute.name());
            }
        }
    }

private:
    void apply(::onnx::GraphProto& graph) const {
        const auto rename = [&](auto* values) {
            for (auto& value : *values) {
                value.set_name(renamed(value.name()));
            }
        };
        rename(graph.mutable_input());
        rename(graph.mutable_output());
        rename(graph.mutable_initializer());
        for (NodeProto& node : *graph.mutable_node()) {
            apply(node);
        }
    }

    std::string prefix_;
    std::map<std::string, std::string> inputs_;
    std::map<std::string, AttributeProto> attributes_;
};

class Inliner {
public:
    Inliner(const ::onnx::ModelProto& model, const Limits& limits) : limits_(limits) {
        for (const FunctionProto& function : model.functions()) {
            functions_[{function.domain(), function.name()}][fieldsOf(function, kFunctionOverload)] = &function;
        }
    }

    void expandAll(Nodes& nodes, std::int64_t depth) {
        Nodes written;
        written.Swap(&nodes);
        for (NodeProto& node : written) {
            expand(node, nodes, depth);
        }
    }

private:
    const FunctionProto* calledBy(const NodeProto& node) const {
        const auto overloads = functions_.find({node.domain(), node.op_type()});
        if (overloads == functions_.end()) {
            return nullptr;
        }
        const auto found = overloads->second.find(fieldsOf(node, kNodeOverload));
        return found == overloads->second.end() ? nullptr : found->second;
    }

    void expand(NodeProto& node, Nodes& into, std::int64_t depth) {
        if (depth > limits_.nesting) {
            throw LimitExceeded(Limit::Nesting,
                                "functions and graphs are nested deeper than the limit; raise it with --max-nesting");
        }
        const FunctionProto* function = calledBy(node);
        if (!function) {
            for (AttributeProto& attribute : *node.mutable_attribute()) {
                if (attribute.has_g()) {
                    expandAll(*attribute.mutable_g()->mutable_node(), depth + 1);
                }
            }
            into.Add()->Swap(&node);
            return;
        }
        const Substitution names(*function, node, fmt::format("{}#{}/", function->name(), ++calls_));
        for (NodeProto inner : function->node()) {
            names.apply(inner);
            // A few functions that call each other twice can stand for any number of nodes.
            if ((bytes_ += static_cast<std::int64_t>(inner.SpaceUsedLong())) > limits_.scriptBytes) {
                throw LimitExceeded(Limit::ScriptBytes,
                                    "its functions expand beyond the limit; raise it with --max-script-bytes");
            }
            expand(inner, into, depth + 1);
        }
        for (int i = 0; i < std::min(function->output_size(), node.output_size()); ++i) {
            NodeProto& result = *into.Add();
            result.set_op_type("Identity");
            result.add_input(names.renamed(function->output(i)));
            result.add_output(node.output(i));
        }
    }

    const Limits& limits_;
    /// By domain and name, and then by overload.
    std::map<std::pair<std::string, std::string>, std::map<std::vector<std::string>, const FunctionProto*>> functions_;
    std::int64_t calls_ = 0;
    std::int64_t bytes_ = 0;
};

} // namespace

void inlineLocalFunctions(::onnx::ModelProto& model, const Limits& limits) {
    Inliner(model, limits).expandAll(*model.mutable_graph()->mutable_node(), 0);
}

} // namespace retrograde::exported::onnx
