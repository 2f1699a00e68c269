# Each is built only when asked for by name, or by pip.
add_library(tern_python MODULE EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/nothing.c)
target_link_libraries(tern_python PRIVATE -Wl,--whole-archive tern::tern -Wl,--no-whole-archive)
target_link_options(tern_python PRIVATE -s LINKER:-z,noexecstack)
set(notices ${PROJECT_BINARY_DIR}/package/THIRD-PARTY-NOTICES)
if(SKBUILD)
  install(TARGETS tern_python DESTINATION tern_runtime COMPONENT python)
  install(FILES ${notices} DESTINATION tern_runtime COMPONENT python)
endif()
add_custom_target(wheel
  COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/python/pack_wheel.py $<TARGET_FILE:tern_python> ${notices}
    ${PROJECT_VERSION} linux_${TERN_ARCH} ${PROJECT_BINARY_DIR})
add_dependencies(wheel tern_python)

if(TERN_GSTREAMER)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(GSTREAMER REQUIRED IMPORTED_TARGET gstreamer-video-1.0>=1.14 gstreamer-base-1.0)
  file(GLOB element_sources CONFIGURE_DEPENDS gstreamer/*.c)
  add_library(gsttern MODULE EXCLUDE_FROM_ALL ${element_sources})
  target_link_libraries(gsttern PRIVATE tern::tern tern_flags PkgConfig::GSTREAMER)
  target_compile_definitions(gsttern PRIVATE GLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_56 GLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_56)
  target_link_options(gsttern PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(gsttern PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} C_VISIBILITY_PRESET hidden)
endif()
