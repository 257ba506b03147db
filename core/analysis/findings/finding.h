#pragma once

#include "core/trace/records.h"

#include <optional>
#include <string>
#include <vector>

namespace retrograde {

enum class Severity : std::uint8_t { Error, Warning, Note };

/// What a step of a story is to the fault; views draw the causal path from it.
enum class Role : std::uint8_t { Made, Saved, Cause, Context, Failed };

struct StoryStep {
    Role role = Role::Context;
    /// Short, for an underline: "saved here at version 0".
    std::string label;
    /// Whole stacks; Sources::userFrame gives the line to show. Any of the ids may be none.
    StackId stack;
    StepId step;
    NodeId node;
    TensorId tensor;
};

struct Fix {
    std::string summary;
    /// How it changes the gradients, or that it only hides the error. Empty if there is nothing to say.
    std::string caveat;
    /// For a model file: a unified diff, and the whole file with it applied.
    std::optional<std::string> patch;
    std::optional<std::string> patchedSource;
    /// The edited program was run, the finding is gone and no new one appears.
    bool verified = false;
};

/// The window, the terminal and every report render this one value. All of its text is plain text,
/// in which `backticks` mark names and code.
struct Finding {
    /// Such as "saved-tensor-modified".
    std::string kind;
    Severity severity = Severity::Error;
    /// The verdict: one plain sentence.
    std::string message;
    /// Further sentences: why PyTorch objects, the words by which its error is known, figures.
    std::vector<std::string> notes;
    /// In the order of the run.
    std::vector<StoryStep> story;
    std::vector<Fix> fixes;

    /// The node at which it arises; none outside backward.
    NodeId node;
    StackId raisedAt;
    StackId createdAt;
    StackId causedAt;
    /// Where the window opens.
    StepId step;

    // What it is about, where that applies.
    FailureId failure;
    TensorId tensor;
    SlotId slot;
    WriteId write;
    /// The instruction to blame, which a fix edits and a repro keeps.
    InstructionId culprit;
    /// Other findings, by position, that could surface first on several devices.
    std::vector<std::size_t> racesWith;
};

} // namespace retrograde
