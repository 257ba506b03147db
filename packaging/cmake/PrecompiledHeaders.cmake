# Most of a file's compile time goes to library headers, so they are parsed once for each set of flags.
# clang-tidy runs without them, and so finds an include that a file forgot.

set(common_headers
    <absl/container/flat_hash_map.h> <absl/container/inlined_vector.h> <boost/smart_ptr/intrusive_ptr.hpp>
    <boost/smart_ptr/intrusive_ref_counter.hpp> <fmt/format.h> <algorithm> <array> <cmath> <deque> <filesystem>
    <functional> <map> <memory> <numeric> <optional> <set> <span> <string> <unordered_map> <unordered_set> <variant>
    <vector>)
set(qt_headers <QFileInfo> <QGuiApplication> <QIcon> <QPainter> <QPalette> <QTimer> <QtEvents>)

# Makes the target retrograde_headers_NAME, from which others reuse the headers.
function(retrograde_precompile name)
    cmake_parse_arguments(ARG "" "" "HEADERS;LINKS;OPTIONS" ${ARGN})
    set(target retrograde_headers_${name})
    file(CONFIGURE OUTPUT ${target}.cpp CONTENT "")
    add_library(${target} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/${target}.cpp)
    target_link_libraries(${target} PRIVATE retrograde_options fmt::fmt ${ARG_LINKS})
    target_compile_options(${target} PRIVATE ${ARG_OPTIONS})
    target_precompile_headers(${target} PRIVATE ${common_headers} ${ARG_HEADERS})
endfunction()

retrograde_precompile(plain)
retrograde_precompile(numeric OPTIONS ${RETROGRADE_NUMERIC_OPTIONS})
retrograde_precompile(wrapping OPTIONS ${RETROGRADE_NUMERIC_OPTIONS} -fwrapv)
retrograde_precompile(qt HEADERS ${qt_headers} LINKS Qt6::Gui)
# Not <QTest>, whose contents depend on macros that differ from test to test.
retrograde_precompile(tests HEADERS <QCoreApplication> <QDebug> <QDir> <QJsonDocument> <QMetaEnum> <QProcess> <QUrl>
    LINKS Qt6::Core OPTIONS ${RETROGRADE_TEST_OPTIONS})
