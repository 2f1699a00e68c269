# Compiles the CUDA kernels to portable PTX with clang, and that to cubins if there is a CUDA Toolkit. The library
# tern_cuda_images embeds them.
if(CMAKE_C_COMPILER_ID STREQUAL Clang AND NOT ANDROID)
  set(TERN_CLANG ${CMAKE_C_COMPILER} CACHE FILEPATH "The clang that compiles the CUDA kernels")
endif()
find_program(TERN_CLANG clang NO_CMAKE_FIND_ROOT_PATH REQUIRED)
find_program(TERN_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin
  NO_CMAKE_FIND_ROOT_PATH)

set(kernels ${PROJECT_SOURCE_DIR}/runtime/gpu/cuda/kernels)
set(built ${PROJECT_BINARY_DIR}/cuda)
file(MAKE_DIRECTORY ${built})
file(GLOB sources CONFIGURE_DEPENDS ${kernels}/*)
# Without the path that does not exist, clang raises the PTX version to that of any toolkit that it finds.
set(TERN_PTX_FLAGS -x cuda --cuda-device-only -nocudainc -nocudalib --cuda-path=/nonexistent --cuda-gpu-arch=sm_53
  -Xclang -target-feature -Xclang +ptx63 -std=c++17 -O3 -fno-unroll-loops -ffp-contract=off -fno-strict-aliasing
  -Wall -Wextra $<$<BOOL:${TERN_WARNINGS_AS_ERRORS}>:-Werror>
  -I${kernels} -I${PROJECT_SOURCE_DIR}/runtime -I${PROJECT_SOURCE_DIR}/shaders)
add_custom_command(OUTPUT ${built}/kernels.ptx ${built}/kernels.ptx.gz COMMAND_EXPAND_LISTS VERBATIM
  DEPENDS ${sources} ${PROJECT_SOURCE_DIR}/shaders/parameters.inc ${PROJECT_SOURCE_DIR}/runtime/graph/kinds.h
  COMMAND ${TERN_CLANG} ${TERN_PTX_FLAGS} -S ${kernels}/kernels.cu -o ${built}/kernels.ptx
  COMMAND grep -qx "\\.version 6\\.3" ${built}/kernels.ptx
  COMMAND ${CMAKE_COMMAND} -DFILE=${built}/kernels.ptx -P ${CMAKE_CURRENT_LIST_DIR}/pack.cmake)

set(packed ${built}/kernels.ptx.gz)
set(embeds "")
set(rows "")
if(TERN_NVCC)
  execute_process(COMMAND ${TERN_NVCC} --version OUTPUT_VARIABLE about)
  string(REGEX MATCH "release ([0-9]+)\\.([0-9]+)" about "${about}")
  math(EXPR version "${CMAKE_MATCH_1} * 1000 + ${CMAKE_MATCH_2} * 10")
  foreach(sm ${TERN_CUDA_ARCHITECTURES})
    set(compile ${TERN_NVCC} -cubin -arch=sm_${sm} ${built}/kernels.ptx -o ${built}/sm_${sm}.cubin)
    execute_process(COMMAND ${compile} --dryrun RESULT_VARIABLE unknown OUTPUT_QUIET ERROR_QUIET)
    if(unknown)
      message(STATUS "${TERN_NVCC} does not know sm_${sm}, so that GPU's driver will compile the PTX")
      continue()
    endif()
    add_custom_command(OUTPUT ${built}/sm_${sm}.cubin.gz DEPENDS ${built}/kernels.ptx COMMAND ${compile}
      COMMAND ${CMAKE_COMMAND} -DFILE=${built}/sm_${sm}.cubin -P ${CMAKE_CURRENT_LIST_DIR}/pack.cmake)
    list(APPEND packed ${built}/sm_${sm}.cubin.gz)
    string(APPEND embeds "TERN_EMBED(sm_${sm}, \"${built}/sm_${sm}.cubin.gz\");\n")
    string(APPEND rows "{${sm}, ${version}, false, TERN_PACKED(sm_${sm})}, ")
  endforeach()
endif()
file(CONFIGURE OUTPUT ${built}/images.c @ONLY CONTENT [[
#include "gpu/cuda/images.h"
@embeds@TERN_EMBED(ptx, "@built@/kernels.ptx.gz");
static const tern_cuda_image images[] = {@rows@{53, 63, true, TERN_PACKED(ptx)}};
const tern_cuda_image *tern_cuda_images(void) { return images; }
]])
tern_add_embedding(tern_cuda_images ${built}/images.c ${packed})
