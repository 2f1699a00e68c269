# cmake -S . -B build -DCMAKE_PREFIX_PATH=where/tern/is/installed
cmake_minimum_required(VERSION 3.10)
project(camera C)
find_package(tern REQUIRED)
add_executable(camera main.c)
target_link_libraries(camera PRIVATE tern::tern)
