/* A decoder's graph. */
#ifndef TERN_ENGINE_DECODER_ASSEMBLE_H
#define TERN_ENGINE_DECODER_ASSEMBLE_H

#include "engine/decoder/roles.h"
#include "engine/engine.h"

/* The graph's inputs. The first is int32 tokens or FP32 embeddings, and the others are each one int32. */
enum {
    TERN_DECODER_TEXT,
    TERN_DECODER_END,     /* The cache's length after this run, with any padding of the chunk. */
    TERN_DECODER_LAST_ROW /* The token of the chunk that the logits follow. */
};

/* A tern_graph_source, for a tern_decoder_model. The options have one shape, which lists the plan's number of tokens.
 * The one output is the FP32 logits of one token. */
void tern_assemble_decoder(tern_graph *graph, const void *source, const tern_engine_options *options);

#endif
