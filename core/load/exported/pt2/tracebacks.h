#pragma once

#include "core/load/exported/pt2/graph.h"

namespace retrograde::exported::pt2 {

/// Turns the nodes' traceback texts into stacks. The source files are pieced together from the lines that the
/// tracebacks quote: the paths are the author's, and are never opened.
class Tracebacks {
public:
    Tracebacks(const Graph& graph, Sources& sources, FileId listing);

    /// The outermost frame is the node's line in the listing.
    StackId stackOf(const Node& node) const;

private:
    Sources& sources_;
    FileId listing_;
    std::map<std::string, FileId, std::less<>> files_;
};

} // namespace retrograde::exported::pt2
