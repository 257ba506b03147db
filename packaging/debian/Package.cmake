set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME retrograde)
set(CPACK_PACKAGE_CONTACT "Retrograde maintainers <maintainers@retrograde.invalid>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "debugger for PyTorch's autograd graphs")
set(CPACK_PACKAGE_DESCRIPTION "${RETROGRADE_PITCH}")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
# Libraries come from dpkg-shlibdeps. What it cannot see is loaded at run time: Qt's platform plugins and a font.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "qt6-qpa-plugins, fonts-dejavu-core")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "hicolor-icon-theme, shared-mime-info")
# Only recording needs Python, and that is the user's own, wherever it comes from.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "python3, qt6-wayland")

include(CPack)
