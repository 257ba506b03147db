retrograde_add_library(exported PUBLIC retrograde::engine PRIVATE retrograde::ops retrograde::formats simdjson::simdjson ONNX::onnx_proto protobuf::libprotobuf fmt::fmt)
