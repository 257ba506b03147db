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
};

struct Fix {
    Message summary;
    /// How it changes the gradients, or that it only hides the error. Empty if there is nothing to say.
    Message caveat;
    /// For a model file: a unified diff, and the whole file with it applied.
    std::optional<std::string> patch;
    std::optional<std::string> patchedSource;
    /// The edited program was run, the finding is gone and no new one appears.
    bool verified = false;
};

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
