// Every Vulkan shader is this, with a different "kernel.glsl", which the build writes to include the kernel's source.
// clang-format off
#version 450
#extension GL_GOOGLE_include_directive : require
#ifdef MATRIX_UNITS
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#endif
#ifdef SUBGROUP_SHUFFLES
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#ifdef HALF_ARITHMETIC
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#include "prelude.glsl"
#include "common.glsl"
#include "kernel.glsl"
// clang-format on

void main() {
    read_parameters();
    // The last row of a grid may have spare groups.
    if (group_index() < launch.groups) {
        run();
    }
}
