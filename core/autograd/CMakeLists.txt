retrograde_add_library(autograd NUMERIC PUBLIC retrograde::trace absl::node_hash_map PRIVATE retrograde::kernels)
# Every op passes through most of these files. Compiled as one, their small functions are inlined into each other.
set_target_properties(retrograde_autograd PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
