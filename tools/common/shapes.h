/* From --shape and the input files to an engine's plans. `files` has an array for each of the model's inputs, whose
 * `data` is NULL if it has no file. */
#ifndef TERN_COMMON_SHAPES_H
#define TERN_COMMON_SHAPES_H

#include "base/array.h"

/* Replaces the options' shapes, which are as --shape gave them, with a plan for each time that an input was named. An
 * input that was named once has that shape in every plan. One that was not takes its file's, or a batch of 1 if nothing
 * else in its shape is open. */
void list_plans(tern_engine_options *options, const tern_model *model, const tern_array *files);

/* Has the engine use the first plan that fits the files. `batch` is its rows, or 0 to take those from the files. */
void choose_plan(tern_engine *engine, const tern_model *model, const tern_array *files, int batch);

#endif
