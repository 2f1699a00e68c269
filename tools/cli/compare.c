/* `tern compare`: runs a model as asked (the subject) and on the CPU in FP32 (the reference), and compares the inner
 * tensors of the two runs, to find the first layer that departs. */
#include "common/loaded.h"
#include "common/output.h"
#include "report.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct finding {
    const tern_inner_info *tensor;
    const tern_step_info *step;
    double error;   /* The largest, as a share of `largest`. It is infinite if only one side is finite. */
    double largest; /* Of the CPU's finite values. */
} finding;

static loaded run_once(const arguments *args) {
    loaded l = load(args, false);
    make_host_tensors(&l);
    fill_with_noise(&l);
    infer(&l);
    return l;
}

static float *read_inner(const loaded *l, int index, size_t count) {
    tern_error error;
    float *values = allocate(count, sizeof *values);
    check(tern_engine_read_inner(l->engine, index, values, count, &error), &error);
    return values;
}

/* Finds the tensor of the same name and shape, or gives -1. The two back ends may fuse different layers, so each has
 * tensors that the other never stores. */
static int find_twin(const loaded *l, const tern_inner_info *tensor) {
    const tern_inner_info *other;
    for (int i = 0; (other = tern_engine_inner(l->engine, i)); i++) {
        if (strcmp(other->name, tensor->name) == 0 && tern_shape_equal(&other->shape, &tensor->shape)) {
            return i;
        }
    }
    return -1;
}

static finding measure(const loaded *subject, int index, const loaded *reference, int twin) {
    finding f = {.tensor = tern_engine_inner(subject->engine, index)};
    size_t count = (size_t)tern_shape_elements(&f.tensor->shape);
    float *got = read_inner(subject, index, count);
    float *want = read_inner(reference, twin, count);
    double worst = 0;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(want[i])) {
            f.largest = fmax(f.largest, fabsf(want[i]));
        }
        if (got[i] == want[i] || (isnan(got[i]) && isnan(want[i]))) {
            continue;
        }
        worst = isfinite(got[i]) && isfinite(want[i]) ? fmax(worst, fabs((double)got[i] - want[i])) : INFINITY;
    }
    f.step = tern_engine_step(subject->engine, f.tensor->step);
    f.error = f.largest > 0 ? worst / f.largest : worst;
    free(got);
    free(want);
    return f;
}

/* A quantised model needs a loose tolerance too: a last bit can tip a value to the next int8, and later layers
 * spread that. */
static double usual_tolerance(const loaded *l) {
    return l->info->precision == TERN_PRECISION_FP16 || l->info->is_quantised ? 0.05 : 0.001;
}

/* An int8 model is quantised on the CPU too, so that run is not called FP32. */
static const char *name_of_reference(const arguments *args, const loaded *reference) {
    const char *way = reference->info->is_quantised ? "the CPU's in 8 bits" : "the CPU's in FP32";
    return args->against ? format_text("%s, for the other model", way) : way;
}

/* Two identical runs would agree, which would prove nothing. */
static void refuse_comparing_with_itself(const arguments *args, const loaded *subject) {
    const tern_engine_info *info = subject->info;
    if (args->against || strcmp(info->backend, "cpu") != 0 || info->precision != TERN_PRECISION_FP32) {
        return;
    }
    bool wanted_halves = args->engine.precision == TERN_PRECISION_FP16;
    quit(EXIT_BAD_USAGE, "%sboth runs would be the same model on the CPU in %s; %s",
         wanted_halves ? "this processor has no FP16 arithmetic, so " : "", info->is_quantised ? "8 bits" : "FP32",
         info->is_quantised ? "give the float model with --against, or name a GPU's --backend"
                            : "name a GPU's --backend, or give another model with --against");
}

