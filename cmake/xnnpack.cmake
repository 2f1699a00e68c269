# XNNPACK and cpuinfo as one object file, TERN_XNNPACK_OBJECT, cut down to what tern calls. Setting that
# to the file of another build for the same target saves building it again.

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/nothing.c CONTENT "typedef int nothing;\n")
add_library(tern_nothing OBJECT ${PROJECT_BINARY_DIR}/nothing.c) # lld needs an object to tell the target from.

# tern_merge(OUTPUT ROOTS INPUT...) links inputs into one object with only what the root symbols need.
function(tern_merge output roots)
  list(TRANSFORM roots PREPEND --undefined= OUTPUT_VARIABLE wanted)
  list(TRANSFORM roots PREPEND --keep-global-symbol= OUTPUT_VARIABLE kept)
  add_custom_command(OUTPUT ${output} DEPENDS tern_nothing ${ARGN} VERBATIM COMMAND_EXPAND_LISTS
    COMMAND ${CMAKE_LINKER} -r --gc-sections ${wanted} $<TARGET_OBJECTS:tern_nothing>
      --start-group ${ARGN} --end-group -o ${output}.whole
    # Without its groups, no inline function of ours can be swapped for the firmware's.
    COMMAND ${CMAKE_OBJCOPY} --remove-section=.group --remove-section=.llvm_addrsig --strip-unneeded ${kept}
      ${output}.whole ${output})
endfunction()

if(TERN_XNNPACK_OBJECT)
  add_custom_target(tern_xnnpack)
  return()
endif()

foreach(library XNNPACK CPUINFO)
  set(${library}_LIBRARY_TYPE static CACHE STRING "")
endforeach()
set(CPUINFO_LOG_LEVEL none CACHE STRING "")
foreach(option BUILD_TESTS BUILD_BENCHMARKS BUILD_ALL_MICROKERNELS ENABLE_KLEIDIAI ENABLE_ARM_SME ENABLE_ARM_SME2
    # tern computes in FP32, so the integer and half-precision kernels would only lengthen the build.
    ENABLE_AVXVNNI ENABLE_AVXVNNIINT8 ENABLE_AVX256VNNI ENABLE_AVX256VNNIGFNI ENABLE_AVX512VNNI ENABLE_AVX512VNNIGFNI
    ENABLE_AVX512AMX ENABLE_AVX512FP16 ENABLE_AVX512VBMI ENABLE_ARM_I8MM ENABLE_ARM_BF16)
  set(XNNPACK_${option} OFF CACHE BOOL "")
endforeach()
set(CMAKE_POLICY_VERSION_MINIMUM 3.5) # CMake 4 refuses FXdiv's older minimum.
# tern implements pthreadpool's header itself, in runtime/cpu/threads/xnnpack_threads.c, with one kernel for every kind of core.
add_library(pthreadpool INTERFACE IMPORTED)
target_include_directories(pthreadpool INTERFACE ${PTHREADPOOL_SOURCE_DIR}/include)
target_compile_definitions(pthreadpool INTERFACE XNN_MAX_UARCH_TYPES=1 PTHREADPOOL_NO_DEPRECATED_API)
add_subdirectory(${XNNPACK_SOURCE_DIR} ${PROJECT_BINARY_DIR}/xnnpack EXCLUDE_FROM_ALL)

# Compiling only these takes a fifth of the time. Anything else that tern came to need would fail to link.
foreach(part IN ITEMS "microkernels-prod;/(f32-(i?gemm|dwconv|vmulcaddc)|x32-packw)/"
    "operators;/(convolution-nhwc|deconvolution-nhwc|operator-delete)\\." "subgraph;^$" "reference-ukernels;^$")
  list(POP_FRONT part target pattern)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "${pattern}")
  set_property(TARGET ${target} PROPERTY SOURCES ${sources} ${PROJECT_BINARY_DIR}/nothing.c)
endforeach()

if(CMAKE_SYSROOT MATCHES "conda")
  target_compile_options(operators PRIVATE -include${PROJECT_SOURCE_DIR}/cmake/toolchains/portable_math.h)
endif()

set(roots xnn_initialize xnn_run_operator xnn_delete_operator)
foreach(operator convolution2d_nhwc deconvolution2d_nhwc)
  list(APPEND roots xnn_create_${operator}_f32 xnn_reshape_${operator}_f32 xnn_setup_${operator}_f32)
endforeach()
set(TERN_XNNPACK_OBJECT ${PROJECT_BINARY_DIR}/xnnpack.o)
tern_merge(${TERN_XNNPACK_OBJECT} "${roots}" $<TARGET_FILE:XNNPACK> $<TARGET_FILE:microkernels-prod>
  $<TARGET_FILE:cpuinfo>)
add_custom_target(tern_xnnpack DEPENDS ${TERN_XNNPACK_OBJECT})
