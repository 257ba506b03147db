# Every file takes its name and contents from the one id, so they cannot drift apart.

function(retrograde_install_desktop_file template suffix folder)
    configure_file(${template} ${RETROGRADE_APP_ID}${suffix} @ONLY)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${RETROGRADE_APP_ID}${suffix}
        DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder})
endfunction()

retrograde_install_desktop_file(launcher.desktop.in .desktop applications)
retrograde_install_desktop_file(metainfo.xml.in .metainfo.xml metainfo)
retrograde_install_desktop_file(mime.xml.in .xml mime/packages)
retrograde_install_desktop_file(${PROJECT_SOURCE_DIR}/resources/icons/retrograde.svg .svg icons/hicolor/scalable/apps)
