cmake_minimum_required(VERSION 3.18)
project(tern VERSION 0.3.0 LANGUAGES C CXX ASM)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(TERN_BUILD_TOOLS "Build tern and tern-selftest, and install them" ${top_level})
option(TERN_VULKAN "Build the Vulkan back end, which needs glslang" ON)
option(TERN_CUDA "Build the CUDA back end, which needs clang but no toolkit" ON)
option(TERN_DECODERS "Build the decoder API, and the kernels for 4-bit weights" ON)
option(TERN_ONE_GPU "Embed only the CUDA kernels that the GPU of TERN_BOARD uses" OFF)
option(TERN_UNWIND_TABLES "Keep the tables by which a debugger walks through libtern.a" ON)
option(TERN_STATIC "Link the commands with no shared libraries, which leaves only the CPU back end" OFF)
option(TERN_GSTREAMER "Build the GStreamer element, which needs GStreamer's development files" OFF)
option(TERN_BUILD_TESTS "Build the test suites, which need Criterion" OFF)
option(TERN_WARNINGS_AS_ERRORS "Treat warnings in tern's own code as errors" OFF)
set(TERN_BOARD "" CACHE STRING "A profile in boards/, or a path to one. It is built in, and names the GPU for cubins")
set(TERN_CUDA_ARCHITECTURES "53;62;72;87" CACHE STRING "Without a board, the GPUs to add cubins for")
# A source release has its GPU kernels already compiled, and the archives of its dependencies.
set(TERN_PREBUILT ${PROJECT_SOURCE_DIR}/prebuilt)
if(TERN_STATIC)
  set(TERN_CUDA OFF)
  set(TERN_VULKAN OFF)
endif()

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-ffunction-sections -fdata-sections $<$<CONFIG:>:-O2>)
include(CheckCCompilerFlag)
check_c_compiler_flag(-ffile-prefix-map=a=b TERN_HAS_PREFIX_MAP)
if(TERN_HAS_PREFIX_MAP AND CMAKE_CROSSCOMPILING) # So that the folder of the checkout leaves no trace.
  add_compile_options("-ffile-prefix-map=${PROJECT_SOURCE_DIR}=.")
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  check_c_compiler_flag(-mno-outline-atomics TERN_HAS_OUTLINE_ATOMICS)
  add_compile_options($<$<BOOL:${TERN_HAS_OUTLINE_ATOMICS}>:-mno-outline-atomics>) # gcc 7 has no helpers for them.
endif()
if(SKBUILD) # pip builds in a fresh copy, which has not been through `make`. These only download, into .deps.
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/tools/setup/sources)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/tools/setup/conda glslang glslang)
  include(.deps/sources.cmake OPTIONAL)
endif()
include(cmake/dependencies.cmake)
include(cmake/xnnpack.cmake)
include(cmake/package/embed_model.cmake)

# For all of tern's own code.
add_library(tern_flags INTERFACE)
target_compile_features(tern_flags INTERFACE c_std_11)
target_compile_definitions(tern_flags INTERFACE _GNU_SOURCE TERN_VERSION="${PROJECT_VERSION}"
  $<$<NOT:$<BOOL:${TERN_DECODERS}>>:TERN_WITHOUT_DECODERS>)
target_include_directories(tern_flags INTERFACE runtime/include shaders)
target_include_directories(tern_flags SYSTEM INTERFACE ${TERN_VULKAN_INCLUDE})
target_compile_options(tern_flags INTERFACE
  -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla $<$<C_COMPILER_ID:Clang>:-Wcomma>
  $<$<BOOL:${TERN_WARNINGS_AS_ERRORS}>:-Werror>
  "$<$<C_COMPILER_ID:GNU>:-ftree-vectorize;-fvect-cost-model=dynamic>" # At -O2, gcc would leave most loops scalar.
  -ffp-contract=off     # Coordinates must round alike on every processor; kernels fuse explicitly.
  -fno-strict-aliasing) # Kernels move integers and reals with the same code.
if(CMAKE_SYSROOT MATCHES "conda")
  target_compile_options(tern_flags INTERFACE -include${PROJECT_SOURCE_DIR}/cmake/toolchains/portable_math.h)
endif()

include(cmake/library.cmake)
if(TERN_VULKAN)
  list(APPEND TERN_BACKEND_DEFINITIONS TERN_VULKAN)
  include(cmake/shaders.cmake)
endif()
if(TERN_CUDA)
  list(APPEND TERN_BACKEND_DEFINITIONS TERN_CUDA)
  include(cmake/cuda.cmake)
endif()
tern_add_library(tern_internal)
tern_add_public_library()

if(TERN_BUILD_TOOLS OR TERN_BUILD_TESTS)
  include(cmake/pictures.cmake)
  add_subdirectory(tools)
endif()
if(top_level)
  include(cmake/package/install.cmake)
  add_subdirectory(integrations)
  include(CPack)
endif()
if(TERN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
endif()
if(top_level AND CMAKE_CROSSCOMPILING AND TERN_VULKAN AND TERN_CUDA)
  add_subdirectory(tests/emulated EXCLUDE_FROM_ALL)
endif()
