#pragma once

#include "views/partition/cut_picture.h"

namespace retrograde {

/// Replaces the boxes of each closed module by one on each side. Does nothing to a small picture.
void foldByModule(CutPicture& picture, const partition::Partition& partition, const CutPicture::Modules& opened);

/// The module that runs a node, or for an input the one that first uses it. Empty outside modules.
const std::string& moduleOf(const partition::JointGraph& graph, partition::JointId node);

} // namespace retrograde
