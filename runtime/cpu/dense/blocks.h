/* 4-bit weights on the CPU. The pack has the parts of graph/blocks.h, after a bias for each filter. */
#ifndef TERN_CPU_DENSE_BLOCKS_H
#define TERN_CPU_DENSE_BLOCKS_H

#include "cpu/task.h"

/* These serve both block_matmul and lookup, which so share their weights. */
tern_needs tern_cpu_block_weights_needs(const tern_step *step);
tern_status tern_cpu_pack_blocks(tern_cpu_task *task, float *staging, tern_error *error);
tern_block_panel tern_cpu_block_panel(const tern_cpu_task *task, int64_t panel);

#endif
