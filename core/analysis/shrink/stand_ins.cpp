#include "core/analysis/shrink/stand_ins.h"

#include <algorithm>

namespace retrograde::shrinking {

std::vector<std::string> opaqueOpsOf(const Sketch& sketch) {
    std::vector<std::string> names;
    forEachStatement(sketch.main, [&](const Statement& statement) {
        if (statement.standsFor && std::count(names.begin(), names.end(), statement.standsFor->name.str()) == 0) {
            names.push_back(statement.standsFor->name.str());
        }
    });
    return names;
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
