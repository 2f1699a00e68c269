/* `tern plan`: shows the back end, the memory and the steps that a model would have, without running it. */
#include "camera.h"
#include "common/output.h"
#include "report.h"

typedef const tern_tensor_info *tensor_getter(const tern_engine *engine, int index);

static void print_tensors(const tern_engine *engine, const char *heading, tensor_getter *get) {
    const tern_tensor_info *tensor;
    for (int i = 0; (tensor = get(engine, i)); i++) {
        printf("%-9s %s %s  ", heading, tern_type_name(tensor->type), tern_shape_text(&tensor->shape).text);
        if (tensor->variable_axis >= 0) {
            printf("(at most, on axis %d)  ", tensor->variable_axis);
        }
        print_text(stdout, tensor->name);
        putchar('\n');
    }
}

static void print_json_tensors(const tern_engine *engine, const char *member, tensor_getter *get) {
    const tern_tensor_info *tensor;
    printf(",\n \"%s\": [", member);
    for (int i = 0; (tensor = get(engine, i)); i++) {
        printf("%s{\"variable_axis\": %d, ", i ? ", " : "", tensor->variable_axis);
        print_json_tensor(stdout, tensor, &tensor->shape);
        putchar('}');
    }
    putchar(']');
}

/* Lists each plan's inputs, and leaves the same one in use. */
static void print_plans(tern_engine *engine, bool as_json) {
    const tern_engine_info *info = tern_engine_describe(engine);
    int in_use = info->plan;
    for (int plan = 0; plan < info->plan_count; plan++) {
        tern_engine_use_plan(engine, plan, NULL);
        if (as_json) {
            printf("%s{\"step_count\": %d, \"most_batch\": %d", plan ? ",\n  " : "", info->step_count,
                   info->most_batch);
            print_json_tensors(engine, "inputs", tern_engine_input);
            putchar('}');
            continue;
        }
        printf("plan %-4d %d steps", plan, info->step_count);
        for (int i = 0; i < tern_engine_input_count(engine); i++) {
            printf(", %s", tern_shape_text(&tern_engine_input(engine, i)->shape).text);
        }
        if (info->most_batch) {
            printf(", for any batch up to %d", info->most_batch);
        }
        puts(plan == in_use ? "; shown below" : "");
    }
    tern_engine_use_plan(engine, in_use, NULL);
}

static void plan(const arguments *given) {
    arguments args = *given;
    args.engine.plan_only = args.engine.board != NULL;
    loaded l = args.decoder.capacity > 0 ? load_decoder(&args, load_model(&args)) : load_as_asked(&args, false);
    if (args.json) {
        putchar('{');
        print_json_backend(stdout, l.info);
        fputs(",\n ", stdout);
        printf("\"dispatches\": %d, \"finishing_dispatches\": %d, ", l.info->dispatch_count,
               l.info->finishing_dispatch_count);
        print_json_memory(l.info);
        print_json_tensors(l.engine, "inputs", tern_engine_input);
        print_json_tensors(l.engine, "outputs", tern_engine_output);
        fputs(",\n \"plans\": [", stdout);
        print_plans(l.engine, true);
        fputs("],\n ", stdout);
        print_json_steps(l.engine, NULL);
        puts("}");
    } else {
        uint64_t flops = 0;
        uint64_t bytes = 0;
        for (int i = 0; i < l.info->step_count; i++) {
            flops += tern_engine_step(l.engine, i)->flops;
            bytes += tern_engine_step(l.engine, i)->bytes;
        }
        print_backend(stdout, l.info);
        printf("why       %s\n", l.info->reason);
        print_vision(stdout, &l.head);
        if (l.info->plan_count > 1 || l.info->most_batch) {
            print_plans(l.engine, false);
        }
        print_tensors(l.engine, "input", tern_engine_input);
        print_tensors(l.engine, "output", tern_engine_output);
        print_memory(l.info);
        if (l.info->memory_limit) {
            printf("fits      in %.0f%% of the limit of %.0f MiB\n",
                   100.0 * (double)l.info->total_bytes / (double)l.info->memory_limit, mebibytes(l.info->memory_limit));
        }
        printf("work      %d steps, %.3g GFLOP, %.1f MiB read and written\n", l.info->step_count, (double)flops / 1e9,
               mebibytes(bytes));
        if (l.info->dispatch_count) {
            printf("launches  %d dispatches, and %d more that finish split reductions\n",
                   l.info->dispatch_count - l.info->finishing_dispatch_count, l.info->finishing_dispatch_count);
        }
        print_steps(l.engine, NULL);
    }
    if (l.decoder) {
        tern_decoder_destroy(l.decoder);
    } else {
        tern_engine_destroy(l.engine);
    }
}

const command plan_command = {
    "tern plan",
    PLAN,
    "MODEL",
    "show the back end chosen and why, the memory, and every step",
    "Shows which back end would run the model and why, its inputs and outputs, the memory that it takes,\n"
    "and every step of a run. With --board no device is opened, so a PC can plan for a board.",
    plan};
