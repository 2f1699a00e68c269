/* Some detectors take their picture's size as an input, to scale their boxes with. An engine with a head tells them the
 * size of the model's own input, since the head itself takes the boxes back to the frame. */
#ifndef TERN_VISION_SIZE_INPUTS_H
#define TERN_VISION_SIZE_INPUTS_H

#include "vision/tables.h"

enum { TERN_MOST_SIZE_INPUTS = 4 };

typedef struct tern_size_inputs {
    tern_known_pair pairs[TERN_MOST_SIZE_INPUTS];
    int ports[TERN_MOST_SIZE_INPUTS]; /* Among the graph's inputs. */
    int count;
    bool has_rtdetr_name; /* Whether one is "orig_target_sizes". */
    bool has_paddle_name; /* Whether one is "scale_factor". */
} tern_size_inputs;

/* Whether it has one of the names that exporters give such inputs, and two numbers for each image. */
bool tern_is_size_input(const tern_tensor_info *input);

/* Refuses a constant for such an input, unless the engine would give the same. Another would scale the boxes twice. */
void tern_check_fixed_size(tern_job *job, const tern_tensor_info *input, const tern_array *constant,
                           const int64_t *size);

/* Gives what the model takes. `size` is the width and the height of its picture. */
tern_value *tern_add_size_input(tern_graph *graph, tern_size_inputs *inputs, const tern_tensor_info *input,
                                const tern_shape *shape, const int64_t *size);

/* Swaps the two numbers of every pair. */
void tern_swap_size_inputs(tern_graph *graph, tern_size_inputs *inputs);

/* Exporters differ on whether the width or the height comes first. This sees which of the two scales a column of x
 * coordinates, and puts the width there. The tracer must have the inputs' pairs. */
void tern_order_size_inputs(tern_tracer *tracer, tern_size_inputs *inputs, const tern_box_table *table,
                            int64_t x_column, const int64_t *size);

#endif
