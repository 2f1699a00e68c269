# cmake -S . -B build -DCMAKE_PREFIX_PATH=where/tern/is/installed
cmake_minimum_required(VERSION 3.10)
project(tracking CXX)
find_package(tern REQUIRED)
add_executable(tracking main.cpp)
target_compile_features(tracking PRIVATE cxx_std_11)
target_link_libraries(tracking PRIVATE tern::tern)
