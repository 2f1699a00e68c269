/* Compiled for each board, whose drivers differ in what they export too. */
#include "driver.h"

#if BOARD_SM == 62
const personality board = {"TX2 simulator, not a GPU", 62, 2, 32768, 10020, 65, 48};
#elif BOARD_SM == 72
const personality board = {"Xavier simulator, not a GPU", 72, 6, 65536, 11040, 74, 96};
#else
const personality board = {"Orin simulator, not a GPU", 87, 8, 65536, 12060, 85, 163};
#endif

#if BOARD_SM > 62
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return cuDevicePrimaryCtxRelease(device);
}

CUresult cuGraphUpload(CUgraphExec instance, CUstream stream) {
    CALL(NOT_CAPTURING);
    RULE(instance && stream, "there is no graph to upload");
    return CUDA_SUCCESS;
}
#endif
