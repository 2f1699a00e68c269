# Compiles each kernel for Vulkan with and without FP16 buffers, and some with 8-bit ones too, and embeds the SPIR-V in the library tern_shaders.
if(NOT EXISTS ${TERN_PREBUILT})
  find_program(TERN_GLSLANG NAMES glslang glslangValidator HINTS ${PROJECT_SOURCE_DIR}/.deps/conda/glslang/bin
    NO_CMAKE_FIND_ROOT_PATH REQUIRED)
endif()
set(shaders ${PROJECT_SOURCE_DIR}/shaders)
set(built ${PROJECT_BINARY_DIR}/shaders)
set(compile ${TERN_GLSLANG} --quiet --target-env vulkan1.1 -g0)
file(MAKE_DIRECTORY ${built})
file(GLOB kernels CONFIGURE_DEPENDS ${shaders}/*.comp ${shaders}/vulkan/*.comp)
list(REMOVE_ITEM kernels ${shaders}/vulkan/main.comp)
file(GLOB includes CONFIGURE_DEPENDS ${shaders}/*.glsl ${shaders}/vulkan/*.glsl ${shaders}/vulkan/main.comp
  ${shaders}/normalize.comp ${shaders}/reduce.comp)

set(too_old FALSE)
if(NOT EXISTS ${TERN_PREBUILT})
  file(WRITE ${built}/probe.comp "#version 450\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n")
  execute_process(COMMAND ${compile} ${built}/probe.comp -o ${built}/probe.spv RESULT_VARIABLE too_old OUTPUT_QUIET)
endif()
if(too_old)
  message(NOTICE "This glslang predates cooperative matrices, so FP16 on Vulkan will not use a GPU's matrix units.")
  list(REMOVE_ITEM kernels ${shaders}/vulkan/gemm_matrix.comp)
endif()

add_custom_command(OUTPUT ${built}/parameters.i
  DEPENDS ${shaders}/parameters.h ${PROJECT_SOURCE_DIR}/runtime/graph/kinds.h
  COMMAND ${CMAKE_C_COMPILER} -E -P -I${PROJECT_SOURCE_DIR}/runtime ${shaders}/parameters.h -o ${built}/parameters.i)

set(storage_flags_1 -DHALF_STORAGE)
set(storage_flags_2 -DHALF_STORAGE -DINT8_STORAGE)
set(modules "")
set(rows "")
foreach(kernel ${kernels})
  get_filename_component(name ${kernel} NAME_WE)
  string(REGEX REPLACE "_(dot4|direct|halves|matrix|pair|separable|strips|subgroups)$" "" family ${name})
  set(struct tern_${family}_parameters)
  set(flags -I${built}/${name} -I${shaders})
  set(storages 0 1)
  if(name STREQUAL gemm_matrix)
    list(APPEND flags -DMATRIX_UNITS -DHALF_ARITHMETIC)
    set(storages 1)
  elseif(name MATCHES "^(gemm_halves|winograd_.*)$")
    list(APPEND flags -DHALF_ARITHMETIC)
    set(storages 1)
  elseif(name MATCHES "_subgroups$")
    list(APPEND flags -DSUBGROUP_SHUFFLES)
  elseif(name STREQUAL gemm_dot4)
    set(storages 2)
  elseif(name MATCHES "^(copy|depthwise|depthwise_strips|gemm|gemm_direct|gemm_finish|map|pool|pool_chain|resize)$")
    set(storages 0 1 2)
  endif()
  file(RELATIVE_PATH source ${shaders} ${kernel})
  file(CONFIGURE OUTPUT ${built}/${name}/kernel.glsl CONTENT "#include \"${source}\"\n")
  set(parameters ${built}/${name}/parameters.glsl)
  set(translator ${CMAKE_CURRENT_LIST_DIR}/glsl_parameters.cmake)
  add_custom_command(OUTPUT ${parameters} DEPENDS ${built}/parameters.i ${translator}
    COMMAND ${CMAKE_COMMAND} -DHEADER=${built}/parameters.i -DSTRUCT=${struct} -DOUTPUT=${parameters} -P ${translator})
  foreach(storage ${storages})
    set(spirv ${built}/${name}_${storage}.spv)
    if(EXISTS ${TERN_PREBUILT})
      set(spirv ${TERN_PREBUILT}/shaders/${name}_${storage}.spv)
    else()
      add_custom_command(OUTPUT ${spirv} DEPENDS ${kernel} ${parameters} ${includes} COMMAND_EXPAND_LISTS
        COMMAND ${compile} ${flags} ${storage_flags_${storage}} ${shaders}/vulkan/main.comp -o ${spirv})
    endif()
    list(APPEND modules ${spirv})
    list(LENGTH modules number)
    string(APPEND rows "[TERN_KERNEL_${name}][${storage}] = ${number},\n")
  endforeach()
endforeach()

# They have much in common, so they are compressed together.
set(packed ${built}/modules.lzma)
add_custom_command(OUTPUT ${packed} DEPENDS ${modules} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${packed} "-DFILES=${modules}" -P ${CMAKE_CURRENT_LIST_DIR}/pack.cmake)
file(CONFIGURE OUTPUT ${built}/shaders.c @ONLY CONTENT [[
#include "gpu/vulkan/shaders.h"
TERN_EMBED(modules, "@packed@");
const tern_packed tern_vulkan_modules = TERN_PACKED(modules);
const uint8_t tern_vulkan_module_numbers[TERN_GPU_KERNEL_COUNT][TERN_STORAGE_COUNT] = {
@rows@};
]])
tern_add_embedding(tern_shaders ${built}/shaders.c ${packed})
