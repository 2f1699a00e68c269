# Cross-compiles for baseline Armv8.0 Linux, with clang and lld.
#
# By default the C library is conda-forge's glibc 2.17, which `make cross` fetches; what links against that runs on every
# later one. TERN_TARGET_SYSROOT takes your own instead: a root file system that has libc's and g++'s development files.
# TERN_TARGET_GCC takes conda-forge's gcc, with its own C library, in place of clang.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TERN_TARGET_SYSROOT TERN_TARGET_GCC)

if(TERN_TARGET_SYSROOT)
  set(triple aarch64-linux-gnu)
  set(CMAKE_SYSROOT ${TERN_TARGET_SYSROOT})
else()
  get_filename_component(prefix ${CMAKE_CURRENT_LIST_DIR}/../../.deps/conda/aarch64 ABSOLUTE)
  set(triple aarch64-conda-linux-gnu)
  set(CMAKE_SYSROOT ${prefix}/${triple}/sysroot)
  file(GLOB headers ${prefix}/lib/gcc/${triple}/*/include/c++)
  if(NOT headers)
    message(FATAL_ERROR "There is no toolchain in ${prefix}; run 'make cross' once, or set TERN_TARGET_SYSROOT")
  endif()
  set(CMAKE_C_COMPILER_EXTERNAL_TOOLCHAIN ${prefix})
  set(CMAKE_CXX_COMPILER_EXTERNAL_TOOLCHAIN ${prefix})
  set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES ${headers} ${headers}/${triple}) # clang 14 does not look there.
endif()

if(TERN_TARGET_GCC AND TERN_TARGET_SYSROOT)
  message(FATAL_ERROR "For gcc with your own sysroot, use that system's own toolchain file")
elseif(TERN_TARGET_GCC)
  set(CMAKE_C_COMPILER ${prefix}/bin/${triple}-gcc)
  set(CMAKE_CXX_COMPILER ${prefix}/bin/${triple}-g++)
else()
  set(CMAKE_C_COMPILER clang)
  set(CMAKE_CXX_COMPILER clang++)
  set(linker -fuse-ld=lld)
  foreach(language C CXX ASM)
    set(CMAKE_${language}_COMPILER_TARGET ${triple})
  endforeach()
endif()
# Segments of 64 KiB load with any page size.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "${linker} -Wl,-z,max-page-size=65536")
endforeach()
foreach(tool IN ITEMS "LINKER;ld" "OBJCOPY;objcopy" "STRIP;strip" "AR;ar" "RANLIB;ranlib")
  list(GET tool 0 variable)
  list(GET tool 1 name)
  find_program(CMAKE_${variable} aarch64-linux-gnu-${name} NO_CMAKE_FIND_ROOT_PATH)
endforeach()

set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
