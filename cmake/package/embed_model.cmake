# tern_embed_model(TARGET NAME FILE) links an ONNX file into a target's read-only data. Include "NAME.h", and call
# tern_model_load_memory(NAME, NAME_size, ...). This file is installed, and must work with CMake 3.10.
function(tern_embed_model target name file)
  get_filename_component(file "${file}" ABSOLUTE)
  if(NOT name MATCHES "^[A-Za-z_][A-Za-z0-9_]*$")
    message(FATAL_ERROR "tern_embed_model: '${name}' is not a C identifier")
  elseif(NOT EXISTS "${file}" OR IS_DIRECTORY "${file}")
    message(FATAL_ERROR "tern_embed_model: there is no file '${file}'")
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/tern_models/${target}")
  set(source "${folder}/${name}.cpp")
  if(CMAKE_C_COMPILER_LOADED)
    set(source "${folder}/${name}.c")
  endif()
  set(quoted "${file}")
  foreach(reader assembler compiler)
    string(REGEX REPLACE "[\"\\]" "\\\\\\0" quoted "${quoted}")
  endforeach()

  file(GENERATE OUTPUT "${folder}/${name}.h" CONTENT "#pragma once
#include <stddef.h>
#ifdef __cplusplus
extern \"C\" {
#endif
extern const unsigned char ${name}[];
extern const size_t ${name}_size;
#ifdef __cplusplus
}
#endif
")
  file(GENERATE OUTPUT "${source}" CONTENT "#include \"${name}.h\"
__asm__(\".pushsection .rodata\\n.globl ${name}, ${name}_size\\n.hidden ${name}, ${name}_size\\n.balign 64\\n\"
        \"${name}: .incbin \\\"${quoted}\\\"\\n1: .balign 8\\n${name}_size: .quad 1b - ${name}\\n.popsection\");
")
  set_source_files_properties("${source}" PROPERTIES OBJECT_DEPENDS "${file}")
  target_sources(${target} PRIVATE "${source}")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
