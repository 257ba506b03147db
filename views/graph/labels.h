#pragma once

#include "views/graph/outline.h"

namespace retrograde::graph {

/// The kind, title, detail and chips of one side of a unit.
Box boxFor(const Outline& outline, Place place);
/// A collapsed scope with `count` ops or nodes. A module gives its class, its result's shape and its parameters.
Box groupFor(const Outline& outline, int scope, Side side, std::size_t count);
/// "view, transpose" for units in the reverse of their order.
QString viewNames(const Outline& outline, const std::vector<int>& views);
/// The slots that a node's chips stand for, in order.
std::vector<SlotId> chipSlots(const Trace& trace, NodeId node);

/// Adds a note, wrapped to the width of a box. Number 0 has no badge.
void addNote(Box& box, int number, Role role, const std::string& text);
/// Adds one step of a story, with its line.
void addNote(Box& box, int number, const Trace& trace, const StoryStep& told);

/// All that there is to say of a side of a unit at a step, as lines of plain text.
QString describe(const Outline& outline, Place place, StepId step);

/// The places whose node, op, variable or module name contains `query`, or that are on "line N", in picture order.
std::vector<Place> search(const Outline& outline, const QString& query, bool forward, bool backward);

} // namespace retrograde::graph
