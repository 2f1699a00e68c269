#include "support/trial.h"

#include "arch/kernels.h"
#include "engine/engine.h"
#include "reference/reference.h"
#include "support/vulkan_spy.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A GPU's driver compiles kernels for every new shape, so those rows take a share of the seeds. */
static const struct configuration {
    const char *name;
    tern_engine_options options;
    bool baseline_kernels;
    vulkan_spy vulkan;
    int seed_divisor;
} configurations[CONFIGURATION_COUNT] = {
    [CPU] = {"cpu", {.backend = "cpu", .threads = 1}, .seed_divisor = 1},
    [CPU_THREADED] = {"cpu, two threads", {.backend = "cpu", .threads = 2}, .seed_divisor = 1},
    [CPU_BASELINE] = {"cpu, baseline kernels",
                      {.backend = "cpu", .threads = 1},
                      .baseline_kernels = true,
                      .seed_divisor = 1},
    [VULKAN] = {"vulkan", {.backend = "vulkan"}, .seed_divisor = 3},
    [VULKAN_AT_ITS_LEAST] = {"vulkan, at its least",
                             {.backend = "vulkan"},
                             .vulkan = {.least_limits = true, .group_count = 3, .discrete = true, .incoherent = true},
                             .seed_divisor = 16},
    [VULKAN_FP16] = {"vulkan, fp16", {.backend = "vulkan", .precision = TERN_PRECISION_FP16}, .seed_divisor = 10},
};

/* Only tensors that feed a dense layer are ever FP16. */
struct criterion_test_params configurations_for(tern_op primitive) {
    static int indices[CONFIGURATION_COUNT];
    const char *only = getenv("TERN_TEST_BACKEND");
    size_t count = 0;
    for (int i = 0; i < CONFIGURATION_COUNT; i++)
        if ((!only || strcmp(only, configurations[i].options.backend) == 0) &&
            (!configurations[i].options.precision || tern_op_is_dense(primitive)))
            indices[count++] = i;
    return cr_make_param_array(int, indices, count);
}

static bool use_baseline_kernels;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
const tern_kernels *__real_tern_best_kernels(void), *__wrap_tern_best_kernels(void);
const tern_kernels *__wrap_tern_best_kernels(void) {
    return use_baseline_kernels ? &tern_kernels_baseline : __real_tern_best_kernels();
}
/* NOLINTEND(bugprone-reserved-identifier) */

double draw_real(trial *t, double low, double high) { return low + (high - low) * erand48(t->state); }
int draw(trial *t, int low, int high) { return (int)floor(draw_real(t, low, (double)high + 1)); }
bool chance(trial *t, double probability) { return draw_real(t, 0, 1) < probability; }
int draw_size(trial *t, int most) { return chance(t, 0.03) ? 0 : draw(t, 1, most); }
double ordinary(trial *t) { return draw_real(t, -1, 1); }
double small_integer(trial *t) { return draw(t, -9, 9); }

tern_shape draw_shape(trial *t, int most_elements) {
    tern_shape shape = {.rank = draw(t, 1, 5)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = draw_size(t, (int)pow(most_elements, 1.0 / shape.rank));
    return shape;
}

static tern_array generate(trial *t, tern_type type, tern_shape shape, generator *make) {
    void *data = tern_allocate(t->graph->job, tern_shape_elements(&shape), tern_type_size(type));
    for (int64_t i = 0; i < tern_shape_elements(&shape); i++) tern_store_real(type, data, i, make(t));
    return tern_array_dense(type, data, &shape);
}

tern_value *trial_constant(trial *t, tern_type type, tern_shape shape, generator *make) {
    return tern_graph_constant(t->graph, type, generate(t, type, shape, make));
}

static tern_order draw_order(trial *t, int rank) {
    tern_order order = TERN_ROW_MAJOR;
    if (chance(t, 0.5)) return rank == 4 && chance(t, 0.7) ? TERN_CHANNELS_LAST : order;
    for (int i = 1; i < rank; i++) {
        int j = draw(t, 0, i);
        order.axes[i] = order.axes[j];
        order.axes[j] = i;
    }
    return order;
}

tern_value *trial_input(trial *t, tern_type type, tern_shape shape, generator *make) {
    tern_graph *g = t->graph;
    tern_order order = draw_order(t, shape.rank), inverse = TERN_ROW_MAJOR;
    tern_shape stored = shape;
    int sliced = shape.rank && chance(t, 0.4) ? draw(t, 0, shape.rank - 1) : -1, step = chance(t, 0.7)   ? 1
                                                                                        : chance(t, 0.5) ? 2
                                                                                                         : -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        stored.dims[axis] =
            order.axes[axis] == sliced ? shape.dims[sliced] * abs(step) + 3 : shape.dims[order.axes[axis]];
        inverse.axes[order.axes[axis]] = axis;
    }
    tern_array data = generate(t, type, stored, make);
    cr_assert_lt(t->input_count, MOST_TRIAL_INPUTS);
    if (t->folding) t->inputs[t->input_count++] = data;
    tern_value *value = t->folding ? tern_graph_constant(g, type, data) : tern_graph_input(g, "input", type, &stored);
    /* Unlike an input, a computed tensor has the padding that lets XNNPACK read it in place. */
    if (chance(t, 0.5)) value = TERN_EMIT(g, TERN_OP_COPY, NULL, value);
    value = tern_transpose(g, value, inverse);
    return sliced < 0 ? value
                      : tern_slice(g, value, sliced, step < 0 ? shape.dims[sliced] : 1, shape.dims[sliced], step);
}

