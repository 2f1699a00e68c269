/* Cuts strided tensors of one shape into matching small blocks, and shares those among the threads. */
#ifndef TERN_CPU_OPS_POINTWISE_TILES_H
#define TERN_CPU_OPS_POINTWISE_TILES_H

#include "cpu/task.h"

enum { TERN_TILE_ELEMENTS = 1024, TERN_TILED_TENSORS = 1 + TERN_MAP_INPUTS };

/* Works on one tile, with a block for each tensor. The blocks may have any strides. */
typedef void tern_tile_work(const tern_cpu_task *task, const void *context, const tern_block *blocks,
                            tern_extent extent);

/* Calls `work` on every tile, in the order in which the first tensor lies in memory. */
void tern_cpu_each_tile(const tern_cpu_task *task, tern_tile_work *work, const void *context,
                        const tern_cpu_tensor *tensors, int count);

#endif
