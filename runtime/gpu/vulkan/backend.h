/* The Vulkan back end: one command buffer, recorded once and submitted once a frame. */
#ifndef TERN_GPU_VULKAN_BACKEND_H
#define TERN_GPU_VULKAN_BACKEND_H

#include "plan/backend.h"

extern const tern_backend tern_vulkan_backend;

#endif
