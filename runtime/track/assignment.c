/* The Hungarian method by shortest augmenting paths, after Jonker and Volgenant. Rows join one at a time. Dijkstra's
 * search finds the cheapest chain of swaps that makes room for the new row, where a pair's cost is minus its gain. A
 * chain ends at a free column, or at a row that does without one. Prices (the dual variables) keep the search's costs
 * from being negative. */
#include "track/assignment.h"

#include <math.h>

typedef struct tern_assignment_column {
    int row; /* That has it; or TERN_UNPAIRED. */
    double price;
    /* These belong to one search. */
    double distance;
    int reached_from; /* A row. */
    bool is_settled;
} column;

tern_assignment tern_assignment_create(tern_job *job, int capacity) {
    return (tern_assignment){.gains = TERN_NEW(job, float, (int64_t)capacity *capacity),
                             .column_of = TERN_NEW(job, int, capacity),
                             .row_prices = TERN_NEW(job, double, capacity),
                             .columns = TERN_NEW(job, column, capacity)};
}

/* The chain's last row, and what that gets: a free column, or TERN_UNPAIRED. */
typedef struct chain_end {
    int row, column;
    double distance;
} chain_end;

/* Relaxes the columns that a row may take. Returns the nearest of all that are not settled, or TERN_UNPAIRED. */
static int relax_from(const tern_assignment *p, int row, double distance) {
    const float *gains = p->gains + (int64_t)row * p->column_count;
    int nearest = TERN_UNPAIRED;
    double least = INFINITY;
    for (int j = 0; j < p->column_count; j++) {
        column *c = &p->columns[j];
        if (c->is_settled) {
            continue;
        }
        double through_row = distance - gains[j] - p->row_prices[row] - c->price;
        if (gains[j] > 0 && through_row < c->distance) {
            c->distance = through_row;
            c->reached_from = row;
        }
        if (c->distance < least) {
            least = c->distance;
            nearest = j;
        }
    }
    return nearest;
}

static chain_end find_chain(const tern_assignment *p, int new_row) {
    for (int j = 0; j < p->column_count; j++) {
        p->columns[j].distance = INFINITY;
        p->columns[j].is_settled = false;
    }
    chain_end giving_up = {.distance = INFINITY};
    int row = new_row;
    double distance = 0;
    for (;;) {
        double without_column = distance - p->row_prices[row];
        if (without_column < giving_up.distance) {
            giving_up = (chain_end){row, TERN_UNPAIRED, without_column};
        }
        int nearest = relax_from(p, row, distance);
        if (nearest == TERN_UNPAIRED || giving_up.distance <= p->columns[nearest].distance) {
            return giving_up;
        }
        column *c = &p->columns[nearest];
        if (c->row == TERN_UNPAIRED) {
            return (chain_end){c->reached_from, nearest, c->distance};
        }
        c->is_settled = true;
        row = c->row;
        distance = c->distance;
    }
}

static void update_prices(const tern_assignment *p, int new_row, double chain_distance) {
    p->row_prices[new_row] = chain_distance;
    for (column *c = p->columns; c < p->columns + p->column_count; c++) {
        if (c->is_settled) {
            double slack = chain_distance - c->distance;
            p->row_prices[c->row] += slack;
            c->price -= slack;
        }
    }
}

/* Walks back to the new row, which is the only one that has no column to hand on. */
static void swap_along(const tern_assignment *p, chain_end end) {
    int row = end.row;
    int taken = end.column;
    for (;;) {
        int handed_on = p->column_of[row];
        p->column_of[row] = taken;
        if (taken != TERN_UNPAIRED) {
            p->columns[taken].row = row;
        }
        if (handed_on == TERN_UNPAIRED) {
            return;
        }
        taken = handed_on;
        row = p->columns[taken].reached_from;
    }
}

void tern_assignment_solve(tern_assignment *problem) {
    for (int j = 0; j < problem->column_count; j++) {
        problem->columns[j] = (column){.row = TERN_UNPAIRED};
    }
    for (int row = 0; row < problem->row_count; row++) {
        problem->column_of[row] = TERN_UNPAIRED;
        problem->row_prices[row] = 0;
        chain_end end = find_chain(problem, row);
        update_prices(problem, row, end.distance);
        swap_along(problem, end);
    }
}
