#include "core/analysis/shrink/stand_ins.h"

#include "core/analysis/findings/location.h"
#include "core/ops/opaque.h"

#include <algorithm>

namespace retrograde::shrinking {
namespace {

bool fits(const OpaqueOp& op, const FunctionRecord& standIn, const Trace& run) {
    const OpaqueShapeRule& rule = *opaqueShapeRule(op.name);
    OpaqueCall call;
    for (const std::size_t position : rule.sizeArguments) {
        if (position >= op.operands.size() || !op.operands[position].is<std::int64_t>()) {
            return false;
        }
        call.sizes.push_back(op.operands[position].integer());
    }
    for (const TensorId input : standIn.inputs) {
        if (input) {
            call.tensors.push_back(run.layoutOf(input).sizes);
        }
    }
    for (const TensorId output : standIn.outputs) {
        call.results.push_back(output ? std::optional(run.layoutOf(output).sizes) : std::nullopt);
    }
    return rule.fits(call);
}

} // namespace

std::vector<std::string> opaqueOpsOf(const Sketch& sketch) {
    std::vector<std::string> names;
    forEachStatement(sketch.main, [&](const Statement& statement) {
        if (statement.standsFor && std::count(names.begin(), names.end(), statement.standsFor->name.str()) == 0) {
            names.push_back(statement.standsFor->name.str());
        }
    });
    return names;
}

bool canResize(const Sketch& sketch) {
    bool areKnown = true;
    forEachStatement(sketch.main, [&](const Statement& statement) {
        if (statement.standsFor) {
            // The stand-in of an in-place op keeps too few of its operands to be checked.
            const bool isFunction = statement.opcode == Opcode::Function;
            areKnown = areKnown && isFunction && opaqueShapeRule(statement.standsFor->name) != nullptr;
        }
    });
    return areKnown;
}

bool standInsFit(const Script& script, const Trace& run) {
    return std::all_of(run.functions.begin(), run.functions.end(), [&](const FunctionRecord& function) {
        const auto op = script.standIns.find(locate(run, function.stack).span.line);
        return op == script.standIns.end() || fits(op->second, function, run);
    });
}

void restoreOpaqueOps(Sketch& sketch) {
    forEachStatement(sketch.main, [](Statement& statement) {
        if (!statement.standsFor) {
            return;
        }
        statement.opcode = Opcode::Op;
        statement.name = statement.standsFor->name;
        statement.operands = std::move(statement.standsFor->operands);
        statement.outputs = std::move(statement.standsFor->outputs);
        statement.bodies.clear();
        statement.standsFor.reset();
    });
}

} // namespace retrograde::shrinking
