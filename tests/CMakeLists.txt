set(sanitize -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
tern_add_library(tern_sanitized ${sanitize} -O1 -g -fno-omit-frame-pointer -DTERN_SANITIZED)
target_compile_options(tern_sanitized INTERFACE ${sanitize} -O1 -g -fno-omit-frame-pointer)
target_link_options(tern_sanitized INTERFACE ${sanitize})

if(NOT TERN_VULKAN OR NOT TERN_CUDA)
  message(FATAL_ERROR "The tests cover every back end, so they need TERN_VULKAN and TERN_CUDA")
endif()
add_subdirectory(simulator)

find_library(CRITERION criterion REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.c support/*.c ../tools/selftest/cases_*.c ../tools/selftest/trial.c)
add_executable(tern_tests ${sources})
target_include_directories(tern_tests PRIVATE . ../runtime ../tools)
target_link_libraries(tern_tests PRIVATE tern_sanitized tern_flags ${CRITERION})
target_compile_definitions(tern_tests PRIVATE SIMULATOR_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/simulator/sanitized")
target_link_options(tern_tests PRIVATE LINKER:--wrap=tern_best_kernels,--wrap=tern_cuda_images,--wrap=clock_gettime,--wrap=dlopen,--wrap=dlsym)
add_test(NAME tern_tests COMMAND tern_tests)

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
