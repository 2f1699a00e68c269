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

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(tern_command ${sources})
target_include_directories(tern_command PRIVATE ${PROJECT_SOURCE_DIR}/runtime) # For the helpers in base/.
target_link_libraries(tern_command PRIVATE tern tern_flags tern_stb)
target_link_options(tern_command PRIVATE LINKER:--as-needed)
set_target_properties(tern_command PROPERTIES OUTPUT_NAME tern RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
