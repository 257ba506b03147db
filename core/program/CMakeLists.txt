retrograde_add_library(program NUMERIC PUBLIC retrograde::tensor absl::flat_hash_map)
