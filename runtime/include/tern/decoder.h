/* Runs a language model token by token, with a cache of keys and values that stays on the device and grows in place.
 *
 * Append tokens, read the logits of the next one, choose it, and append that. Tokenising and sampling are the caller's.
 * docs/language-models.md says which files suit. The rules at the top of tern.h hold here too: a decoder serves one
 * thread at a time, and a failed call changes nothing unless its comment says so. Only tern_decoder_create() allocates.
 */
#ifndef TERN_DECODER_H
#define TERN_DECODER_H

#include "tern/tern.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tern_decoder tern_decoder;

#define TERN_MAX_CHUNK 4096

typedef struct tern_decoder_options {
    /* The most tokens that the cache holds. 0 takes the size that the model fixes, or else 2,048. */
    int capacity;
    /* How many tokens of a prompt one run takes. 0 is 64. A larger chunk needs a larger arena. */
    int chunk;
} tern_decoder_options;

/* Creates an engine with a plan for one token and a plan for a chunk. Either kind of options may be NULL. The engine's
 * must not have `vision`, `states`, `outputs`, `more_plans` or `most_batch`, and its `shapes` are only for caches. The
 * decoder keeps nothing of the model. On failure *decoder is NULL. */
tern_status tern_decoder_create(const tern_model *model, const tern_engine_options *engine_options,
                                const tern_decoder_options *options, tern_decoder **decoder, tern_error *error);

/* NULL is allowed. */
void tern_decoder_destroy(tern_decoder *decoder);

typedef struct tern_decoder_info {
    int length; /* The tokens that the cache holds now. */
    int capacity;
    int chunk;           /* 1 if the model takes only one token at a time. */
    int vocabulary_size; /* How many logits there are. */
    int embedding_size;  /* If the model takes embeddings; or 0 if it takes tokens. */
} tern_decoder_info;

/* The decoder owns both results. The engine is for queries, statistics and `share_weights_with`. Between calls, the
 * plan in use is that for one token. */
const tern_decoder_info *tern_decoder_describe(const tern_decoder *decoder);
const tern_engine *tern_decoder_engine(const tern_decoder *decoder);

/* Runs the model on `count` more tokens, and waits for it. A token outside the vocabulary, or more than the cache has
 * room for, gives TERN_INVALID_ARGUMENT before anything runs. If a run fails, the cache keeps what it had before this
 * call, but there are no logits. */
tern_status tern_decoder_append(tern_decoder *decoder, const int32_t *tokens, int count, tern_error *error);

/* The same for a model that takes embeddings. Each of the `count` has `embedding_size` numbers. */
tern_status tern_decoder_append_embeddings(tern_decoder *decoder, const float *embeddings, int count,
                                           tern_error *error);

/* Copies out the logits of the token that would follow the last one appended. `count` is the room at `logits`. If one
 * is a NaN or +infinity, as after an overflow in FP16, they are copied, but the status is TERN_WRONG_RESULT. */
tern_status tern_decoder_logits(const tern_decoder *decoder, float *logits, int count, tern_error *error);

/* Keeps only the first `length` tokens, such as a prompt that each request shares. It takes no time. If it drops any,
 * there are no logits until something is appended. */
tern_status tern_decoder_cut_back(tern_decoder *decoder, int length, tern_error *error);

#ifdef __cplusplus
}
#endif

#endif
