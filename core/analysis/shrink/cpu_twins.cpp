#include "core/analysis/shrink/cpu_twins.h"

#include "core/ops/ops.h"

#include <algorithm>

namespace retrograde::shrinking {
namespace {

Operand operandNamed(const Statement& statement, const Schema& schema, std::string_view name) {
    const auto parameter = std::ranges::find(schema.parameters, name, &Parameter::name);
    const auto position = static_cast<std::size_t>(parameter - schema.parameters.begin());
    return position < std::min(statement.operands.size(), schema.parameters.size()) ? statement.operands[position]
                                                                                    : Operand();
}

} // namespace

bool replaceByCpuTwin(Statement& statement) {
    const OpDef* op = builtinOps().find(statement.name.str());
    if (op == nullptr) {
        return false;
    }
    if (op->facts.arithmetic == Arithmetic::Attention) {
        const auto given = [&](std::string_view name) { return operandNamed(statement, op->schema, name); };
        statement.operands = {given("query"),     given("key"),       given("value"), 0.0,
                              given("is_causal"), given("attn_bias"), given("scale")};
        statement.name = Symbol("_scaled_dot_product_flash_attention_for_cpu");
        statement.outputs.resize(2);
    } else if (statement.name == "cudnn_batch_norm") {
        statement.name = Symbol("native_batch_norm");
        statement.outputs.resize(3);
    } else if (statement.name == "_fused_rms_norm") {
        statement.name = Symbol("rms_norm");
        statement.outputs.resize(1);
    } else {
        return false;
    }
    return true;
}

} // namespace retrograde::shrinking
