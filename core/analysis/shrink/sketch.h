#pragma once

// A repro before it is text: a small tree of instructions that reads only what it has defined.

#include "core/program/program.h"

#include <map>
#include <optional>

namespace retrograde::shrinking {

enum class Mode : std::uint8_t { Grad, NoGrad, Inference };

/// What a statement is to the fault.
struct Roles {
    bool saves = false;
    bool causes = false;
    bool fails = false;
};

struct OpaqueOp {
    Symbol name;
    std::vector<Operand> operands;
    Registers outputs;
};

struct Body;

struct Statement {
    /// An Input with no operands is a made-up tensor.
    Opcode opcode = Opcode::Op;
    Symbol name;
    std::vector<Operand> operands;
    Registers outputs;
    Mode mode = Mode::Grad;
    Roles roles;
    StackId stack;
    /// Set if the statement stands in for an op that the engine lacks.
    std::optional<OpaqueOp> standsFor;
    /// The names of that op's last operands, which it takes only by name.
    std::vector<Symbol> keywords;
    /// The forward or region, if there is one, and then the callback.
    std::vector<Body> bodies;

    // For a made-up tensor.
    Shape sizes;
    DType dtype = DType::Float32;
    bool requiresGrad = false;
    /// Takes its shape from this tensor instead, and so follows it as the shapes shrink.
    Register like;
    /// The value of every element. Without one they are random.
    std::optional<double> fill;
};

struct Body {
    Registers parameters;
    std::vector<Statement> statements;
    Registers results;
    Roles returnRoles;
    StackId returnedAt;
    /// The mode in which autograd runs it.
    Mode mode = Mode::Grad;
};

struct Sketch {
    Body main;
    /// Wishes: the writer makes them valid and distinct.
    std::map<Register, std::string> names;
    /// Where the original had a result of an op, not a leaf.
    std::vector<Register> intermediates;
    /// It ends in a bad gradient, not in an exception.
    bool isWarning = false;
    /// A Function has taken the place of an op that only a GPU has.
    bool hasKernelStandIn = false;
};

template <class Visit>
void forEachOperand(const std::vector<Operand>& operands, Visit&& visit) {
    for (const Operand& operand : operands) {
        operand.forEachTensor(visit);
    }
}

/// Bodies nest only as deep as the user's Functions and hooks did.
template <class BodyType, class Visit>
void forEachStatement(BodyType& body, Visit&& visit) {
    for (auto& statement : body.statements) {
        visit(statement);
        for (auto& inner : statement.bodies) {
            forEachStatement(inner, visit);
        }
    }
}

} // namespace retrograde::shrinking
