# Compiles each kernel for Vulkan with and without FP16 buffers, and embeds the SPIR-V in the library tern_shaders.
find_program(TERN_GLSLANG NAMES glslang glslangValidator HINTS ${PROJECT_SOURCE_DIR}/.deps/conda/glslang/bin
  NO_CMAKE_FIND_ROOT_PATH REQUIRED)
set(shaders ${PROJECT_SOURCE_DIR}/shaders)
set(built ${PROJECT_BINARY_DIR}/shaders)
set(compile ${TERN_GLSLANG} --quiet --target-env vulkan1.1 -g0)
file(MAKE_DIRECTORY ${built})
file(GLOB kernels CONFIGURE_DEPENDS ${shaders}/*.comp)
file(GLOB includes CONFIGURE_DEPENDS ${shaders}/*.glsl ${shaders}/vulkan/*.glsl ${shaders}/vulkan/main.comp)

file(WRITE ${built}/probe.comp "#version 450\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n")
execute_process(COMMAND ${compile} ${built}/probe.comp -o ${built}/probe.spv RESULT_VARIABLE too_old OUTPUT_QUIET)
if(too_old)
  message(NOTICE "This glslang predates cooperative matrices, so FP16 on Vulkan will not use a GPU's matrix units.")
else()
  list(APPEND kernels ${shaders}/vulkan/gemm_matrix.comp)
endif()

add_custom_command(OUTPUT ${built}/parameters.i
  DEPENDS ${shaders}/parameters.h ${PROJECT_SOURCE_DIR}/runtime/graph/kinds.h
  COMMAND ${CMAKE_C_COMPILER} -E -P -I${PROJECT_SOURCE_DIR}/runtime ${shaders}/parameters.h -o ${built}/parameters.i)

set(packed "")
set(embeds "")
set(rows "")
foreach(kernel ${kernels})
  get_filename_component(name ${kernel} NAME_WE)
  set(struct tern_${name}_parameters)
  set(flags -I${built}/${name} -I${shaders})
  set(storages 0 1)
  if(name STREQUAL gemm_matrix)
    set(struct tern_gemm_parameters)
    list(APPEND flags -DMATRIX_UNITS)
    set(storages 1)
  endif()
  file(RELATIVE_PATH source ${shaders} ${kernel})
  file(CONFIGURE OUTPUT ${built}/${name}/kernel.glsl CONTENT "#include \"${source}\"\n")
  set(parameters ${built}/${name}/parameters.glsl)
  set(translator ${CMAKE_CURRENT_LIST_DIR}/glsl_parameters.cmake)
  add_custom_command(OUTPUT ${parameters} DEPENDS ${built}/parameters.i ${translator}
    COMMAND ${CMAKE_COMMAND} -DHEADER=${built}/parameters.i -DSTRUCT=${struct} -DOUTPUT=${parameters} -P ${translator})
  foreach(half ${storages})
    set(symbol ${name}_${half})
    set(spirv ${built}/${symbol}.spv)
    add_custom_command(OUTPUT ${spirv}.gz DEPENDS ${kernel} ${parameters} ${includes} COMMAND_EXPAND_LISTS
      COMMAND ${compile} ${flags} $<${half}:-DHALF_STORAGE> ${shaders}/vulkan/main.comp -o ${spirv}
      COMMAND ${CMAKE_COMMAND} -DFILE=${spirv} -P ${CMAKE_CURRENT_LIST_DIR}/pack.cmake)
    list(APPEND packed ${spirv}.gz)
    string(APPEND embeds "TERN_EMBED(${symbol}, \"${spirv}.gz\");\n")
    string(APPEND rows "[TERN_KERNEL_${name}][${half}] = TERN_PACKED(${symbol}),\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT ${built}/shaders.c @ONLY CONTENT
  "#include \"gpu/vulkan/shaders.h\"\n@embeds@const tern_packed tern_vulkan_shaders[TERN_GPU_KERNEL_COUNT][2] = {\n@rows@};\n")
tern_add_embedding(tern_shaders ${built}/shaders.c ${packed})
