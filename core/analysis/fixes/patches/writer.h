#pragma once

#include "core/analysis/fixes/patches/rewrites.h"

namespace retrograde::fixes {

/// Writes one edit.
class Writer {
public:
    Writer(const Trace& trace, const SourceMap& map, const Edit& edit)
        : trace_(trace), map_(map), edit_(edit), site_(map.find(edit.stack)) {}

    Ways run() {
        if (site_ && !isInLoopTarget()) {
            write();
        }
        return std::move(ways_);
    }

private:
    // writer.cpp
    void write();
    void rewrite(Ways (*find)(const Scene&));
    void offer(Replacements replacements, bool isGuess = false);
    const Expr* call() const;
    std::string calleeName() const;
    /// Whether the user's line only calls into an installed package, in which the op is.
    bool isInPackage() const;
    bool isWholeStatement() const;
    /// The `x` of `x.method(...)`.
    const Expr* receiver() const;
    /// The first tensor that a call is given.
    const Expr* subject() const;
    bool isStore() const;
    /// Unpacking in `for a, b in rows` or `with f() as (a, b)` runs ops, where no expression may be written.
    bool isInLoopTarget() const;
    Replacement renameCallee(const std::string& name) const;
    void setArgument(const Expr& call, const std::string& name, std::size_t position, const std::string& value);

    // operands.cpp
    void addOperand(const Expr* expr, std::vector<const Expr*>& operands) const;
    std::vector<const Expr*> operands() const;
    /// Whether the run shows that the expression gave the edit's tensor, or one that the op took a view of.
    bool isTheTensor(const Expr& expr) const;
    bool takesList() const;
    /// Those that may be the edit's tensor, and whether that is a guess.
    std::pair<std::vector<const Expr*>, bool> candidates() const;
    void changeOperand(const std::string& suffix);
    void clampOperand();
    /// Whether the user's call goes on to other ops, so that it gives something else than the edit's op does.
    bool isInnerResult() const;
    void changeResult(const std::string& suffix);
    void detachCarried();
    void retainGrad();

    // writes.cpp
    /// `x = x.clone()` before the statement, for the variable through which it writes.
    void cloneBefore(const Expr* target);
    void outOfPlace();
    void dropUnderscore();
    /// In `x.mul_(2).add_(1)` as a statement, the result of neither call is used.
    bool isResultUnused() const;
    void updateInPlace();
    void singleViews();
    void underNoGrad();
    void moveAfterBackward();

    // calls.cpp
    /// Sets a flag of the backward call. Its position counts from that of `retain_graph`.
    void setBackwardFlag(const std::string& name, std::size_t offset, const std::string& value);
    void releaseGraph();
    void allowUnused();
    void passNonReentrant();
    /// The user's call, if it is the backward call itself.
    const Expr* backwardCall() const;
    /// Of a list of roots or seeds, the one that goes with the edit's tensor.
    const Expr* itemFor(const Expr* expr) const;
    void changeRoot();

    // cuts.cpp
    void dropDirty();
    void padGradients();
    void renameMode(const std::string& mode);
    void reconnect();
    void stackCopies();
    /// A number that was read comes back in through `torch.tensor(number)`, which would cut the graph again.
    void unwrapReentries(Replacements& replacements) const;

    const Trace& trace_;
    const SourceMap& map_;
    const Edit& edit_;
    const Site site_;
    Ways ways_;
};

} // namespace retrograde::fixes
