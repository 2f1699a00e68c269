/* A detector's output, seen as a table with a row for each box. */
#ifndef TERN_VISION_TABLES_H
#define TERN_VISION_TABLES_H

#include "vision/fields.h"
#include "vision/provenance.h"

/* The first axis may be the batch. Any axis that is neither that, the rows nor the columns has a size of 1. */
typedef struct tern_box_table {
    tern_value *value; /* NULL if there is no such table. */
    int row_axis;
    int column_axis; /* -1 if there is one column. */
    int64_t images, rows, columns;
} tern_box_table;

/* What is asked of a table. A size of 0 takes any. */
typedef struct tern_table_size {
    int64_t batch, rows, columns;
    bool prefers_columns_first; /* Where both ways fit, as when there are as many rows as columns. */
} tern_table_size;

/* The first reads an output with its rows along a given axis. The second tries each axis. */
tern_box_table tern_table_along(tern_value *output, int64_t batch, int row_axis);
tern_box_table tern_find_table(tern_value *output, tern_table_size size);

static inline bool tern_has_columns_first(const tern_box_table *table) {
    return table->column_axis >= 0 && table->column_axis < table->row_axis;
}

/* As reals [images, rows, columns], with zeros in any rows past a count. */
tern_value *tern_table_as_rows(tern_graph *graph, const tern_box_table *table);

/* The `number`th of a fixed series of choices, which spreads over the rows of any table. */
int64_t tern_sample_choice(int number);

/* Traces a column in the row of the tracer's choice. */
tern_origin tern_trace_cell(tern_tracer *tracer, const tern_box_table *table, int64_t column);

/* What a column means, from a row that is not just filler. The value of a whole number is the largest that was seen. */
tern_origin tern_trace_column(tern_tracer *tracer, const tern_box_table *table, int64_t column);

#endif
