/* What a detector's graph shows about its outputs. A shape is never evidence. */
#ifndef TERN_VISION_EVIDENCE_H
#define TERN_VISION_EVIDENCE_H

#include "vision/families.h"
#include "vision/geometry.h"

/* Finds every field from the graph alone. `extras` is what the metadata says follows the classes, if anything.
 * Returns NULL, or what is left in doubt. */
const char *tern_read_fields(const tern_head_source *source, tern_extras extras, tern_fields *fields);

/* For fields that were taken on trust, and whose tables exist. Returns NULL, or how the graph contradicts them. */
const char *tern_contradiction(const tern_head_source *source, const tern_fields *fields);

/* Traces the first column of a field that is present. */
tern_origin tern_origin_of(const tern_head_source *source, const tern_fields *fields, tern_columns columns);

/* How many classes a column of class numbers tells apart, or 0 if the graph does not show it. */
int64_t tern_count_categories(const tern_head_source *source, const tern_fields *fields);

/* Of the fields' box. It is untraced unless its four columns lie side by side. */
tern_geometry tern_geometry_of(const tern_head_source *source, const tern_fields *fields);

#endif
