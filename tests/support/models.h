/* Two models for the tests that care how an engine behaves, more than what it computes. Each has one real input. */
#ifndef TERN_TESTS_MODELS_H
#define TERN_TESTS_MODELS_H

#include "engine/engine.h"
#include "support/graphs.h"
#include "support/onnx_writer.h"

/* The input, and the first output, are [1, CHANNELS, SIDE, SIDE]. */
enum { CHANNELS = 18, SIDE = 24 };
tern_graph_source every_primitive;

/* An ONNX file, with a convolution that suits cuDNN. On a pattern, every kernel gives it the same bits. */
message small_network(void);

/* Its input "x" is [batch, 3, height, width], all but the 3 being open. It adds its input "count" to each result, and
 * its tensor "next" is one more than that, for use as state. */
message open_network(void);

/* These do not assert, so they do not allocate, and suit any thread. The hash is of the first output. */
tern_status write_pattern(tern_engine *engine, int seed, tern_error *error);
tern_status hash_output(const tern_engine *engine, uint64_t *hash, tern_error *error);
tern_status run_pattern(tern_engine *engine, int seed, uint64_t *hash, tern_error *error);

#endif
