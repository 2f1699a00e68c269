/* The decoder's API. The host keeps the cache's length, and tells each run where its tokens end. */
#include "engine/decoder/assemble.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TOKEN_PLAN, CHUNK_PLAN };
enum { USUAL_CHUNK = 64 };

struct tern_decoder {
    tern_engine *engine;
    tern_decoder_info info;
    size_t token_bytes; /* Of one token, or of one embedding. */
    char *padded;       /* Room for a chunk. */
    float *logits;
    bool has_logits;
};

/* The state of creating a decoder. */
typedef struct creation {
    const tern_model *model;
    const tern_engine_options *engine_options;
    const tern_decoder_options *options;
    tern_decoder *decoder;
} creation;

static tern_status check_options(const tern_engine_options *engine, const tern_decoder_options *own,
                                 tern_error *error) {
    TERN_TRY(tern_check_options(engine, error));
    if (engine->vision || engine->state_count || engine->output_count || engine->more_plan_count ||
        engine->most_batch) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "a decoder's engine cannot have vision, states, outputs, more_plans or most_batch");
    }
    if (own->capacity < 0 || own->chunk < 0 || own->chunk > TERN_MAX_CHUNK) {
        return tern_fail(error, TERN_INVALID_ARGUMENT,
                         "the capacity (%d) must not be negative, and the chunk (%d) must be from 0 to %d",
                         own->capacity, own->chunk, TERN_MAX_CHUNK);
    }
    return TERN_OK;
}

static void create_engine(tern_job *job, void *context) {
    const creation *c = context;
    tern_decoder_info *info = &c->decoder->info;
    tern_decoder_model model = tern_read_decoder(job, c->model, c->engine_options, c->options->capacity);
    info->capacity = c->options->capacity ? c->options->capacity : (int)tern_min(model.capacity, INT32_MAX);
    int wanted_chunk = c->options->chunk ? c->options->chunk : USUAL_CHUNK;
    info->chunk = model.takes_chunks ? (int)tern_min(wanted_chunk, info->capacity) : 1;
    if (model.roles[model.text_input] == TERN_ROLE_EMBEDDINGS) {
        info->embedding_size = (int)model.shapes[model.text_input].dims[2];
    }

    const tern_input_shape tokens[] = {[TOKEN_PLAN] = {"tokens", TERN_SHAPE(1)},
                                       [CHUNK_PLAN] = {"tokens", TERN_SHAPE(info->chunk)}};
    tern_engine_options options = *c->engine_options;
    options.shapes = &tokens[TOKEN_PLAN];
    options.shape_count = 1;
    options.more_plans = &(tern_plan_shapes){.shapes = &tokens[CHUNK_PLAN], .shape_count = 1};
    options.more_plan_count = info->chunk > 1 ? 1 : 0;
    tern_error error;
    tern_require(job, tern_engine_create_from(tern_assemble_decoder, &model, &options, &c->decoder->engine, &error),
                 &error);
}

static tern_status create(creation *c, tern_error *error) {
    tern_decoder *decoder = c->decoder;
    tern_pool pool = {0};
    tern_status status = tern_attempt(&pool, create_engine, c, error);
    tern_pool_free(&pool);
    TERN_TRY(status);
    decoder->info.vocabulary_size = (int)tern_shape_elements(&tern_engine_output(decoder->engine, 0)->shape);
    decoder->token_bytes = tern_engine_input(decoder->engine, TERN_DECODER_TEXT)->bytes;
    decoder->padded = calloc((size_t)decoder->info.chunk, decoder->token_bytes);
    decoder->logits = calloc((size_t)decoder->info.vocabulary_size, sizeof(float));
    if (!decoder->padded || !decoder->logits) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate a decoder");
    }
    return TERN_OK;
}

tern_status tern_decoder_create(const tern_model *model, const tern_engine_options *engine_options,
                                const tern_decoder_options *options, tern_decoder **decoder, tern_error *error) {
    static const tern_engine_options engine_defaults;
    static const tern_decoder_options defaults;
    if (decoder) {
        *decoder = NULL;
    }
    if (!decoder || !model) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the model and the place for the decoder must not be NULL");
    }
    if (!TERN_HAS_DECODERS) {
        return tern_fail(error, TERN_MODEL_REFUSED, "this build has no decoders, since TERN_DECODERS was off");
    }
    creation c = {model, engine_options ? engine_options : &engine_defaults, options ? options : &defaults, NULL};
    TERN_TRY(check_options(c.engine_options, c.options, error));
    c.decoder = calloc(1, sizeof *c.decoder);
    if (!c.decoder) {
        return tern_fail(error, TERN_OUT_OF_MEMORY, "could not allocate a decoder");
    }
    tern_status status = create(&c, error);
    if (status == TERN_OK) {
        *decoder = c.decoder;
    } else {
        tern_decoder_destroy(c.decoder);
    }
    return status;
}

void tern_decoder_destroy(tern_decoder *decoder) {
    if (decoder) {
        tern_engine_destroy(decoder->engine);
        free(decoder->padded);
        free(decoder->logits);
        free(decoder);
    }
}

const tern_decoder_info *tern_decoder_describe(const tern_decoder *decoder) {
    return decoder ? &decoder->info : NULL;
}

const tern_engine *tern_decoder_engine(const tern_decoder *decoder) {
    return decoder ? decoder->engine : NULL;
}

/* Runs one plan on `count` tokens that follow the first `start`. A chunk is filled up with its last token. The rows
 * that those leave in the cache are past its length, where no later run reads before it writes. */
