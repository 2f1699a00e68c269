/* Whether four columns of a table are a box, and of which form, order and units.
 *
 * A detector predicts offsets from a grid of anchors. So if its layers' results are all taken to be 0, its boxes are
 * the anchors: their centres cover the picture, row by row, and their sizes do not depend on where they lie. This
 * samples some rows with vision/provenance.h, and tests just that. */
#ifndef TERN_VISION_GEOMETRY_H
#define TERN_VISION_GEOMETRY_H

#include "vision/tables.h"

typedef enum tern_box_finding {
    TERN_BOX_UNTRACED,  /* They do not come from learned layers, as far as a trace shows. */
    TERN_BOX_UNDECODED, /* They come from convolutions, but no grid has been added. */
    TERN_BOX_OF_QUERY,  /* They come from GEMMs with no grid, as the first DETR's do. */
    TERN_BOX_STRANGE,   /* They follow a grid, but not as a box in pixels or in shares does. */
    TERN_BOX_FOUND
} tern_box_finding;

/* But for the finding, the members are set only if a box was found. */
typedef struct tern_geometry {
    tern_box_finding finding;
    tern_field columns[4];
    tern_box_units units;
    bool is_selected; /* Whether the model has chosen among its boxes, by NMS or top-k. */
} tern_geometry;

/* `size` is the width and the height of the model's input. */
tern_geometry tern_find_geometry(tern_tracer *tracer, const tern_box_table *table, int64_t first_column,
                                 const int64_t *size);

/* Whether a column follows one coordinate of the boxes, as a key point's does. `along` is the column of a box's x or
 * y, and `extent` is the picture's along that axis, in the boxes' units. */
bool tern_follows_boxes(tern_tracer *tracer, const tern_box_table *table, int64_t column, int64_t along, double extent);

#endif
