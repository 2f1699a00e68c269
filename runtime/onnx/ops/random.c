/* Random numbers, from a counter-based generator: each is a MurmurHash3 hash of its position, its node and a key that
 * the engine makes for each run. Integer arithmetic is the same on every back end, so the draws are too. */
#include "onnx/import/scope.h"

#include <math.h>

/* Applies a function to `x` and an unsigned constant. The graph holds both as int32. */
static tern_value *with_word(tern_graph *g, tern_function function, tern_value *x, uint32_t word) {
    return tern_with(g, function, x, (int32_t)word);
}

/* Returns the top `count` bits of each word, as a logical shift would. The graph's shift is arithmetic, so the copies
 * of the sign are masked off. */
static tern_value *top_bits(tern_graph *g, tern_value *x, int count) {
    return with_word(g, TERN_FN_AND, with_word(g, TERN_FN_SHIFT_RIGHT, x, 32 - (uint32_t)count), (1U << count) - 1);
}

/* The finaliser of MurmurHash3, in which each bit affects every other. */
static tern_value *mix_bits(tern_graph *g, tern_value *x) {
    x = with_word(g, TERN_FN_MUL, tern_binary(g, TERN_FN_XOR, x, top_bits(g, x, 16)), 0x85ebca6bU);
    x = with_word(g, TERN_FN_MUL, tern_binary(g, TERN_FN_XOR, x, top_bits(g, x, 19)), 0xc2b2ae35U);
    return tern_binary(g, TERN_FN_XOR, x, top_bits(g, x, 16));
}

/* Draws reals that are strictly between 0 and 1, so that their logarithms are finite. */
static tern_value *draw_uniform(const onnx_call *c, tern_shape shape) {
    enum { BITS = 23 }; /* So that FP32 holds each integer plus a half exactly. */
    const uint32_t golden_ratio = 0x9e3779b9U;
    struct tern_importer *importer = c->scope->importer;
    tern_graph *g = c->graph;
    if (!tern_shape_fits(&shape)) {
        tern_refuse(c->job, "it cannot draw a tensor of %s", tern_shape_text(&shape).text);
    }
    if (!importer->random_key) {
        importer->random_key = tern_graph_own_input(g, (tern_port_role){.kind = TERN_PORT_RANDOM_KEY}, TERN_INT32, 2);
    }
    tern_word seed = {.real = tern_onnx_real(c, "seed", 0)};
    importer->draws++;
    uint32_t stream = (uint32_t)seed.integer + golden_ratio * (uint32_t)importer->draws;

    /* The counter is the key's first word plus the element's row-major position. */
    tern_value *x = tern_broadcast(g, tern_pick(g, importer->random_key, 0, 0), shape);
    for (int axis = 0; axis < shape.rank; axis++) {
        tern_value *index = tern_iota(g, shape.dims[axis], axis, shape.rank);
        int64_t stride = tern_shape_product(&shape, axis + 1, shape.rank);
        x = tern_add(g, x, tern_with(g, TERN_FN_MUL, index, (double)stride));
    }
    x = tern_binary(g, TERN_FN_XOR, mix_bits(g, x), tern_pick(g, importer->random_key, 0, 1));
    x = tern_cast(g, top_bits(g, mix_bits(g, with_word(g, TERN_FN_ADD, x, stream)), BITS), TERN_FLOAT32);
    return tern_with(g, TERN_FN_MUL, tern_with(g, TERN_FN_ADD, x, 0.5), 1.0 / (1 << BITS));
}

static tern_value *minus_log(tern_graph *g, tern_value *x) {
    return tern_with(g, TERN_FN_MUL, tern_unary(g, TERN_FN_LOG, x), -1);
}

/* The Box-Muller transform makes a standard normal number from two uniform ones. */
static tern_value *draw_normal(const onnx_call *c, tern_shape shape) {
    tern_graph *g = c->graph;
    tern_value *radius =
        tern_unary(g, TERN_FN_SQRT, tern_with(g, TERN_FN_MUL, minus_log(g, draw_uniform(c, shape)), 2));
    return tern_mul(g, radius, tern_unary(g, TERN_FN_COS, tern_with(g, TERN_FN_MUL, draw_uniform(c, shape), 2 * M_PI)));
}

enum { UNIFORM, NORMAL };

static tern_value *draw(onnx_call *c) {
    tern_graph *g = c->graph;
    const tern_value *like = c->in[0];
    tern_shape shape = like ? like->shape : tern_onnx_shape(c, tern_onnx_list(c, "shape", -1));
    double offset = tern_onnx_real(c, c->variant == NORMAL ? "mean" : "low", 0);
    double scale = c->variant == NORMAL ? tern_onnx_real(c, "scale", 1) : tern_onnx_real(c, "high", 1) - offset;
    tern_value *x = c->variant == NORMAL ? draw_normal(c, shape) : draw_uniform(c, shape);
    x = tern_with(g, TERN_FN_ADD, tern_with(g, TERN_FN_MUL, x, scale), offset);
    x = tern_cast(g, x, tern_onnx_type(c, "dtype", like ? like->type : TERN_FLOAT32));
    return like ? tern_recount(g, x, like->count, like->count_axis) : x;
}

static tern_value *bernoulli(onnx_call *c) {
    tern_value *chances = tern_cast(c->graph, c->in[0], TERN_FLOAT32);
    return tern_cast(c->graph, tern_less(c->graph, draw_uniform(c, chances->shape), chances),
                     tern_onnx_type(c, "dtype", c->in[0]->type));
}

/* The Gumbel-max trick: once each logit has Gumbel noise added, the position of the largest is a draw from their
 * softmax. */
static tern_value *multinomial(onnx_call *c) {
    tern_graph *g = c->graph;
    tern_value *logits = c->in[0];
    if (tern_rank(logits) != 2 || !tern_is_real(logits)) {
        tern_refuse(c->job, "the logits must be a matrix, not %s", TERN_SHAPE_OF(logits));
    }
    tern_shape shape = TERN_SHAPE(tern_dim(logits, 0), tern_onnx_int(c, "sample_size", 1), tern_dim(logits, 1));
    tern_value *noisy = tern_add(g, tern_unsqueeze(g, logits, 1), minus_log(g, minus_log(g, draw_uniform(c, shape))));
    return tern_cast(g, tern_pick(g, tern_reduce(g, noisy, TERN_REDUCE_ARG_MAX, 2), 2, 0),
                     tern_onnx_type(c, "dtype", TERN_INT32));
}

static const char limits[] = "The draws are tern's own, and follow the engine's seed";

const onnx_operator tern_onnx_random[] = {
    {"Bernoulli", 1, bernoulli, 0, limits},
    {"Multinomial", 1, multinomial, 0, limits},
    {"RandomNormal", 0, draw, NORMAL, limits},
    {"RandomNormalLike", 1, draw, NORMAL, limits},
    {"RandomUniform", 0, draw, UNIFORM, limits},
    {"RandomUniformLike", 1, draw, UNIFORM, limits},
    {0},
};
