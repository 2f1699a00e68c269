/* Loads a second stage's model and labels, and prints what it says of each box. */
#include "then.h"

#include "common/output.h"
#include "labels.h"
#include "onnx/file/model.h"

static tern_second_stage stage;
static tern_labels *names;
static tern_error error;

const tern_second_stage *second_stage_of(const arguments *args) {
    if (!args->then) {
        return NULL;
    }
    if (!stage.model) {
        tern_model *model;
        check(tern_model_load_file(args->then, &model, &error), &error);
        for (int i = 0; i < model->mapping_count; i++) {
            protect_input(model->mappings[i].path);
        }
        stage = args->second_stage;
        stage.model = model;
    }
    return &stage;
}

static bool is_wanted(int class_index) {
    for (int i = 0; i < stage.class_count; i++) {
        if (stage.classes[i] == class_index) {
            return true;
        }
    }
    return stage.class_count == 0;
}

static void warn_once_of_room(const loaded *l) {
    static bool has_warned;
    if (!has_warned) {
        fprintf(stderr, "tern: warning: only a frame's best %d boxes get the second stage; raise --then-boxes\n",
                l->head.second_stage.most_boxes);
    }
    has_warned = true;
}

tern_second_result read_second_result(const loaded *l, int number, int class_index, bool matters) {
    tern_second_result result;
    check(tern_engine_second_result(l->engine, 0, number, &result, &error), &error);
    if (!result.values && matters && is_wanted(class_index)) {
        warn_once_of_room(l);
    }
    return result;
}

void check_second_stage(const arguments *args, const loaded *l) {
    const tern_second_stage_info *info = &l->head.second_stage;
    if (!args->then || args->reidentifies || names) {
        return;
    }
    if (!info->has_classes) {
        quit(EXIT_MODEL_REFUSED, "model refused: the second stage's first output is not a list of two or more scores");
    }
    check(tern_labels_load(stage.model, args->then_labels, info->value_count, &names, &error), &error);
}

second_opinion read_second_opinion(const arguments *args, const loaded *l, int number, int class_index) {
    if (!args->then || args->reidentifies) {
        return (second_opinion){0};
    }
    tern_second_result result = read_second_result(l, number, class_index, true);
    return (second_opinion){result.class_index, result.score, .is_present = result.values != NULL};
}

const char *second_label(const second_opinion *opinion) {
    return label_of(names, opinion->class_index);
}

void print_json_second_opinion(const second_opinion *opinion) {
    if (opinion->is_present) {
        printf("\"then\": {\"class\": %d, \"score\": %.6f, \"label\": ", opinion->class_index, opinion->score);
        print_json_text(stdout, second_label(opinion));
        fputs("}, ", stdout);
    }
}

void print_second_opinion(const second_opinion *opinion) {
    if (opinion->is_present) {
        fputs(", then ", stdout);
        print_text(stdout, second_label(opinion));
        printf(" %.1f%%", 100 * opinion->score);
    }
}
