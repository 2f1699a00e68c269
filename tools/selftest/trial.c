/* Builds a case's graph from a seed, runs it on an engine, and compares each output with the reference's. */
#include "trial.h"

#include "engine/engine.h"
#include "reference/reference.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

double draw_real(trial *t, double low, double high) {
    return low + (high - low) * erand48(t->state);
}
int draw(trial *t, int low, int high) {
    return (int)floor(draw_real(t, low, (double)high + 1));
}
bool chance(trial *t, double probability) {
    return draw_real(t, 0, 1) < probability;
}
int draw_size(trial *t, int most) {
    return chance(t, 0.03) ? 0 : draw(t, 1, most);
}
double ordinary(trial *t) {
    return draw_real(t, -1, 1);
}
double small_integer(trial *t) {
    return draw(t, -9, 9);
}

tern_shape draw_shape(trial *t, int most_elements) {
    tern_shape shape = {.rank = draw(t, 1, 5)};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = draw_size(t, (int)pow(most_elements, 1.0 / shape.rank));
    }
    return shape;
}

static tern_array generate(trial *t, tern_type type, tern_shape shape, generator *make) {
    void *data = tern_allocate(t->graph->job, tern_shape_elements(&shape), tern_type_size(type));
    for (int64_t i = 0; i < tern_shape_elements(&shape); i++) {
        tern_store_real(type, data, i, make(t));
    }
    return tern_array_dense(type, data, &shape);
}

tern_value *trial_constant(trial *t, tern_type type, tern_shape shape, generator *make) {
    return tern_graph_constant(t->graph, type, generate(t, type, shape, make));
}

tern_value *trial_weights(trial *t, tern_shape shape) {
    tern_array weights = generate(t, TERN_FLOAT32, shape, ordinary);
    float scale = 1 / sqrtf((float)tern_shape_product(&shape, 1, shape.rank));
    for (int64_t i = 0; i < tern_shape_elements(&shape); i++) {
        ((float *)weights.data)[i] *= scale;
    }
    return tern_graph_constant(t->graph, TERN_FLOAT32, weights);
}

tern_value *constant_of(tern_graph *g, tern_type type, tern_shape shape, const double *values, int count) {
    if (count != tern_shape_elements(&shape)) {
        tern_stop(g->job, TERN_INTERNAL_ERROR, "%d values do not fill %s", count, tern_shape_text(&shape).text);
    }
    void *data = tern_allocate(g->job, count, tern_type_size(type));
    for (int i = 0; i < count; i++) {
        tern_store_real(type, data, i, values[i]);
    }
    return tern_graph_constant(g, type, tern_array_dense(type, data, &shape));
}

/* Half of the time this is a common layout, and otherwise a Fisher-Yates shuffle of the axes. */
static tern_order draw_order(trial *t, int rank) {
    tern_order order = TERN_ROW_MAJOR;
    if (chance(t, 0.5)) {
        return rank == 4 && chance(t, 0.7) ? TERN_CHANNELS_LAST : order;
    }
    for (int i = 1; i < rank; i++) {
        int j = draw(t, 0, i);
        order.axes[i] = order.axes[j];
        order.axes[j] = i;
    }
    return order;
}

/* The stride at which an input is sliced. */
static int draw_slice_stride(trial *t) {
    if (chance(t, 0.7)) {
        return 1;
    }
    return chance(t, 0.5) ? 2 : -1;
}

/* The data is stored with its axes permuted, and perhaps with spare elements along one of them. A transpose and a slice
 * then give the shape that was asked for. */
tern_value *trial_input(trial *t, tern_type type, tern_shape shape, generator *make) {
    tern_graph *g = t->graph;
    tern_order order = draw_order(t, shape.rank);
    tern_order inverse = TERN_ROW_MAJOR;
    tern_shape stored = shape;
    int sliced = shape.rank && chance(t, 0.4) ? draw(t, 0, shape.rank - 1) : -1;
    int stride = draw_slice_stride(t);
    enum { SPARE_ELEMENTS = 3 }; /* The slice skips the first element, and stops short of the last. */
    for (int axis = 0; axis < shape.rank; axis++) {
        stored.dims[axis] = order.axes[axis] == sliced ? shape.dims[sliced] * abs(stride) + SPARE_ELEMENTS
                                                       : shape.dims[order.axes[axis]];
        inverse.axes[order.axes[axis]] = axis;
    }
    tern_array data = generate(t, type, stored, make);
    if (t->folding) {
        TERN_PUSH(g->job, t->inputs, t->input_count) = data;
    }
    tern_value *value = t->folding ? tern_graph_constant(g, type, data) : tern_graph_input(g, "input", type, &stored);
    /* Unlike an input, a computed tensor has the padding that lets XNNPACK read it in place. */
    if (chance(t, 0.5)) {
        value = TERN_EMIT(g, TERN_OP_COPY, NULL, value);
    }
    value = tern_transpose(g, value, inverse);
    if (sliced < 0) {
        return value;
    }
    int64_t start = stride < 0 ? shape.dims[sliced] : 1;
    return tern_slice(g, value, sliced, start, shape.dims[sliced], stride);
}

