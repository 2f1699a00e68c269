/* Prints an engine's back end, head, memory and steps, as text or as JSON. */
#include "report.h"

#include "base/shape.h"
#include "common/output.h"
#include "vision/description.h"

const char *precision_name(const tern_engine_info *info) {
    return info->precision == TERN_PRECISION_FP16 ? "fp16" : "fp32";
}

void print_backend(FILE *file, const tern_engine_info *info) {
    fprintf(file, "back end  %s (%s), %s", info->backend, info->device_name, precision_name(info));
    if (info->device.kind == TERN_DEVICE_CPU) {
        fprintf(file, ", %d thread%s", info->threads, info->threads == 1 ? "" : "s");
    }
    fputc('\n', file);
    if (*info->details) {
        fprintf(file, "details   %s\n", info->details);
    }
}

static const char *basis_text(tern_basis basis) {
    static const char *const texts[] = {[TERN_BASIS_NONE] = "a guess",
                                        [TERN_BASIS_CALLER] = "as asked",
                                        [TERN_BASIS_DESCRIPTION] = "from the file's description",
                                        [TERN_BASIS_METADATA] = "from Ultralytics' metadata",
                                        [TERN_BASIS_GRAPH] = "from the graph",
                                        [TERN_BASIS_USUAL] = "the usual, which the file does not confirm"};
    return texts[basis];
}

static void print_head(FILE *file, const tern_head_info *head) {
    fprintf(file, "head      %s", tern_head_words[head->family]);
    if (*head->fields) {
        fprintf(file, ": %s in %s, %s NMS", head->fields, tern_units_words[head->units],
                head->needs_nms ? "with" : "needs no");
    }
    fprintf(file, " (%s)\n", basis_text(head->head_basis));
}

static void print_preparation(FILE *file, const char *title, const tern_head_info *head) {
    const tern_preparation *p = &head->preparation;
    fprintf(file, "%-9s %dx%d, %s", title, head->width, head->height, tern_fit_words[p->fit]);
    if (p->fit == TERN_FIT_CROP) {
        fprintf(file, " of %g", p->crop_share ? p->crop_share : 1);
    } else if (p->fit != TERN_FIT_STRETCH) {
        fprintf(file, " on %g", p->padding);
    }
    fprintf(file, ", %s, %s", tern_shrinking_words[p->shrinking], tern_order_words[p->bgr ? 1 : 0]);
    if (p->scale > 0 && p->scale < 1) {
        fprintf(file, ", scale 1/%g", 1 / p->scale);
    } else {
        fprintf(file, ", scale %g", p->scale ? p->scale : 1);
    }
    if (p->mean[0] != 0 || p->mean[1] != 0 || p->mean[2] != 0) {
        fprintf(file, ", mean %g,%g,%g", p->mean[0], p->mean[1], p->mean[2]);
    }
    bool all_ones = p->deviation[0] == 1 && p->deviation[1] == 1 && p->deviation[2] == 1;
    if (p->deviation[0] != 0 && !all_ones) {
        fprintf(file, ", std %g,%g,%g", p->deviation[0], p->deviation[1], p->deviation[2]);
    }
    fprintf(file, " (%s)\n", basis_text(head->preparation_basis));
}

void print_vision(FILE *file, const tern_head_info *head) {
    if (head->family) {
        print_head(file, head);
    }
    if (head->preparation_basis) {
        print_preparation(file, "picture", head);
    }
    const tern_second_stage_info *stage = &head->second_stage;
    if (stage->most_boxes > 0) {
        tern_head_info second = {.width = stage->width,
                                 .height = stage->height,
                                 .preparation = stage->preparation,
                                 .preparation_basis = stage->preparation_basis};
        print_preparation(file, "crops", &second);
    }
}

void print_memory(const tern_engine_info *info) {
    bool small = info->total_bytes < 1 << 20;
    double unit = small ? 1 << 10 : 1 << 20;
    printf("memory    %.1f %s: weights %.1f, tables %.1f, arena %.1f (%.1f live at once), I/O %.1f\n",
           (double)info->total_bytes / unit, small ? "KiB" : "MiB", (double)info->weight_bytes / unit,
           (double)info->table_bytes / unit, (double)info->arena_bytes / unit, (double)info->peak_live_bytes / unit,
           (double)info->io_bytes / unit);
}

