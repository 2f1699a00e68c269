cmake_minimum_required(VERSION 3.18)
project(tern VERSION 0.1.0 LANGUAGES C CXX ASM)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(TERN_BUILD_TOOLS "Build the tern command" ${top_level})
option(TERN_VULKAN "Build the Vulkan back end, which needs glslang" ON)
option(TERN_CUDA "Build the CUDA back end, which needs clang but no toolkit" ON)
option(TERN_BUILD_TESTS "Build the test suites, which need Criterion" OFF)
option(TERN_WARNINGS_AS_ERRORS "Treat warnings in tern's own code as errors" OFF)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-ffunction-sections -fdata-sections)
find_package(Threads REQUIRED)
include(cmake/dependencies.cmake)

# For all of tern's own code.
add_library(tern_flags INTERFACE)
target_compile_features(tern_flags INTERFACE c_std_11)
target_compile_definitions(tern_flags INTERFACE _GNU_SOURCE TERN_VERSION="${PROJECT_VERSION}")
target_include_directories(tern_flags INTERFACE runtime/include shaders)
target_compile_options(tern_flags INTERFACE
  -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla $<$<BOOL:${TERN_WARNINGS_AS_ERRORS}>:-Werror>
  -ffp-contract=off     # Coordinates must round alike on every processor; kernels fuse explicitly.
  -fno-strict-aliasing) # Kernels move integers and reals with the same code.

include(cmake/library.cmake)
if(TERN_VULKAN)
  target_compile_definitions(tern_flags INTERFACE TERN_VULKAN)
  target_include_directories(tern_flags SYSTEM INTERFACE ${VULKAN_HEADERS_SOURCE_DIR}/include)
  include(cmake/shaders.cmake)
endif()
if(TERN_CUDA)
  target_compile_definitions(tern_flags INTERFACE TERN_CUDA)
  include(cmake/cuda.cmake)
endif()
tern_add_library(tern)
add_library(tern::tern ALIAS tern)

if(TERN_BUILD_TOOLS OR TERN_BUILD_TESTS)
  add_subdirectory(tools/cli)
endif()
if(TERN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
