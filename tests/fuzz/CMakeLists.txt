# The libFuzzer targets, which `run` builds on demand. Only the code that reads files is compiled again, with coverage;
# the rest comes from the sanitized library.
set(readers ${TERN_SOURCES})
list(FILTER readers INCLUDE REGEX "/runtime/(onnx/|graph/|board/profile|vision/|engine/described)")
add_library(fuzz_readers OBJECT ${readers} ${PROJECT_SOURCE_DIR}/tools/common/npy.c)
target_include_directories(fuzz_readers PUBLIC ${PROJECT_SOURCE_DIR}/runtime ${PROJECT_SOURCE_DIR}/tools)
target_include_directories(fuzz_readers SYSTEM PUBLIC $<TARGET_PROPERTY:tern_parsers,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(fuzz_readers PUBLIC $<TARGET_PROPERTY:tern_parsers,INTERFACE_COMPILE_DEFINITIONS>)
target_compile_options(fuzz_readers PRIVATE -fsanitize=fuzzer-no-link -gline-tables-only)
target_link_libraries(fuzz_readers PUBLIC tern_sanitized tern_flags)

add_library(fuzz_support OBJECT planning.c ${PROJECT_SOURCE_DIR}/tools/common/output.c)
target_link_libraries(fuzz_support PUBLIC fuzz_readers)

foreach(target model profile npy description)
  add_executable(fuzz_${target} ${target}.c)
  target_link_libraries(fuzz_${target} PRIVATE fuzz_readers fuzz_support)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
endforeach()
target_sources(fuzz_model PRIVATE mutator.c)
