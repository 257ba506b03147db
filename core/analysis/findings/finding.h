#pragma once

#include "core/analysis/findings/message.h"
#include "core/trace/records.h"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace retrograde {

/// Listed in kinds.h.
enum class FindingKind : std::uint8_t;
/// Listed in evidence.h.
struct Evidence;
/// In retelling.h.
struct Original;

/// Such as "saved-tensor-modified".
std::string_view kindId(FindingKind kind);

enum class Severity : std::uint8_t { Error, Warning, Note };

/// What a step of a story is to the fault; views draw the causal path from it.
enum class Role : std::uint8_t { Made, Saved, Cause, Context, Failed };

struct StoryStep {
    Role role = Role::Context;
    /// Short, for an underline: "saved here at version 0".
    Message label;
    /// Whole stacks; Sources::userFrame gives the line to show. Any of the ids may be none.
    StackId stack;
    StepId step;
    NodeId node;
    TensorId tensor;
    /// Set in a story that spans ranks.
    std::optional<int> rank;
};

/// What a fix was tried on.
enum class Tried : std::uint8_t {
    Not,
    Replay,  ///< The recorded instructions, edited. That ranks a fix, and proves nothing of its patch.
    Engine,  ///< The patched model file.
    PyTorch, ///< The patched program, under the user's Python.
};

/// What a patch does to one file. The texts are UTF-8, with the file's own line ends.
struct FileChange {
    /// As the run knows it.
    std::string path;
    /// As the patch names it: relative to the folder in which the patch applies.
    std::string name;
    std::string before;
    std::string after;
};

/// In fixes/plan.h.
struct FixPlan;

struct Fix {
    Message summary;
    /// How it changes the gradients, or that it only hides the error. Empty if there is nothing to say.
    Message caveat;
    /// A unified diff of `changes`. Advice has neither.
    std::optional<std::string> patch;
    std::vector<FileChange> changes;
    /// For a model file: the whole file with the patch applied.
    std::optional<std::string> patchedSource;
    /// This very patch was run, the finding is gone and no new one appears.
    bool verified = false;
    Tried tried = Tried::Not;
    /// Whether the finding was gone, and no new one there, on what it was tried on.
    bool worked = false;
    /// What a trial under PyTorch needs to know. Null for advice.
    std::shared_ptr<const FixPlan> plan;
};

/// A sentence on how far a fix can be trusted, such as "Verified by a run under PyTorch."
Message standingOf(const Fix& fix);

/// The window, the terminal and every report render this one value.
struct Finding {
    FindingKind kind{};
    Severity severity = Severity::Error;
    /// The verdict: one plain sentence.
    Message message;
    /// Further sentences: why PyTorch objects, the words by which its error is known, figures.
    std::vector<Message> notes;
    /// In the order of the run.
    std::vector<StoryStep> story;
    std::vector<Fix> fixes;
    /// What the detector knew, from which the remedies work.
    std::shared_ptr<const Evidence> evidence;

    /// The node at which it arises; none outside backward.
    NodeId node;
    StackId raisedAt;
    StackId createdAt;
    StackId causedAt;
    /// Where the window opens.
    StepId step;
    /// The pass of the training loop in which it first happens, from 0.
    std::optional<std::int64_t> iteration;
    /// The rank on which it is caused. None for one process, or if no single rank is at fault.
    std::optional<int> rank;
    /// Set if it was found in another run, such as another rank's. Its evidence is about that run.
    std::shared_ptr<const Original> original;

    // What the views show beside it, where that applies.
    FailureId failure;
    TensorId tensor;
    SlotId slot;
    WriteId write;
    /// The instruction to blame, which a repro keeps.
    InstructionId culprit;
    /// Other findings, by position, that could surface first on several devices.
    std::vector<std::size_t> racesWith;
};

} // namespace retrograde
