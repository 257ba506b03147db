# Builds the examples and icons into a target, under ":/". Report templates belong to views/report.
function(retrograde_carry_resources target)
    set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
    file(GLOB carried CONFIGURE_DEPENDS ${folder}/examples/*.py ${folder}/examples/index.json ${folder}/icons/*.svg)
    qt_add_resources(${target} carried PREFIX / BASE ${folder} FILES ${carried})
endfunction()
