retrograde_add_library(exported PUBLIC retrograde::engine PRIVATE retrograde::ops retrograde::formats simdjson::simdjson onnx_proto fmt::fmt)
