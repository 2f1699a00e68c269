# Usage: cmake -DOUTPUT=FILE -DFILES=FILE[;FILE]... -P pack.cmake
# Joins the files and compresses them, for TERN_EMBED in runtime/base/packed.h.
execute_process(COMMAND ${CMAKE_COMMAND} -E cat ${FILES} COMMAND xz --format=lzma -e OUTPUT_FILE ${OUTPUT}
  RESULTS_VARIABLE results)
if(NOT results STREQUAL "0;0")
  message(FATAL_ERROR "xz could not compress ${OUTPUT}")
endif()
set(total 1000000000) # So that it always has ten digits.
foreach(file ${FILES})
  file(SIZE ${file} size)
  math(EXPR total "${total} + ${size}")
endforeach()
file(APPEND ${OUTPUT} "${total}\n")
