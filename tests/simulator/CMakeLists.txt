# For each board, a folder with libcuda.so.1, and within it a folder with cuDNN. They are built twice: fast/ for whole
# networks, and sanitized/ for the Criterion suites.
set(cudnn_8 cudnn_ops_infer.so.8 cudnn_cnn_infer.so.8)
set(cudnn_9 cudnn_graph.so.9 cudnn_ops.so.9 cudnn_cnn.so.9 cudnn_heuristic.so.9 cudnn_engines_precompiled.so.9
  cudnn_engines_runtime_compiled.so.9 cublasLt.so.12)

function(simulator_library target folder soname)
  add_library(${target} SHARED ${ARGN})
  target_link_libraries(${target} PRIVATE simulator_${flavour} m)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${soname} SUFFIX "" SKIP_BUILD_RPATH ON
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
endfunction()

# The interpreter checks every access itself, so one build without sanitizers serves both.
file(GLOB sources CONFIGURE_DEPENDS ptx/*.c)
add_library(ptx_interpreter OBJECT ${sources})
target_link_libraries(ptx_interpreter PRIVATE tern_flags)
target_include_directories(ptx_interpreter PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_compile_options(ptx_interpreter PRIVATE -O3 -fwrapv -fno-math-errno -fvisibility=hidden
  -Wno-pass-failed)
if(TERN_ARCH STREQUAL x86_64)
  target_compile_options(ptx_interpreter PRIVATE -mavx2 -mfma -mf16c -mbmi)
endif()

foreach(flavour fast sanitized)
  add_library(simulator_${flavour} INTERFACE)
  target_link_libraries(simulator_${flavour} INTERFACE tern_flags)
  target_include_directories(simulator_${flavour} INTERFACE . ${PROJECT_SOURCE_DIR}/runtime)
  target_link_options(simulator_${flavour} INTERFACE LINKER:-Bsymbolic)
  target_compile_options(simulator_${flavour} INTERFACE -O2)
  if(TERN_ARCH STREQUAL x86_64)
    target_compile_options(simulator_${flavour} INTERFACE -mavx2 -mfma -mf16c)
  endif()
  if(flavour STREQUAL sanitized)
    target_compile_options(simulator_${flavour} INTERFACE ${sanitize} -O1 -gline-tables-only -DTERN_SANITIZED)
  endif()
  add_library(driver_${flavour} OBJECT calls.c launches.c memory.c modules.c streams.c)
  target_link_libraries(driver_${flavour} PRIVATE simulator_${flavour})

  foreach(board IN ITEMS "tx2;62;8" "xavier;72;8" "orin;87;9")
    list(POP_FRONT board name sm major)
    set(id ${flavour}_${name})
    set(folder ${flavour}/${name})
    simulator_library(cuda_${id} ${folder} cuda.so.1 personality.c $<TARGET_OBJECTS:driver_${flavour}>
      $<TARGET_OBJECTS:ptx_interpreter>)
    simulator_library(cudnn_${id} ${folder}/cudnn cudnn.so.${major} cudnn.c ${PROJECT_SOURCE_DIR}/runtime/base/type.c)
    target_link_libraries(cudnn_${id} PRIVATE cuda_${id})
    target_compile_definitions(cuda_${id} PRIVATE BOARD_SM=${sm})
    target_compile_definitions(cudnn_${id} PRIVATE BOARD_SM=${sm})
    foreach(part ${cudnn_${major}})
      simulator_library(${id}_${part} ${folder}/cudnn ${part} $<TARGET_OBJECTS:tern_nothing>)
    endforeach()
    # Empty files end the loader's search, which hides any real cuDNN.
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
    file(TOUCH ${CMAKE_CURRENT_BINARY_DIR}/${folder}/libcudnn.so.8 ${CMAKE_CURRENT_BINARY_DIR}/${folder}/libcudnn.so.9)
  endforeach()
endforeach()
