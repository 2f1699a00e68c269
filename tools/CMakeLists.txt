# The commands use the library's insides as well as its API.
function(tern_add_program target file_name folder library)
  add_executable(${target} ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/runtime ${PROJECT_SOURCE_DIR}/tools)
  target_link_libraries(${target} PRIVATE ${library} tern_flags tern_pictures)
  target_link_options(${target} PRIVATE LINKER:--as-needed,--gc-sections $<$<BOOL:${TERN_STATIC}>:-static>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name} RUNTIME_OUTPUT_DIRECTORY ${folder})
endfunction()

file(GLOB TERN_COMMAND_SOURCES CONFIGURE_DEPENDS cli/*.c common/*.c)
file(GLOB TERN_SELFTEST_SOURCES CONFIGURE_DEPENDS selftest/*.c common/*.c)
tern_add_program(tern_command tern ${PROJECT_BINARY_DIR} tern_internal ${TERN_COMMAND_SOURCES})
tern_add_program(tern_selftest tern-selftest ${PROJECT_BINARY_DIR} tern_internal ${TERN_SELFTEST_SOURCES})
set(TERN_COMMAND_SOURCES ${TERN_COMMAND_SOURCES} PARENT_SCOPE)

list(GET TERN_ISAS -1 best_isa)
add_executable(peak EXCLUDE_FROM_ALL bench/peak.c)
target_include_directories(peak PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_compile_options(peak PRIVATE ${TERN_ISA_FLAGS_${best_isa}})
target_link_libraries(peak PRIVATE tern_flags m)

add_executable(compile_shaders EXCLUDE_FROM_ALL bench/mobile/compile_shaders.c)
target_include_directories(compile_shaders PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(compile_shaders PRIVATE tern_internal tern_flags)
target_link_options(compile_shaders PRIVATE LINKER:--wrap=tern_vulkan_tune)

add_library(dispatch_spy MODULE EXCLUDE_FROM_ALL bench/mobile/dispatch_spy.c)
target_link_libraries(dispatch_spy PRIVATE tern_flags ${CMAKE_DL_LIBS})
