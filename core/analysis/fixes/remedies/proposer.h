#pragma once

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/fixes/remedy.h"

#include <map>

namespace retrograde::fixes {

/// What the rules for every family of findings share. Nothing that they propose is certain to work: the trials decide.
class Proposer {
public:
    Proposer(const Trace& trace, const Finding& finding)
        : trace_(trace), finding_(finding), failure_(finding.failure ? trace.failures[finding.failure] : Failure()) {}

protected:
    /// Runs the family's rule for the finding's kind, if it has one.
    template <class Family>
    std::vector<Remedy> applyRule(const std::map<std::string_view, void (Family::*)()>& rules) {
        if (const auto rule = rules.find(finding_.kind); rule != rules.end()) {
            (static_cast<Family*>(this)->*rule->second)();
        }
        return std::move(remedies_);
    }

    std::string place(StackId stack) const;
    std::string describe(TensorId tensor) const;
    bool isInLibrary(StackId stack) const;
    Remedy& add(std::string summary, std::vector<Edit> edits = {}, std::string caveat = {});
    Edit onOp(EditKind kind, OpId op, TensorId tensor = {}) const;
    Edit onFunction(EditKind kind, FunctionId id, TensorId tensor = {}) const;
    Edit onCall(EditKind kind, CallId call, TensorId tensor = {}) const;
    Edit onAction(EditKind kind, ActionId action, TensorId tensor = {}) const;
    /// An edit of the op or Function call that made a node.
    std::optional<Edit> onMaker(EditKind kind, NodeId id, TensorId tensor) const;
    std::optional<Edit> onBirth(EditKind kind, TensorId tensor) const;
    OpId culpritOp() const;
    OpId opOf(InstructionId instruction) const;
    TensorId argumentOf(OpId op, std::size_t position) const;
    /// As `weight.data.clamp_()` does. A copy in the leaf's place would collect no gradient.
    bool writesToLeaf(OpId write) const;
    void outOfPlace(OpId write, std::string caveat = {});
    void cloneResult(TensorId tensor);

    const Trace& trace_;
    const Finding& finding_;
    const Failure failure_;
    std::vector<Remedy> remedies_;
};

// One for each family; it has nothing for a finding of another.
std::vector<Remedy> savedRemedies(const Trace& trace, const Finding& finding);
std::vector<Remedy> writeRemedies(const Trace& trace, const Finding& finding);
std::vector<Remedy> callRemedies(const Trace& trace, const Finding& finding);
std::vector<Remedy> nodeRemedies(const Trace& trace, const Finding& finding);

} // namespace retrograde::fixes
