# Source dependencies, each pinned to an upstream commit. FETCHCONTENT_SOURCE_DIR_<NAME> supplies a local copy.
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()

function(tern_fetch name repository commit)
  # A SOURCE_SUBDIR that does not exist unpacks the source without adding its targets.
  FetchContent_Declare(${name} URL https://github.com/${repository}/archive/${commit}.tar.gz SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  string(TOUPPER ${name} upper)
  set(${upper}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

tern_fetch(xnnpack google/XNNPACK 4ea82e595b36106653175dcb04b2aa532660d0d8)
tern_fetch(pthreadpool Maratyszcza/pthreadpool 560c60d342a76076f0557a3946924c6478470044)
tern_fetch(fxdiv Maratyszcza/FXdiv b408327ac2a15ec3e43352421954f5b1967701d1)
tern_fetch(cpuinfo pytorch/cpuinfo 877328f188a3c7d1fa855871a278eb48d530c4c0)
tern_fetch(nanopb nanopb/nanopb cad3c18ef15a663e30e3e43e3a752b66378adec1)
tern_fetch(inih benhoyt/inih 23acf2dd5af5287b0f170908c607560ab3995dae)
tern_fetch(stb nothings/stb 5c205738c191bcb0abc65c4febfa9bd25ff35234)
if(TERN_VULKAN)
  tern_fetch(vulkan_headers KhronosGroup/Vulkan-Headers 952f776f6573aafbb62ea717d871cd1d6816c387)
endif()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/inflate.c CONTENT [[
#define STBI_ONLY_ZLIB
#define STBI_SUPPORT_ZLIB
#define STBI_NO_FAILURE_STRINGS
#define STBI_NO_THREAD_LOCALS
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>
int tern_inflate(char *to, int room, const char *from, int size) {
    return stbi_zlib_decode_noheader_buffer(to, room, from, size);
}
]])
add_library(tern_parsers OBJECT ${PROJECT_BINARY_DIR}/inflate.c
  ${NANOPB_SOURCE_DIR}/pb_common.c ${NANOPB_SOURCE_DIR}/pb_decode.c ${INIH_SOURCE_DIR}/ini.c)
target_include_directories(tern_parsers SYSTEM PUBLIC ${NANOPB_SOURCE_DIR} ${INIH_SOURCE_DIR} PRIVATE ${STB_SOURCE_DIR})
target_compile_definitions(tern_parsers PUBLIC
  PB_BUFFER_ONLY INI_ALLOW_MULTILINE=0 INI_STOP_ON_FIRST_ERROR=1 INI_MAX_LINE=1024)
set_source_files_properties(${INIH_SOURCE_DIR}/ini.c PROPERTIES COMPILE_OPTIONS [[-DINI_INLINE_COMMENT_PREFIXES="\073\043"]]) # ; and #
