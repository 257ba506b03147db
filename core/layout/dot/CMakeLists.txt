# Only retrograde-layout links this: libgvc is not thread-safe, cannot be cancelled and may call exit().
retrograde_add_library(layout_dot PUBLIC retrograde::layout PRIVATE PkgConfig::Graphviz)
