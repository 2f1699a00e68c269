# The unit tests, for a cross build to run under qemu-user. Left out are those that need a GPU's driver, the simulator,
# a sanitizer's allocator, or seccomp.
set(tests ${PROJECT_SOURCE_DIR}/tests)
set(sources runner.c ${PROJECT_SOURCE_DIR}/tools/selftest/trial.c)
foreach(name api backends base boards fusions gpu passes plan reference threads vision)
  list(APPEND sources ${tests}/unit/${name}.c)
endforeach()
foreach(name configurations graphs libraries models onnx_writer vulkan_faults vulkan_spy faults)
  list(APPEND sources ${tests}/support/${name}.c)
endforeach()
file(GLOB cases CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/selftest/cases_*.c)

add_executable(tern_emulated_tests ${sources} ${cases})
target_include_directories(tern_emulated_tests PRIVATE . ${tests} ${PROJECT_SOURCE_DIR}/runtime ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(tern_emulated_tests PRIVATE tern_internal tern_flags)
target_compile_definitions(tern_emulated_tests PRIVATE TERN_EMULATED SIMULATOR_FOLDER="")
foreach(function tern_best_kernels tern_best_low_precision_kernels dlopen dlsym
    malloc calloc realloc aligned_alloc posix_memalign asprintf mmap munmap pthread_create pthread_join)
  target_link_options(tern_emulated_tests PRIVATE LINKER:--wrap=${function})
endforeach()