void trial_output(trial *t, tern_value *value) {
    tern_graph *g = t->graph;
    bool joined = chance(t, 0.4);
    int axis = draw(t, 0, TERN_MAX_RANK) % (int)tern_max(tern_rank(value), 1);
    if (joined && tern_rank(value)) {
        tern_shape margin = value->shape;
        margin.dims[axis] = 3;
        tern_value *filler = tern_broadcast(g, tern_scalar(g, value->type, 1), margin);
        value = tern_concat(g, (tern_value *[]){filler, value, filler}, 3, axis);
    }
    tern_graph_output(g, "output", value);
}

typedef struct comparison {
    const struct configuration *configuration;
    void (*build)(trial *t);
    tern_op primitive;
    int seed, steps_seen, steps_run;
} comparison;

static trial build_trial(const comparison *c, tern_graph *graph, bool folding) {
    trial t = {.graph = graph,
               .seed = c->seed,
               .tolerance = 2e-5,
               .state = {0x330e, (unsigned short)c->seed, 7},
               .folding = folding};
    for (int i = 0; i < 4; i++) erand48(t.state); /* Neighbouring seeds start out alike. */
    c->build(&t);
    tern_graph_finish(graph);
    return t;
}

static void build_for_engine(tern_graph *graph, const void *source, const tern_engine_options *options) {
    (void)options;
    build_trial(source, graph, false);
}

static void compare_output(const comparison *c, const trial *t, tern_engine *engine, int output) {
    const tern_value *expected = t->graph->outputs[output].value;
    const tern_tensor_info *info = tern_engine_output(engine, output);
    tern_shape shape;
    cr_assert_eq(tern_engine_output_shape(engine, output, &shape, NULL), TERN_OK);
    cr_assert(tern_shape_equal(&shape, &expected->shape), "%s, seed %d: output %d is %s, not %s",
              c->configuration->name, c->seed, output, tern_shape_text(&shape).text, TERN_SHAPE_OF(expected));
    tern_array actual = tern_array_dense(info->type, tern_allocate(t->graph->job, (int64_t)info->bytes, 1), &shape);
    cr_assert_eq(tern_engine_read(engine, output, actual.data, info->bytes, NULL), TERN_OK);
    TERN_EACH_INDEX (index, &shape) {
        double got = tern_array_real(&actual, index.at), want = tern_array_real(expected->constant, index.at);
        bool close = tern_is_real(expected) && isfinite(want) && fabs(got - want) <= t->tolerance * fmax(1, fabs(want));
        if (!close && got != want && !(isnan(got) && isnan(want)))
            cr_assert_fail("%s, seed %d: output %d (%s) has %.9g at element %lld, not %.9g", c->configuration->name,
                           c->seed, output, TERN_SHAPE_OF(expected), got,
                           (long long)tern_view_offset(&actual.view, index.at), want);
    }
}

static void compare(tern_job *job, void *context) {
    comparison *c = context;
    trial expected = build_trial(c, tern_graph_create(job, tern_reference_evaluate), true);
    tern_engine_options options = c->configuration->options;
    if (options.precision == TERN_PRECISION_FP16) expected.tolerance = 1e-2; /* Each operand is off by up to 5e-4. */
    tern_engine *engine;
    tern_error error;
    tern_status status = tern_engine_create_from(build_for_engine, c, &options, &engine, &error);
    for (int i = 0; i < expected.input_count && status == TERN_OK; i++)
        status = tern_engine_write(engine, i, expected.inputs[i].data, tern_engine_input(engine, i)->bytes, &error);
    for (int run = 0; run < 2 && status == TERN_OK; run++)
        status = tern_engine_run(engine, &error); /* The second finds a used arena. */
    if (status != TERN_OK) tern_stop(job, status, "%s", error.message);

    for (int i = 0; i < tern_engine_output_count(engine); i++) compare_output(c, &expected, engine, i);
    for (int i = 0; tern_engine_step(engine, i); i++)
        c->steps_seen += strcmp(tern_engine_step(engine, i)->primitive, tern_op_name(c->primitive)) == 0;
    c->steps_run += tern_engine_describe(engine)->step_count;
    tern_engine_destroy(engine);
}

void run_trials(int configuration, void (*build)(trial *t), tern_op primitive, int seeds) {
    comparison c = {&configurations[configuration], build, primitive, 0, 0, 0};
    use_baseline_kernels = c.configuration->baseline_kernels;
    spy = c.configuration->vulkan;
    enum { FEW_SEEDS = 6 }; /* Each of so few is a case of its own. */
    int divisor = c.configuration->seed_divisor;
    if (seeds > FEW_SEEDS && divisor > 1) {
        /* The rows with the fewest take the last seeds, so that they add to the others. */
        c.seed = divisor > 3 ? seeds - (int)tern_divide_up(seeds, divisor) : 0;
        seeds = divisor > 3 ? seeds : (int)tern_divide_up(seeds, divisor);
    }
    int trials = 0,
        step_budget = divisor > 1 && seeds > FEW_SEEDS ? 540 / divisor : INT32_MAX; /* For tests of whole networks. */
    for (; c.seed < seeds && c.steps_run < step_budget; c.seed++, trials++) {
        tern_pool pool = {0};
        tern_error error;
        cr_assert_eq(tern_attempt(&pool, compare, &c, &error), TERN_OK, "%s, seed %d: %s", c.configuration->name,
                     c.seed, error.message);
        tern_pool_free(&pool);
    }
    cr_assert_geq(c.steps_seen, trials / 2, "only %d steps were %s", c.steps_seen, tern_op_name(primitive));
    expect_no_leaks();
}