void trial_output(trial *t, tern_value *value) {
    tern_graph *g = t->graph;
    bool wants_concat = chance(t, 0.4);
    int axis = draw(t, 0, TERN_MAX_RANK) % (int)tern_max(tern_rank(value), 1);
    if (wants_concat && tern_rank(value)) {
        tern_shape margin = value->shape;
        margin.dims[axis] = 3;
        tern_value *filler = tern_broadcast(g, tern_scalar(g, value->type, 1), margin);
        value = tern_concat(g, (tern_value *[]){filler, value, filler}, 3, axis);
    }
    tern_graph_output(g, "output", value);
}

typedef struct comparison {
    const trial_case *what;
    int seed;
    const tern_engine_options *options;
    trial_totals *totals;
    tern_engine *engine;
} comparison;

static trial build_case(const comparison *c, tern_graph *graph, bool folding) {
    trial t = {.graph = graph,
               .seed = c->seed,
               .tolerance = 2e-5,
               .state = {0x330e, (unsigned short)c->seed, 7},
               .folding = folding};
    for (int i = 0; i < 4; i++) {
        erand48(t.state); /* These draws are dropped, since neighbouring seeds start out alike. */
    }
    c->what->build(&t);
    tern_graph_finish(graph);
    return t;
}

static void build_for_engine(tern_graph *graph, const void *source, const tern_engine_options *options) {
    (void)options;
    build_case(source, graph, false);
}

static void compare_output(const trial *t, const tern_engine *engine, int output) {
    tern_job *job = t->graph->job;
    const tern_value *expected = t->graph->outputs[output].value;
    const tern_tensor_info *info = tern_engine_output(engine, output);
    tern_shape shape;
    tern_error error;
    tern_require(job, tern_engine_output_shape(engine, output, &shape, &error), &error);
    if (!tern_shape_equal(&shape, &expected->shape)) {
        tern_stop(job, TERN_WRONG_RESULT, "output %d is %s, not %s", output, tern_shape_text(&shape).text,
                  TERN_SHAPE_OF(expected));
    }
    tern_array actual = tern_array_dense(info->type, tern_allocate(job, (int64_t)info->bytes, 1), &shape);
    tern_require(job, tern_engine_read(engine, output, actual.data, info->bytes, &error), &error);
    TERN_EACH_INDEX (index, &shape) {
        double got = tern_array_real(&actual, index.at);
        double want = tern_array_real(expected->constant, index.at);
        bool close = tern_is_real(expected) && isfinite(want) && fabs(got - want) <= t->tolerance * fmax(1, fabs(want));
        bool same = got == want || (isnan(got) && isnan(want));
        if (!close && !same) {
            tern_stop(job, TERN_WRONG_RESULT, "output %d (%s) has %.9g at element %lld, not %.9g", output,
                      TERN_SHAPE_OF(expected), got, (long long)tern_view_offset(&actual.view, index.at), want);
        }
    }
}

static void count_steps(const comparison *c, const tern_engine *engine) {
    const tern_step_info *step;
    for (int i = 0; (step = tern_engine_step(engine, i)); i++) {
        c->totals->steps++;
        if (strcmp(step->primitive, tern_op_name(c->what->primitive)) == 0) {
            c->totals->wanted_steps++;
        }
        if (strcmp(step->kernel, "cudnn") == 0) {
            c->totals->cudnn_steps++;
        }
        if (strstr(step->kernel, "half2") || strstr(step->kernel, "mma")) {
            c->totals->half_steps++;
        }
        if (tern_type_size(step->input_type) == 1) {
            c->totals->int8_steps++;
        }
    }
}

static void compare(tern_job *job, void *context) {
    comparison *c = context;
    job->subject = tern_format(job, "seed %d", c->seed);
    tern_graph *reference = tern_graph_create(job, tern_reference_evaluate);
    reference->folding_steps = 1L << 40; /* The usual limit guards against files; a case must fold whole. */
    trial expected = build_case(c, reference, true);
    if (c->options->precision == TERN_PRECISION_FP16) {
        expected.tolerance = 1e-2; /* Each operand is off by up to 5e-4. */
    }
    tern_error error;
    tern_status status = tern_engine_create_from(build_for_engine, c, c->options, &c->engine, &error);
    if (status == TERN_BACKEND_UNAVAILABLE) {
        job->subject = NULL; /* The seed is not to blame. */
    }
    tern_require(job, status, &error);
    tern_engine *engine = c->engine;
    const tern_engine_info *info = tern_engine_describe(engine);
    if (info->fallback_count) {
        tern_stop(job, TERN_WRONG_RESULT, "%s", info->details);
    }
    for (int i = 0; i < expected.input_count; i++) {
        tern_require(job,
                     tern_engine_write(engine, i, expected.inputs[i].data, tern_engine_input(engine, i)->bytes, &error),
                     &error);
    }
    /* The second run starts on a used arena, which exposes a step that reads what it has not written. */
    for (int run = 0; run < 2; run++) {
        tern_require(job, tern_engine_run(engine, &error), &error);
    }
    for (int i = 0; i < tern_engine_output_count(engine); i++) {
        compare_output(&expected, engine, i);
    }
    count_steps(c, engine);
}

tern_status run_trial(const trial_case *what, int seed, const tern_engine_options *options, trial_totals *totals,
                      tern_engine **kept, tern_error *error) {
    comparison c = {what, seed, options, totals, NULL};
    tern_pool pool = {0};
    tern_status status = tern_attempt(&pool, compare, &c, error);
    if (kept && status == TERN_OK) {
        *kept = c.engine;
    } else {
        tern_engine_destroy(c.engine);
    }
    tern_pool_free(&pool);
    return status;
}
