# Usage: cmake -DFILE=PATH -P pack.cmake
# Writes PATH.gz, for TERN_EMBED in runtime/base/packed.h.
file(ARCHIVE_CREATE OUTPUT ${FILE}.gz PATHS ${FILE} FORMAT raw COMPRESSION GZip)
file(READ ${FILE}.gz flags OFFSET 3 LIMIT 1 HEX)
if(NOT flags STREQUAL "00")
  message(FATAL_ERROR "${FILE}.gz has a header of more than ten bytes")
endif()