void print_steps(const tern_engine *engine, const double *step_ms) {
    int count = tern_engine_describe(engine)->step_count;
    double total = 0;
    for (int i = 0; i < count && step_ms; i++) {
        total += step_ms[i];
    }
    printf("\nstep %s %-38s %-16s %-7s %-14s node\n", step_ms ? "      ms  share GFLOP/s " : "    MFLOP     KiB ",
           "operation", "output", "type", "kernel");
    for (int i = 0; i < count; i++) {
        const tern_step_info *step = tern_engine_step(engine, i);
        char operation[300] = "";
        tern_append(operation, sizeof operation, "%s %s", step->primitive, step->detail);
        if (step_ms) {
            printf("%4d %8.3f %5.1f%% %7.1f ", i, step_ms[i], 100 * step_ms[i] / total,
                   step->flops ? (double)step->flops / step_ms[i] / 1e6 : 0);
        } else {
            printf("%4d %9.1f %7.0f ", i, (double)step->flops / 1e6, (double)step->bytes / 1024);
        }
        printf(" %-38s %-16s %-7s %-14s ", operation, tern_shape_text(&step->shape).text, tern_type_name(step->type),
               step->kernel);
        print_text(stdout, step->name);
        putchar('\n');
    }
}

static void print_member(FILE *file, const char *name, const char *text) {
    fprintf(file, "\"%s\": ", name);
    print_json_text(file, text);
    fputs(", ", file);
}

void print_json_backend(FILE *file, const tern_engine_info *info) {
    print_member(file, "backend", info->backend);
    print_member(file, "device", info->device_name);
    print_member(file, "details", info->details);
    print_member(file, "board", info->board);
    print_member(file, "reason", info->reason);
    print_member(file, "precision", precision_name(info));
    fputs("\"warnings\": [", file);
    for (int i = 0; i < info->warning_count; i++) {
        fputs(i ? ", " : "", file);
        print_json_text(file, info->warnings[i]);
    }
    fprintf(file, "], \"fallbacks\": %d, \"threads\": %d", info->fallback_count, info->threads);
}

void print_json_memory(const tern_engine_info *info) {
    printf("\"weight_bytes\": %zu, \"table_bytes\": %zu, \"arena_bytes\": %zu, \"peak_live_bytes\": %zu, \"io_bytes\": "
           "%zu, \"total_bytes\": %zu, \"memory_limit\": %zu",
           info->weight_bytes, info->table_bytes, info->arena_bytes, info->peak_live_bytes, info->io_bytes,
           info->total_bytes, info->memory_limit);
}

void print_json_steps(const tern_engine *engine, const double *step_ms) {
    fputs("\"steps\": [", stdout);
    for (int i = 0; i < tern_engine_describe(engine)->step_count; i++) {
        const tern_step_info *step = tern_engine_step(engine, i);
        printf("%s\n  {", i ? "," : "");
        print_member(stdout, "name", step->name);
        print_member(stdout, "primitive", step->primitive);
        print_member(stdout, "detail", step->detail);
        print_member(stdout, "kernel", step->kernel);
        print_member(stdout, "input_type", tern_type_name(step->input_type));
        print_member(stdout, "type", tern_type_name(step->type));
        printf("\"dispatches\": %d, ", step->dispatches);
        if (step_ms) {
            printf("\"median_ms\": %.5f, ", step_ms[i]);
        }
        printf("\"flops\": %llu, \"bytes\": %llu, \"shape\": ", (unsigned long long)step->flops,
               (unsigned long long)step->bytes);
        print_json_shape(stdout, &step->shape);
        putchar('}');
    }
    putchar(']');
}

void print_json_tensor(FILE *file, const tern_tensor_info *tensor, const tern_shape *shape) {
    print_member(file, "name", tensor->name);
    print_member(file, "type", tern_type_name(tensor->type));
    fputs("\"shape\": ", file);
    print_json_shape(file, shape);
}
