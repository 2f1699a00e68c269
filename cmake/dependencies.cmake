# Source dependencies, each pinned by its hash in sources.txt. FETCHCONTENT_SOURCE_DIR_<NAME> supplies a local copy.
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()

# For a source release's own archives. Yocto forbids FetchContent even those.
function(tern_unpack name archive result)
  set(folder ${PROJECT_BINARY_DIR}/sources/${name})
  if(NOT EXISTS ${folder})
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder}.partial)
    file(GLOB entries ${folder}.partial/*)
    list(LENGTH entries count)
    if(NOT count EQUAL 1)
      set(entries ${folder}.partial)
    endif()
    file(RENAME ${entries} ${folder})
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

function(tern_fetch name)
  file(STRINGS ${PROJECT_SOURCE_DIR}/cmake/sources.txt row REGEX "^${name} ")
  separate_arguments(row)
  list(POP_FRONT row name path sha1 sha256)
  get_filename_component(archive ${path} NAME)
  string(TOUPPER ${name} upper)
  if(EXISTS ${TERN_PREBUILT} AND NOT FETCHCONTENT_SOURCE_DIR_${upper})
    tern_unpack(${name} ${TERN_PREBUILT}/archives/${archive} folder)
    set(${upper}_SOURCE_DIR ${folder} PARENT_SCOPE)
    return()
  endif()
  # A SOURCE_SUBDIR that does not exist unpacks the source without adding its targets.
  FetchContent_Declare(${name} URL https://snapshot.debian.org/file/${sha1} URL_HASH SHA256=${sha256}
    DOWNLOAD_NAME ${archive} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  set(${upper}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

foreach(name xnnpack pthreadpool fxdiv cpuinfo nanopb inih lzma xxhash)
  tern_fetch(${name})
endforeach()
if(TERN_VULKAN OR FETCHCONTENT_SOURCE_DIR_VULKAN_HEADERS) # The same flags with and without it save compiling again.
  tern_fetch(vulkan_headers)
  if(EXISTS ${VULKAN_HEADERS_SOURCE_DIR}/vulkan-headers) # Debian keeps them in the loader's archive.
    string(APPEND VULKAN_HEADERS_SOURCE_DIR /vulkan-headers)
  endif()
  set(TERN_VULKAN_INCLUDE ${VULKAN_HEADERS_SOURCE_DIR}/include)
endif()

add_library(tern_parsers OBJECT ${LZMA_SOURCE_DIR}/C/LzmaDec.c
  ${NANOPB_SOURCE_DIR}/pb_common.c ${NANOPB_SOURCE_DIR}/pb_decode.c ${INIH_SOURCE_DIR}/ini.c)
target_include_directories(tern_parsers SYSTEM PUBLIC ${NANOPB_SOURCE_DIR} ${INIH_SOURCE_DIR} ${LZMA_SOURCE_DIR}/C
  ${XXHASH_SOURCE_DIR})
target_compile_definitions(tern_parsers PUBLIC
  PB_BUFFER_ONLY INI_ALLOW_MULTILINE=0 INI_STOP_ON_FIRST_ERROR=1 INI_MAX_LINE=1024)
set_source_files_properties(${INIH_SOURCE_DIR}/ini.c PROPERTIES COMPILE_OPTIONS [[-DINI_INLINE_COMMENT_PREFIXES="\073\043"]]) # ; and #
