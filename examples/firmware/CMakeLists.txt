# cmake -S . -B build -DPOLICY=policy.onnx -DPERCEPTION=camera.onnx -DCMAKE_PREFIX_PATH=where/tern/is/installed
# To build tern from source instead, give -DTERN_GIT_URL=URL, with CMake 3.18 or later.
cmake_minimum_required(VERSION 3.10)
project(firmware C)

if(TERN_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(tern GIT_REPOSITORY ${TERN_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(tern)
else()
  find_package(tern REQUIRED)
endif()

set(POLICY policy.onnx CACHE FILEPATH "A small model, for every tick of the control loop")
set(PERCEPTION perception.onnx CACHE FILEPATH "A larger model, which runs beside the loop")
add_executable(firmware main.c)
target_link_libraries(firmware PRIVATE tern::tern -Wl,--gc-sections) # That drops the parts of tern that it never calls.
tern_embed_model(firmware policy_onnx "${POLICY}")
tern_embed_model(firmware perception_onnx "${PERCEPTION}")
