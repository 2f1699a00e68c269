/* Uploads packs through a staging buffer. Packing scatters its writes, which suits ordinary memory better than a TX2's
 * uncached pinned memory. */
#include "gpu/cuda/weights.h"

void tern_cuda_upload_pack(tern_job *job, const tern_cuda_device *device, const tern_gpu_pack *pack, CUdeviceptr to,
                           tern_gpu_room *staging) {
    if (pack->bytes == 0) {
        return;
    }
    tern_gpu_grow_room(job, staging, pack->bytes);
    tern_gpu_write_pack(pack, staging->data);
    tern_cuda_upload(job, device, to, staging->data, pack->bytes);
}

void tern_cuda_store_packs(tern_job *job, const tern_cuda_device *device, tern_lease *lease,
                           const tern_gpu_pack *sources, tern_pack *packs, int count, CUdeviceptr *addresses) {
    /* A Tegra whose memory is fragmented may refuse one large allocation, and yet grant the same in pieces. */
    lease->most_block_bytes = 16 << 20;
    tern_store_place(job, lease, packs, count);
    for (int i = 0; i < count; i++) {
        tern_weight_block *block = packs[i].block;
        if (packs[i].is_new && block->device_address == 0) {
            CUdeviceptr address;
            tern_cuda_allocate(job, device, (int64_t)block->bytes, "the weights", &address);
            block->device_address = address;
        }
    }
    int64_t largest = 0;
    for (int i = 0; i < count; i++) {
        largest = tern_max(largest, packs[i].is_new ? sources[i].bytes : 0);
    }
    tern_gpu_room staging = {0};
    tern_gpu_grow_room(job, &staging, largest);
    for (int i = 0; i < count; i++) {
        addresses[i] = packs[i].block->device_address + packs[i].entry->offset;
        if (packs[i].is_new) {
            tern_cuda_upload_pack(job, device, &sources[i], addresses[i], &staging);
        }
    }
}
