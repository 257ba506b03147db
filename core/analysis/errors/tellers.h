#pragma once

// One function for each kind of failure, in a file of its name. Each is given a story that already knows where the
// error was raised. It adds the verdict, the cause and the steps between them, and returns what it found out.

#include "core/analysis/findings/story.h"

namespace retrograde::stories {

using Teller = Evidence(const Trace& trace, const Failure& failure, Story& story);

Teller savedTensorModified, graphFreed, savedTensorDetached, markDirtyMisuse, nonScalarRoot, seedShapeMismatch,
    noGradPath, unusedInput, leafModified, viewModified, overlappingWrite, invalidGradient, dtypeMismatch, nonLeafUse,
    notDifferentiable, checkpointMismatch, inferenceTensor, outOfMemory, donatedBuffer, reducedTwice, backwardRaised,
    forwardRaised;

// What they share.

/// The engine's clause, or the exception's own text. Either may hold values.
Message messageOf(const Failure& failure);
/// Adds the step at which the error is raised.
void addFailure(const Failure& failure, Story& story, Message label);
/// The same, where that step is also the one to blame.
void blameFailure(const Failure& failure, Story& story, Message label);
/// Adds the line that made a node.
void addNode(const Trace& trace, NodeId node, Story& story);
/// For a backward call that is made inside a node, says so.
void addReentry(const Trace& trace, const Failure& failure, Story& story);
/// "" or ", inside `MyBackward`,".
Message insideNode(const Trace& trace, const Failure& failure);
/// The op or Function that failed.
Message failedOpName(const Trace& trace, const Failure& failure);
/// "[2, 3]", as the tensor was when the error was raised.
std::string shapeOf(const Trace& trace, TensorId tensor, const Failure& failure);
/// The `mark_dirty` of the Function whose call failed.
ActionId markDirtyOf(const Trace& trace, const Failure& failure);

} // namespace retrograde::stories
