/* The assignment problem: pairs rows with columns, so that the pairs' gains have the largest sum. */
#ifndef TERN_TRACK_ASSIGNMENT_H
#define TERN_TRACK_ASSIGNMENT_H

#include "base/job.h"

enum { TERN_UNPAIRED = -1 };

typedef struct tern_assignment {
    /* The caller sets these. A pair whose gain is not above 0 is never made. */
    int row_count, column_count;
    float *gains; /* Row by row, with no gaps. */

    int *column_of; /* The answer, by row; or TERN_UNPAIRED. */

    double *row_prices;
    struct tern_assignment_column *columns;
} tern_assignment;

/* Has room for so many rows, and as many columns. It lives in the job's pool. */
tern_assignment tern_assignment_create(tern_job *job, int capacity);

void tern_assignment_solve(tern_assignment *problem);

#endif
