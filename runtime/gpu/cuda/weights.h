/* Puts a program's packs and tables on the device. */
#ifndef TERN_GPU_CUDA_WEIGHTS_H
#define TERN_GPU_CUDA_WEIGHTS_H

#include "gpu/cuda/driver/device.h"
#include "gpu/trial.h"

/* Lays a pack out in `staging`, and uploads it. */
void tern_cuda_upload_pack(tern_job *job, const tern_cuda_device *device, const tern_gpu_pack *pack, CUdeviceptr to,
                           tern_gpu_room *staging);

/* Places `count` packs in the store, uploads those that are new, and gives the address of each. `sources` and `packs`
 * describe the same ones. */
void tern_cuda_store_packs(tern_job *job, const tern_cuda_device *device, tern_lease *lease,
                           const tern_gpu_pack *sources, tern_pack *packs, int count, CUdeviceptr *addresses);

#endif
