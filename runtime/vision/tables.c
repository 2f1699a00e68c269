/* Finds the axes of a detector's output that are its rows and its columns, and traces its cells. */
#include "vision/tables.h"

#include "graph/build.h"
#include <math.h>

tern_box_table tern_table_along(tern_value *output, int64_t batch, int row_axis) {
    const tern_box_table none = {0};
    if (tern_elements(output) == 0 || (output->count && output->count_axis != row_axis)) {
        return none;
    }
    bool has_batch_axis = row_axis > 0 && tern_dim(output, 0) == batch;
    tern_box_table table = {.value = output,
                            .row_axis = row_axis,
                            .column_axis = -1,
                            .images = has_batch_axis ? batch : 1,
                            .rows = tern_dim(output, row_axis),
                            .columns = 1};
    for (int axis = has_batch_axis ? 1 : 0; axis < tern_rank(output); axis++) {
        if (axis == row_axis || tern_dim(output, axis) == 1) {
            continue;
        }
        if (table.column_axis >= 0) {
            return none;
        }
        table.column_axis = axis;
        table.columns = tern_dim(output, axis);
    }
    return table.columns <= TERN_MOST_COLUMNS ? table : none;
}

tern_box_table tern_find_table(tern_value *output, tern_table_size size) {
    tern_box_table best = {0};
    for (int axis = 0; axis < tern_rank(output); axis++) {
        tern_box_table table = tern_table_along(output, size.batch, axis);
        bool rows_fit = size.rows == 0 || table.rows == size.rows;
        bool columns_fit = size.columns == 0 || table.columns == size.columns;
        if (!table.value || !rows_fit || !columns_fit) {
            continue;
        }
        bool keeps_images_apart = table.images > best.images;
        bool is_preferred = table.images == best.images && tern_has_columns_first(&table) == size.prefers_columns_first;
        if (keeps_images_apart || is_preferred) {
            best = table;
        }
    }
    return best;
}

tern_value *tern_table_as_rows(tern_graph *graph, const tern_box_table *table) {
    tern_value *reals = tern_cast(graph, tern_fill_unused_rows(graph, table->value, 0), TERN_FLOAT32);
    if (!tern_has_columns_first(table)) {
        return tern_reshape(graph, reals, TERN_SHAPE(table->images, table->rows, table->columns));
    }
    tern_value *by_column = tern_reshape(graph, reals, TERN_SHAPE(table->images, table->columns, table->rows));
    return tern_swap_axes(graph, by_column, 1, 2);
}

/* The top 30 bits of SplitMix64's mixing function. */
int64_t tern_sample_choice(int number) {
    uint64_t bits = (uint64_t)number * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return (int64_t)(bits >> 34);
}

tern_origin tern_trace_cell(tern_tracer *tracer, const tern_box_table *table, int64_t column) {
    tern_index index = {0};
    index.at[table->row_axis] = tracer->choice % table->rows;
    if (table->column_axis >= 0) {
        index.at[table->column_axis] = column;
    }
    return tern_trace(tracer, table->value, index);
}

tern_origin tern_trace_column(tern_tracer *tracer, const tern_box_table *table, int64_t column) {
    enum { ROWS_FOR_A_MEANING = 8, ROWS_FOR_A_LARGEST = 32 };
    tern_origin origin = {.meaning = TERN_MEANS_CONSTANT};
    tracer->stand_in = 0;
    for (int row = 0; row < ROWS_FOR_A_MEANING && origin.meaning == TERN_MEANS_CONSTANT; row++) {
        tracer->choice = tern_sample_choice(row);
        origin = tern_trace_cell(tracer, table, column);
    }
    for (int row = 0; row < ROWS_FOR_A_LARGEST && tern_is_whole_number(origin.meaning); row++) {
        tracer->choice = tern_sample_choice(row);
        origin.value = fmax(origin.value, tern_trace_cell(tracer, table, column).value);
    }
    return origin;
}
