#pragma once

#include "core/analysis/fixes/effects.h"
#include "core/analysis/fixes/patches.h"

namespace retrograde::fixes {

/// Sentences, each said once.
class Caveats {
public:
    void add(const Message& sentence);
    void add(const Caveats& more);
    Message joined() const;

private:
    std::vector<Message> sentences_;
};

/// A remedy, and what became of it.
struct Candidate {
    enum class Result : std::uint8_t { Clean, Untried, OtherProblem, Unwritten, Useless };

    Result result = Result::Untried;
    Message summary;
    /// The remedy's own, and those that come of trying it.
    Caveats caveats;
    Caveats observed;
    bool hides = false;
    bool alters = false;
    bool correctsForward = false;
    /// A model file has its patched text, and a recording the ways to patch it.
    std::optional<std::string> source;
    std::vector<Patch> patches;
    TracePtr trace;
    std::optional<ChangedValue> changed;

    bool isWritten() const { return source || !patches.empty(); }
    bool changesLoss() const { return changed && changed->isLoss; }
};

/// The few that are worth showing, the best first.
std::vector<Fix> present(const Trace& trace, const Finding& finding, std::vector<Candidate> candidates);

} // namespace retrograde::fixes