static tern_status run_plan(const tern_decoder *decoder, int plan, const char *text, int start, int count,
                            tern_error *error) {
    tern_engine *engine = decoder->engine;
    const size_t size = decoder->token_bytes;
    const int tokens = plan == CHUNK_PLAN ? decoder->info.chunk : 1;
    for (int i = 0; i < tokens; i++) {
        memcpy(decoder->padded + (size_t)i * size, text + (size_t)tern_min(i, count - 1) * size, size);
    }
    const int32_t end = start + tokens;
    const int32_t last_row = count - 1;
    TERN_TRY(tern_engine_use_plan(engine, plan, error));
    TERN_TRY(tern_engine_write(engine, TERN_DECODER_TEXT, decoder->padded, (size_t)tokens * size, error));
    TERN_TRY(tern_engine_write(engine, TERN_DECODER_END, &end, sizeof end, error));
    TERN_TRY(tern_engine_write(engine, TERN_DECODER_LAST_ROW, &last_row, sizeof last_row, error));
    return tern_engine_run(engine, error);
}

/* A chunk costs about as much as an eighth of its tokens would one by one. */
static bool suits_chunk(const tern_decoder_info *info, int start, int count) {
    enum { TOKENS_FOR_THE_COST_OF_ONE = 8 };
    return count > 1 && count > info->chunk / TOKENS_FOR_THE_COST_OF_ONE && info->chunk > 1 &&
           info->chunk <= info->capacity - start;
}

static tern_status run_all(const tern_decoder *decoder, const char *text, int count, tern_error *error) {
    const tern_decoder_info *info = &decoder->info;
    for (int done = 0; done < count;) {
        int start = info->length + done;
        int plan = suits_chunk(info, start, count - done) ? CHUNK_PLAN : TOKEN_PLAN;
        int taken = plan == CHUNK_PLAN ? (int)tern_min(count - done, info->chunk) : 1;
        TERN_TRY(run_plan(decoder, plan, text + (size_t)done * decoder->token_bytes, start, taken, error));
        done += taken;
    }
    return tern_engine_read(decoder->engine, 0, decoder->logits, (size_t)info->vocabulary_size * sizeof(float), error);
}

static tern_status check_room(const tern_decoder *decoder, const void *text, int count, bool gives_embeddings,
                              tern_error *error) {
    if (!decoder || !text || count < 1) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "there must be a decoder, and at least one token to append");
    }
    const tern_decoder_info *info = &decoder->info;
    if (gives_embeddings != (info->embedding_size > 0)) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "this model takes %s",
                         gives_embeddings ? "tokens, and not embeddings" : "embeddings, and not tokens");
    }
    if (count > info->capacity - info->length) {
        return tern_fail(
            error, TERN_INVALID_ARGUMENT,
            "the cache holds %d of its %d tokens, so it has no room for %d more; cut it back, or raise its capacity",
            info->length, info->capacity, count);
    }
    return tern_engine_require_idle(decoder->engine, error);
}

static tern_status append(tern_decoder *decoder, const void *text, int count, tern_error *error) {
    tern_status status = run_all(decoder, text, count, error);
    tern_engine_use_plan(decoder->engine, TOKEN_PLAN, NULL);
    decoder->has_logits = status == TERN_OK;
    if (status == TERN_OK) {
        decoder->info.length += count;
    }
    return status;
}

tern_status tern_decoder_append(tern_decoder *decoder, const int32_t *tokens, int count, tern_error *error) {
    TERN_TRY(check_room(decoder, tokens, count, false, error));
    for (int i = 0; i < count; i++) {
        if (tokens[i] < 0 || tokens[i] >= decoder->info.vocabulary_size) {
            return tern_fail(error, TERN_INVALID_ARGUMENT, "there is no token %d; the model's are from 0 to %d",
                             tokens[i], decoder->info.vocabulary_size - 1);
        }
    }
    return append(decoder, tokens, count, error);
}

tern_status tern_decoder_append_embeddings(tern_decoder *decoder, const float *embeddings, int count,
                                           tern_error *error) {
    TERN_TRY(check_room(decoder, embeddings, count, true, error));
    return append(decoder, embeddings, count, error);
}

tern_status tern_decoder_logits(const tern_decoder *decoder, float *logits, int count, tern_error *error) {
    if (!decoder || !decoder->has_logits) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "there are no logits; append a token first");
    }
    const int size = decoder->info.vocabulary_size;
    if (!logits || count < size) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "there must be room for %d logits", size);
    }
    int faults = 0;
    for (int i = 0; i < size; i++) {
        logits[i] = decoder->logits[i];
        faults += logits[i] < INFINITY ? 0 : 1;
    }
    if (faults > 0) {
        return tern_fail(error, TERN_WRONG_RESULT,
                         "%d of the logits are infinite or NaN; in FP16 that usually means an overflow, so try FP32",
                         faults);
    }
    return TERN_OK;
}

tern_status tern_decoder_cut_back(tern_decoder *decoder, int length, tern_error *error) {
    if (!decoder || length < 0 || length > decoder->info.length) {
        return tern_fail(error, TERN_INVALID_ARGUMENT, "the cache holds %d tokens, so it cannot be cut back to %d",
                         decoder ? decoder->info.length : 0, length);
    }
    decoder->has_logits = decoder->has_logits && length == decoder->info.length;
    decoder->info.length = length;
    return TERN_OK;
}
