/* Settings, the rules that every call obeys, the device and its context. */
#include "driver.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

simulator_state simulator;
_Thread_local int captures_on_this_thread;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static bool started;
static struct CUctx_st {
    int users;
} primary;
static _Thread_local int pushes;
static _Thread_local CUstreamCaptureMode capture_mode;

void misuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("CUDA simulator: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

__attribute__((constructor)) static void read_settings(void) {
    const char *text = getenv("TERN_SIMULATOR");
    for (char *end; text && *text; text = end + (*end == ',')) {
        size_t length = strcspn(text, "=");
        int *setting = NULL;
#define MATCH(name)                                                           \
    if (length == strlen(#name) && strncmp(text, #name "=", length + 1) == 0) \
        setting = &simulator.name;
        SIMULATOR_SETTINGS(MATCH)
        RULE(setting, "there is no setting '%s'", text);
        *setting = (int)strtol(text + length + 1, &end, 10);
    }
}

CUresult begin_call(const char *name, int where) {
    pthread_mutex_lock(&lock);
    RULE(started || strcmp(name, "cuInit") == 0, "%s came before cuInit", name);
    RULE(where == ANYWHERE || (pushes && primary.users), "%s has no current context", name);
    RULE(where != NOT_CAPTURING || !captures_on_this_thread, "%s is not allowed while this thread captures", name);
    RULE(where != NOT_CAPTURING || !simulator.foreign_capture || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED,
         "%s would break another thread's capture", name);
    if (++simulator.calls != simulator.failing_call) {
        return where == ANYWHERE ? CUDA_SUCCESS : simulator.dead;
    }
    simulator.failed = name;
    if (simulator.failure == CUDA_ERROR_ILLEGAL_ADDRESS) {
        simulator.dead = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    return simulator.failure ? (CUresult)simulator.failure : CUDA_ERROR_OUT_OF_MEMORY;
}

void end_call(const CUresult *failure) {
    (void)failure;
    pthread_mutex_unlock(&lock);
}

void *new_object(size_t size) {
    simulator.objects++;
    simulator.allocations++;
    return calloc(1, size);
}

void free_object(void *object) {
    RULE(object, "a null handle was released");
    simulator.objects--;
    free(object);
}

CUcontext primary_context(void) {
    return &primary;
}

CUresult cuInit(unsigned flags) {
    CALL(ANYWHERE);
    started = true;
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    CALL(ANYWHERE);
    *version = SETTING(driver);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char **name) {
    *name = NULL;
#define NAME_OF(constant, value)     \
    if (!*name && result == (value)) \
        *name = #constant;
    TERN_CUDA_CONSTANTS(NAME_OF)
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    CALL(ANYWHERE);
    *device = ordinal;
    return ordinal ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    CALL(ANYWHERE);
    snprintf(name, (size_t)size, "%s", board.name);
    return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    CALL(ANYWHERE);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
        *value = INT32_MAX;
        break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
        *value = 49152;
        break;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
        *value = board.registers;
        break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = SETTING(multiprocessors);
        break;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
        *value = !simulator.discrete;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = SETTING(sm) / 10;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *value = SETTING(sm) % 10;
        break;
    default:
        misuse("attribute %u is not simulated", attribute);
    }
    return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    CALL(ANYWHERE);
    RULE(device == 0, "there is no device %d", device);
    *context = &primary;
    primary.users++;
    simulator.objects++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    RELEASING_CALL(ANYWHERE);
    RULE(device == 0 && primary.users > 0, "the context was released more often than retained");
    primary.users--;
    simulator.objects--;
    return failure;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    CALL(ANYWHERE);
    RULE(context == &primary && primary.users, "the context that was pushed has not been retained");
    pushes++;
    simulator.context_depth++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    CALL(ANYWHERE);
    RULE(pushes > 0, "there is no context to pop");
    *context = &primary;
    pushes--;
    simulator.context_depth--;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode earlier = capture_mode;
    RULE(*mode <= CU_STREAM_CAPTURE_MODE_RELAXED, "there is no capture mode %u", *mode);
    capture_mode = *mode;
    *mode = earlier;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    CALL(IN_CONTEXT);
    *least = 0;
    *greatest = -1;
    return CUDA_SUCCESS;
}