static void print_as_json(const loaded *l, const finding *findings, int count, const finding *first, double tolerance) {
    putchar('{');
    print_json_backend(stdout, l->info);
    printf(",\n \"tolerance\": %g, \"first_departure\": %s,\n \"tensors\": [", tolerance,
           first ? format_text("%d", (int)(first - findings)) : "null");
    for (const finding *f = findings; f < findings + count; f++) {
        printf("%s\n  {\"step\": %d, \"node\": ", f > findings ? "," : "", f->tensor->step);
        print_json_text(stdout, f->step->name);
        fputs(", \"name\": ", stdout);
        print_json_text(stdout, f->tensor->name);
        printf(", \"type\": \"%s\", \"largest\": %.6g, \"error\": %s}", tern_type_name(f->tensor->type), f->largest,
               isfinite(f->error) ? format_text("%.3g", f->error) : "null");
    }
    puts("]}");
}

static void print_as_text(const loaded *l, const finding *findings, int count, const finding *first, double tolerance,
                          const char *reference) {
    print_backend(stdout, l->info);
    printf("\nstep  type      largest      error  tensor\n");
    for (const finding *f = findings; f < findings + count; f++) {
        printf("%4d  %-7s %9.3g %10.2e%c ", f->tensor->step, tern_type_name(f->tensor->type), f->largest, f->error,
               f->error > tolerance ? '!' : ' ');
        print_text(stdout, f->tensor->name);
        putchar('\n');
    }
    if (!first) {
        printf("\nAll %d tensors are within %g of %s.\n", count, tolerance, reference);
        return;
    }
    printf("\nThe first to depart is step %d (%s), of node '", first->tensor->step, first->step->primitive);
    print_text(stdout, first->step->name);
    printf("': %s.\n", isfinite(first->error) ? format_text("it is off by %.2g of its largest value", first->error)
                                              : "it is finite in only one of the two runs");
    if (l->info->precision == TERN_PRECISION_FP16) {
        puts("Try keeping that node in FP32, with --fp32 NODE.");
    }
}

static void compare(const arguments *given) {
    arguments args = *given;
    args.engine.keep_inner_tensors = true;
    loaded subject = run_once(&args);
    refuse_comparing_with_itself(&args, &subject);
    if (args.against) {
        args.operands[0] = args.against;
    }
    args.engine.fp32_node_count = 0; /* The other model may not have those nodes. */
    args.engine.backend = "cpu";
    args.engine.precision = TERN_PRECISION_FP32;
    args.engine.cache_path = NULL;
    loaded reference = run_once(&args);

    int count = 0;
    while (tern_engine_inner(subject.engine, count)) {
        count++;
    }
    finding *findings = allocate((size_t)count, sizeof *findings);
    finding *first = NULL;
    double tolerance = args.tolerance > 0 ? args.tolerance : usual_tolerance(&subject);
    int found = 0;
    for (int i = 0; i < count; i++) {
        int twin = find_twin(&reference, tern_engine_inner(subject.engine, i));
        if (twin < 0 || tern_engine_inner(subject.engine, i)->step < 0) {
            continue;
        }
        findings[found] = measure(&subject, i, &reference, twin);
        if (!first && findings[found].error > tolerance) {
            first = &findings[found];
        }
        found++;
    }
    if (found == 0) {
        quit(EXIT_FAILED, "the two runs store no tensor of the same name and shape, so nothing was compared");
    }
    const char *reference_name = name_of_reference(&args, &reference);
    if (args.json) {
        print_as_json(&subject, findings, found, first, tolerance);
    } else {
        print_as_text(&subject, findings, found, first, tolerance, reference_name);
    }
    tern_engine_destroy(subject.engine);
    tern_engine_destroy(reference.engine);
    free(findings);
    if (first) {
        quit(EXIT_FAILED, "the results depart from %s", reference_name);
    }
}

const command compare_command = {
    "tern compare",
    COMPARE,
    "MODEL",
    "find the first layer that departs from the CPU in FP32",
    "Runs the model on a back end and in a precision, and again on the CPU in FP32, and sets the tensors that\n"
    "both store side by side. The steps and kernels are those of an ordinary run. An error is the largest\n"
    "difference, as a share of the largest value. Inputs without a file get noise, but real ones show more.\n"
    "To see what quantising cost, give the float model with --against.\n"
    "A quantised model has FP16's tolerance. The exit status is 1 if any tensor departs.",
    compare};
