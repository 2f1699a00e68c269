set(sanitize -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
tern_add_library(tern_sanitized ${sanitize} -O1 -gline-tables-only -fno-omit-frame-pointer -DTERN_SANITIZED)
target_compile_options(tern_sanitized INTERFACE ${sanitize} -O1 -gline-tables-only -fno-omit-frame-pointer)
target_link_options(tern_sanitized INTERFACE ${sanitize})

if(NOT TERN_VULKAN OR NOT TERN_CUDA)
  message(FATAL_ERROR "The tests cover every back end, so they need TERN_VULKAN and TERN_CUDA")
endif()
add_subdirectory(simulator)

find_library(CRITERION criterion REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS unit/*.c support/*.c ../tools/selftest/cases_*.c ../tools/selftest/trial.c)
add_executable(tern_tests ${sources})
target_include_directories(tern_tests PRIVATE . ../runtime ../tools)
target_link_libraries(tern_tests PRIVATE tern_sanitized tern_flags ${CRITERION})
target_compile_definitions(tern_tests PRIVATE SIMULATOR_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/simulator/sanitized")
foreach(function tern_best_kernels tern_best_low_precision_kernels tern_cuda_images tern_unpack clock_gettime dlopen dlsym
    malloc calloc realloc aligned_alloc posix_memalign asprintf mmap munmap pthread_create pthread_join)
  target_link_options(tern_tests PRIVATE LINKER:--wrap=${function})
endforeach()
add_test(NAME tern_tests COMMAND tern_tests)

# ThreadSanitizer needs the library built again, so this is built only when asked for. -O0 builds it soonest.
tern_add_library(tern_watched -fsanitize=thread -O0 -gline-tables-only)
foreach(part core narrow ${TERN_ISAS})
  set_target_properties(tern_watched tern_watched_${part} PROPERTIES EXCLUDE_FROM_ALL ON)
endforeach()
add_executable(tern_races EXCLUDE_FROM_ALL races/races.c support/graphs.c support/libraries.c support/models.c
  support/onnx_writer.c ../tools/selftest/trial.c)
target_include_directories(tern_races PRIVATE . ../runtime ../tools)
target_link_libraries(tern_races PRIVATE tern_watched tern_flags ${CRITERION})
target_compile_definitions(tern_races PRIVATE SIMULATOR_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/simulator/fast")
target_compile_options(tern_races PRIVATE -fsanitize=thread -gline-tables-only)
target_link_options(tern_races PRIVATE -fsanitize=thread
  LINKER:--gc-sections,--wrap=dlopen,--wrap=tern_thread_pool_run)

# The command again, under the sanitizers, for the tests in commands/.
tern_add_program(tern_sanitized_command tern ${CMAKE_CURRENT_BINARY_DIR} tern_sanitized ${TERN_COMMAND_SOURCES}
  commands/sanitizer_options.c)

# The self-test again, with faults that an environment variable plants.
get_target_property(sources tern_selftest SOURCES)
tern_add_program(tern_faulty_selftest faulty-selftest ${CMAKE_CURRENT_BINARY_DIR} tern_internal ${sources}
  commands/planted_faults.c)
target_link_options(tern_faulty_selftest PRIVATE LINKER:--wrap=tern_best_kernels)

tern_add_program(cudnn_descriptors cudnn_descriptors ${CMAKE_CURRENT_BINARY_DIR} tern_internal toolkit/descriptors.c)

# Built so that the linters see it; tests/shipping runs it.
add_library(firmware_example OBJECT ${PROJECT_SOURCE_DIR}/examples/firmware/main.c)
target_link_libraries(firmware_example PRIVATE tern::tern tern_flags)
foreach(name policy_onnx perception_onnx)
  tern_embed_model(firmware_example ${name} ${PROJECT_SOURCE_DIR}/LICENSE)
endforeach()

add_executable(minimal ${PROJECT_SOURCE_DIR}/examples/minimal.c)
target_link_libraries(minimal PRIVATE tern::tern tern_flags)

add_executable(camera ${PROJECT_SOURCE_DIR}/examples/camera/main.c commands/fake_camera.c)
target_link_libraries(camera PRIVATE tern::tern tern_flags)
target_link_options(camera PRIVATE LINKER:--wrap=ioctl)
