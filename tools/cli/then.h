/* The second stage that --then or --reidentify asks for. */
#ifndef TERN_CLI_THEN_H
#define TERN_CLI_THEN_H

#include "common/loaded.h"

/* NULL if there is none. It loads the model once, and keeps it. */
const tern_second_stage *second_stage_of(const arguments *args);

/* Quits unless the engine's second stage, if --then gave it one, is a classifier that the labels fit. */
void check_second_stage(const arguments *args, const loaded *l);

/* Warns, once, if a box that `matters` had no crop for want of room. */
tern_second_result read_second_result(const loaded *l, int number, int class_index, bool matters);

/* What --then's classifier said of a box. It is absent if the box had no crop, or there is no classifier. */
typedef struct second_opinion {
    int class_index;
    float score;
    bool is_present;
} second_opinion;

/* `number` is the box's place among the detections, and `class_index` is the detector's class for it. */
second_opinion read_second_opinion(const arguments *args, const loaded *l, int number, int class_index);

/* The text lasts until the next label is asked for. */
const char *second_label(const second_opinion *opinion);

/* These two print nothing if there is none. The first prints a member of an object, and a comma after it. */
void print_json_second_opinion(const second_opinion *opinion);
void print_second_opinion(const second_opinion *opinion);

#endif
