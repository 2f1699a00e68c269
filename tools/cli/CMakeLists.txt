file(CONFIGURE OUTPUT stb.c CONTENT [[
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_FAILURE_USERMSG
#define STBI_MAX_DIMENSIONS 16384
#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb_image_resize2.h>
]])
add_library(tern_stb STATIC ${CMAKE_CURRENT_BINARY_DIR}/stb.c)
target_include_directories(tern_stb SYSTEM PUBLIC ${STB_SOURCE_DIR})

function(tern_add_command name library folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/cli/*.c)
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/runtime) # For the helpers in base/.
  target_link_libraries(${name} PRIVATE ${library} tern_flags tern_stb)
  target_link_options(${name} PRIVATE LINKER:--as-needed,--gc-sections)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME tern RUNTIME_OUTPUT_DIRECTORY ${folder})
endfunction()

tern_add_command(tern_command tern ${PROJECT_BINARY_DIR})
