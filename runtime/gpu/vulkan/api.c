/* Opens the Vulkan loader with dlopen(), creates an instance, and looks up the functions that tern calls. */
#include "gpu/vulkan/api.h"

#include <dlfcn.h>

#ifdef __ANDROID__
#define LOADER "libvulkan.so"
#else
#define LOADER "libvulkan.so.1"
#endif

const char *tern_vulkan_result_text(VkResult result) {
    switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return "the driver ran out of host memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return "the device ran out of memory";
    case VK_ERROR_DEVICE_LOST:
        return "the device was lost";
    case VK_ERROR_INCOMPATIBLE_DRIVER:
        return "no Vulkan 1.1 driver was found";
    case VK_ERROR_INITIALIZATION_FAILED:
        return "the driver could not start";
    case VK_ERROR_NOT_PERMITTED_KHR:
        return "this process may not have that GPU priority";
    case VK_ERROR_INVALID_EXTERNAL_HANDLE:
        return "the driver cannot use that memory";
    case VK_TIMEOUT:
        return "the device stopped responding";
    default:
        return "the driver failed";
    }
}

tern_status tern_vulkan_open_api(tern_vulkan_api *vk, tern_error *error) {
    vk->library = dlopen(LOADER, RTLD_NOW | RTLD_LOCAL);
    PFN_vkGetInstanceProcAddr find =
        vk->library ? (PFN_vkGetInstanceProcAddr)dlsym(vk->library, "vkGetInstanceProcAddr") : NULL;
    if (!find) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE,
                         "there is no Vulkan loader (%s); install libvulkan1 and a driver", dlerror());
    }

    VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "tern", .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    TERN_VULKAN_CREATE(vk->instance, ((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(&info, NULL, &vk->instance),
                       "opening Vulkan");

    const char *missing = NULL;
#define FIND(name) vk->name = (PFN_vk##name)find(vk->instance, "vk" #name)
#define REQUIRE(name)         \
    FIND(name);               \
    if (!vk->name) {          \
        missing = "vk" #name; \
    }
    TERN_VULKAN_FUNCTIONS(REQUIRE)

    /* These come from extensions, so they may be NULL. */
    FIND(GetPhysicalDeviceCooperativeMatrixPropertiesKHR);
    FIND(GetMemoryFdPropertiesKHR);
    FIND(GetMemoryHostPointerPropertiesEXT);
    if (missing) {
        return tern_fail(error, TERN_BACKEND_UNAVAILABLE, "the Vulkan loader has no %s; it must support Vulkan 1.1",
                         missing);
    }
    return TERN_OK;
}

void tern_vulkan_close_api(tern_vulkan_api *vk) {
    if (vk->instance && vk->DestroyInstance) {
        vk->DestroyInstance(vk->instance, NULL);
    }
    if (vk->library) {
        dlclose(vk->library);
    }
}
