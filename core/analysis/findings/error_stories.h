#pragma once

// One function for each kind of error. Each is given a story that already knows where the error was
// raised, and adds the verdict, the cause and the steps between them.

#include "core/analysis/findings/story.h"

namespace retrograde::stories {

using Teller = void(const Trace& trace, const Failure& failure, Story& story);

// saved_stories.cpp: what a node saved is no longer as it was.
Teller savedTensorModified;
Teller graphFreed;
Teller savedTensorDetached;

// checkpoint_story.cpp
Teller checkpointMismatch;

// write_stories.cpp: forward refuses a write or a tensor.
Teller leafModified;
Teller viewModified;
Teller overlappingWrite;
Teller markDirtyMisuse;
Teller inferenceTensor;
Teller forwardRaised;

// call_stories.cpp: a backward call cannot start, or a node cannot give its gradients.
Teller nonScalarRoot;
Teller seedShapeMismatch;
Teller noGradPath;
Teller unusedInput;
Teller invalidGradient;
Teller backwardRaised;
Teller notDifferentiable;

/// Adds the step at which the error is raised.
void addFailure(const Failure& failure, Story& story, std::string label);
/// The same, where that step is also the one to blame.
void blameFailure(const Failure& failure, Story& story, std::string label);
/// Adds the line at which a node saved a slot.
void addSave(const Trace& trace, SlotId slot, Story& story, bool withVersion);
/// "`optimizer.step()`", else the op.
std::string describeWriter(const Trace& trace, WriteId write);
/// The label of a write to the memory of `owner`: "overwritten here, through `row`, a view of it".
std::string writeLabel(const Trace& trace, WriteId write, TensorId owner);

} // namespace retrograde::stories
