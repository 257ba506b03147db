retrograde_add_library(decompositions PRIVATE Eigen3::Eigen)
# Eigen's templates take long to optimise, and its checks are of no use here.
target_compile_definitions(retrograde_decompositions PRIVATE EIGEN_NO_DEBUG)
target_compile_options(retrograde_decompositions PRIVATE -O1 -g0 -fno-sanitize=all $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
set_target_properties(retrograde_decompositions PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
