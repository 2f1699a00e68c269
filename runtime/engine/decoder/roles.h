/* What each input of a language model is for. */
#ifndef TERN_ENGINE_DECODER_ROLES_H
#define TERN_ENGINE_DECODER_ROLES_H

#include "base/job.h"
#include "tern/decoder.h"

typedef enum tern_input_role {
    TERN_ROLE_CONSTANT, /* The caller has fixed it. */
    TERN_ROLE_TOKENS,
    TERN_ROLE_EMBEDDINGS,
    TERN_ROLE_MASK,      /* 1 for each row of the cache that is in use after this run. */
    TERN_ROLE_POSITIONS, /* Of each new token. */
    TERN_ROLE_START,     /* The cache's length before this run. */
    TERN_ROLE_LAST,      /* The position of the last new token. */
    TERN_ROLE_END,       /* The cache's length after this run. */
    TERN_ROLE_CACHE
} tern_input_role;

typedef struct tern_decoder_model {
    const tern_model *model;
    /* These two are by input. A shape is for one token, and only a cache's depth may be left as TERN_OPEN. */
    tern_input_role *roles;
    tern_shape *shapes;
    int text_input; /* The one that takes the tokens, or the embeddings. */
    int logits_output;
    int64_t capacity;  /* The rows of each cache. */
    bool takes_chunks; /* Whether the number of tokens is open. */
} tern_decoder_model;

/* Refuses a model that is not a decoder, or has an input that nothing explains. `capacity` may be 0. */
tern_decoder_model tern_read_decoder(tern_job *job, const tern_model *model, const tern_engine_options *options,
                                     int capacity);

/* Refuses the model for the way it keeps a cache, and says how to export it anew. */
_Noreturn void tern_refuse_cache(tern_job *job, const char *name, const char *fault);

#endif
