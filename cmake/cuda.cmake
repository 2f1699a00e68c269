# Compiles the CUDA kernels to PTX with clang, and that to cubins if there is a CUDA Toolkit. The library
# tern_cuda_images embeds them.
if(CMAKE_C_COMPILER_ID STREQUAL Clang AND NOT ANDROID)
  set(TERN_CLANG ${CMAKE_C_COMPILER} CACHE FILEPATH "The clang that compiles the CUDA kernels")
endif()
if(NOT EXISTS ${TERN_PREBUILT})
  find_program(TERN_CLANG clang NO_CMAKE_FIND_ROOT_PATH REQUIRED)
endif()
find_program(TERN_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin
  NO_CMAKE_FIND_ROOT_PATH)

set(kernels ${PROJECT_SOURCE_DIR}/runtime/gpu/cuda/kernels)
set(built ${PROJECT_BINARY_DIR}/cuda)
file(MAKE_DIRECTORY ${built})
file(GLOB sources CONFIGURE_DEPENDS ${kernels}/* ${PROJECT_SOURCE_DIR}/shaders/*.*)
list(APPEND sources ${PROJECT_SOURCE_DIR}/runtime/gpu/kernels.h ${PROJECT_SOURCE_DIR}/runtime/graph/kinds.h)
# Without the path that does not exist, clang raises the PTX version to that of any toolkit that it finds.
set(flags -x cuda --cuda-device-only -nocudainc -nocudalib --cuda-path=/nonexistent -std=c++17 -O3 -fno-unroll-loops
  -fno-jump-tables -ffp-contract=off -fno-strict-aliasing -Wall -Wextra -Wno-unused-function
  -Wno-unneeded-internal-declaration $<$<BOOL:${TERN_WARNINGS_AS_ERRORS}>:-Werror>
  -I${kernels} -I${PROJECT_SOURCE_DIR}/runtime -I${PROJECT_SOURCE_DIR}/shaders)
set(pack ${CMAKE_CURRENT_LIST_DIR}/pack.cmake)
set(coder ${CMAKE_CURRENT_LIST_DIR}/relative_registers.py)
find_package(Python COMPONENTS Interpreter REQUIRED)

set(cubin_gpus "")
if(TERN_NVCC)
  execute_process(COMMAND ${TERN_NVCC} --version OUTPUT_VARIABLE about)
  string(REGEX MATCH "release ([0-9]+)\\.([0-9]+)" about "${about}")
  math(EXPR toolkit "${CMAKE_MATCH_1} * 1000 + ${CMAKE_MATCH_2} * 10")
  foreach(sm ${TERN_CUDA_ARCHITECTURES})
    execute_process(COMMAND ${TERN_NVCC} -cubin -arch=sm_${sm} --dryrun probe.ptx RESULT_VARIABLE unknown OUTPUT_QUIET
      ERROR_QUIET)
    if(unknown)
      message(STATUS "${TERN_NVCC} does not know sm_${sm}, so that GPU's driver will compile the PTX")
    else()
      list(APPEND cubin_gpus ${sm})
    endif()
  endforeach()
endif()

set(packed "")
set(embeds "")
set(lists "")

# Compresses the PTX of some images as one, with a zero after each.
execute_process(COMMAND head -c 1 /dev/zero OUTPUT_FILE ${built}/zero)
macro(pack_together name)
  set(texts "")
  set(files "")
  foreach(image ${ARGN})
    list(LENGTH texts place)
    set(${image}_place "TERN_PACKED(${name}_ptx), ${place}")
    add_custom_command(OUTPUT ${built}/${image}.coded DEPENDS ${built}/${image}.ptx ${coder} VERBATIM
      COMMAND Python::Interpreter ${coder} ${built}/${image}.ptx ${built}/${image}.coded)
    list(APPEND texts ${built}/${image}.coded)
    list(APPEND files ${built}/${image}.coded ${built}/zero)
  endforeach()
  add_custom_command(OUTPUT ${built}/${name}.lzma DEPENDS ${texts} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${built}/${name}.lzma "-DFILES=${files}" -P ${pack})
  list(APPEND packed ${built}/${name}.lzma)
  string(APPEND embeds "TERN_EMBED(${name}_ptx, \"${built}/${name}.lzma\");\n")
endmacro()

# Images that have much in common share a pack.
set(packs base half2 volta "ampere ampere_fp32" "volta_int8 ampere_int8")
if(TERN_ONE_GPU)
  if(NOT TERN_BOARD OR NOT TERN_CUDA_ARCHITECTURES)
    message(FATAL_ERROR "TERN_ONE_GPU needs a TERN_BOARD whose profile has [cuda] sm")
  elseif(TERN_CUDA_ARCHITECTURES LESS 72)
    set(packs base half2)
  elseif(TERN_CUDA_ARCHITECTURES LESS 80)
    set(packs base "volta volta_int8")
  else()
    set(packs base "ampere ampere_fp32 ampere_int8")
  endif()
  set(cubin_gpus "") # The cache keeps what the driver compiles.
endif()
foreach(images ${packs})
  separate_arguments(images)
  list(GET images 0 first)
  pack_together(${first} ${images})
endforeach()

# An image's PTX version is no newer than the oldest JetPack of its GPUs loads. It has cubins up to `newest_gpu`.
function(add_image name oldest_gpu newest_gpu major minor)
  if(NOT ${name}_place)
    return()
  endif()
  set(ptx ${built}/${name}.ptx)
  if(EXISTS ${TERN_PREBUILT})
    configure_file(${TERN_PREBUILT}/cuda/${name}.ptx ${ptx} COPYONLY)
  else()
    add_custom_command(OUTPUT ${ptx} DEPENDS ${sources} ${PROJECT_SOURCE_DIR}/cmake/tidy_ptx.sh COMMAND_EXPAND_LISTS VERBATIM
      COMMAND ${TERN_CLANG} ${flags} --cuda-gpu-arch=sm_${oldest_gpu} -Xclang -target-feature -Xclang +ptx${major}${minor}
        -S ${kernels}/${name}.cu -o ${ptx}.raw
      COMMAND sh ${PROJECT_SOURCE_DIR}/cmake/tidy_ptx.sh ${ptx}.raw ${ptx}
      COMMAND grep -qxF ".version ${major}.${minor}" ${ptx})
  endif()
  set(rows "")
  foreach(sm ${cubin_gpus})
    if(sm LESS ${oldest_gpu} OR sm GREATER ${newest_gpu})
      continue()
    endif()
    set(cubin ${built}/${name}_${sm}.cubin)
    add_custom_command(OUTPUT ${cubin}.lzma DEPENDS ${ptx} COMMAND ${TERN_NVCC} -cubin -arch=sm_${sm} ${ptx} -o ${cubin}
      COMMAND ${CMAKE_COMMAND} -DOUTPUT=${cubin}.lzma -DFILES=${cubin} -P ${pack})
    list(APPEND packed ${cubin}.lzma)
    string(APPEND embeds "TERN_EMBED(${name}_${sm}, \"${cubin}.lzma\");\n")
    string(APPEND rows "{${sm}, ${toolkit}, false, TERN_PACKED(${name}_${sm}), 0}, ")
  endforeach()
  string(TOUPPER ${name} kind)
  string(APPEND lists "[TERN_IMAGE_${kind}] = (const tern_cuda_image[]){"
    "${rows}{${oldest_gpu}, ${major}${minor}, true, ${${name}_place}}},\n")
  foreach(result packed embeds lists)
    set(${result} "${${result}}" PARENT_SCOPE)
  endforeach()
endfunction()

add_image(base 53 999 6 3)
add_image(half2 53 62 6 3)
add_image(volta 72 75 6 4)
add_image(ampere 80 999 7 0)
add_image(ampere_fp32 80 999 7 0)
add_image(volta_int8 72 75 6 3)
add_image(ampere_int8 80 999 7 0)

file(CONFIGURE OUTPUT ${built}/images.c @ONLY CONTENT [[
#include "gpu/cuda/images.h"
@embeds@static const tern_cuda_image *const images[TERN_IMAGE_KINDS] = {
@lists@};
const tern_cuda_image *tern_cuda_images(tern_cuda_image_kind kind) { return images[kind]; }
]])
tern_add_embedding(tern_cuda_images ${built}/images.c ${packed})
