/* The families of detectors: where each usually has its fields, and how a model's outputs are matched to those. */
#ifndef TERN_VISION_FAMILIES_H
#define TERN_VISION_FAMILIES_H

#include "vision/heads.h"

/* What a family's outputs are, for messages. */
const char *tern_family_takes(tern_head_family family);

/* What follows the classes in a row: nothing, a mask's coefficients, key points or an angle. */
typedef struct tern_extras {
    tern_field field;
    int64_t columns; /* 0 if there are none. */
} tern_extras;

/* Goes by the outputs' shapes, so it proves nothing. Returns false if they do not fit the family. */
bool tern_usual_fields(const tern_head_source *source, tern_head_family family, tern_extras extras,
                       tern_fields *fields);

/* The table of an output that has some of the fields. Its value is NULL if the output does not have that shape. */
tern_box_table tern_table_of(const tern_head_source *source, const tern_fields *fields, int output);

/* The output that a segmenter's masks are mixed from, [N, C, H, W]; or NULL. */
tern_value *tern_find_prototypes(const tern_head_source *source);

/* The coarsest stride, if the grids from stride 8 on have this many cells in all; or 0. */
int tern_coarsest_stride(const tern_head_source *source, int64_t cells);

/* Whether an output's name has a part, in any letter case. */
bool tern_output_is_named(const tern_head_source *source, int output, const char *part);
bool tern_has_output_named(const tern_head_source *source, const char *part);

/* Whether the outputs are just `scores` and `boxes`, as pytorch-ssd and the face detectors made from it name them. */
bool tern_is_pytorch_ssd(const tern_head_source *source);

/* What the first element of a tensor is. */
tern_meaning tern_meaning_of(const tern_head_source *source, const tern_value *value);

#endif
