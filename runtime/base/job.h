/* Loading work that allocates from a pool and stops at its first failure.
 *
 * Decoding, importing, the passes and planning own nothing but pool memory, so a failure jumps straight back to
 * tern_attempt() and the owner frees the pool. Code that holds any other resource returns statuses instead. */
#ifndef TERN_BASE_JOB_H
#define TERN_BASE_JOB_H

#include "base/error.h"
#include <setjmp.h>

/* Memory that is freed all at once. Zero is an empty pool. */
typedef struct tern_pool {
    struct tern_chunk *chunks;
    char *next;   /* The first free byte of the current chunk. */
    char *end;    /* The end of that chunk. */
    size_t bytes; /* In all chunks. */
    size_t limit; /* If it is not 0, a job stops rather than grow the pool past it. */
} tern_pool;

void tern_pool_free(tern_pool *pool);

/* A job's `room` when it has no limit. It can still be added to without overflow. */
#define TERN_AMPLE_ROOM (INT64_MAX / 2)

typedef struct tern_job {
    tern_pool *pool;
    const char *subject; /* What is being worked on, to put before a failure's message; or NULL. */
    int64_t room;        /* How many more bytes it may allocate before the model is refused as too large. */
    tern_error *error;
    volatile tern_status status;
    jmp_buf escape; /* Where tern_stop() jumps to. */
} tern_job;

/* Calls `work`, and returns the status that it stopped with. The job is valid only during the call. */
tern_status tern_attempt(tern_pool *pool, void (*work)(tern_job *job, void *context), void *context, tern_error *error);

/* Calls `work` within a job. If that refuses the model, this returns false with the message in `refusal`, and the job
 * goes on. Any other failure stops it. */
bool tern_try(tern_job *job, void (*work)(void *context), void *context, tern_error *refusal);

/* Ends the job with this status and message. */
_Noreturn void tern_stop(tern_job *job, tern_status status, const char *format, ...) TERN_PRINTF(3);

/* Stops the job with a call's status and message, unless it succeeded. */
static inline void tern_require(tern_job *job, tern_status status, const tern_error *error) {
    if (status != TERN_OK) {
        tern_stop(job, status, "%s", error->message);
    }
}

#define tern_refuse(job, ...) tern_stop(job, TERN_MODEL_REFUSED, __VA_ARGS__)

/* Stops the job unless its pool may grow by so much. */
void tern_make_room(tern_job *job, size_t bytes);

/* Zeroed memory, never NULL. */
void *tern_allocate(tern_job *job, int64_t count, size_t size);
#define TERN_NEW(job, type, count) ((type *)tern_allocate(job, count, sizeof(type)))

/* Makes room for one more item in an array of `count` items that only this function has sized. */
void *tern_grow(tern_job *job, void *items, int count, size_t size);

/* Adds a zeroed item to such an array, and gives it as an lvalue. */
#define TERN_PUSH(job, items, count) (*((items) = tern_grow(job, items, count, sizeof *(items)), &(items)[(count)++]))

/* These make strings in the job's pool. tern_format() cuts and cleans its text as an error's message is. */
char *tern_copy_text(tern_job *job, const char *text, size_t length);
char *tern_format(tern_job *job, const char *format, ...) TERN_PRINTF(2);

#endif
