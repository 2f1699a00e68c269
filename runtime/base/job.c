/* Jobs stop with longjmp() back to a setjmp() in tern_attempt() or tern_try(). A pool is an arena: a linked list of
 * zeroed chunks, with a bump pointer into the current one. A large allocation gets a chunk of its own. */
#include "base/job.h"

#include <stdlib.h>
#include <string.h>

#if defined(__SANITIZE_ADDRESS__) || defined(TERN_SANITIZED)
enum { CHUNK_BYTES = 0 }; /* A block for each allocation lets the sanitizer see overruns. */
#else
enum { CHUNK_BYTES = 256 * 1024 }; /* Large enough for malloc to map it, and so to give it back when freed. */
#endif

struct tern_chunk {
    struct tern_chunk *previous;
    max_align_t memory[];
};

void tern_pool_free(tern_pool *pool) {
    struct tern_chunk *chunk = pool->chunks;
    while (chunk) {
        struct tern_chunk *previous = chunk->previous;
        free(chunk);
        chunk = previous;
    }
    *pool = (tern_pool){0};
}

tern_status tern_attempt(tern_pool *pool, void (*work)(tern_job *, void *), void *context, tern_error *error) {
    tern_job job = {.pool = pool, .room = TERN_AMPLE_ROOM, .error = error};
    if (setjmp(job.escape) == 0) {
        work(&job, context);
    }
    return job.status;
}

bool tern_try(tern_job *job, void (*work)(void *context), void *context, tern_error *refusal) {
    tern_job outer = *job;
    job->error = refusal;
    if (setjmp(job->escape) == 0) {
        work(context);
    }
    tern_status status = job->status;
    outer.room = job->room; /* Whatever the work allocated is still in the pool. */
    *job = outer;
    if (status == TERN_OK || status == TERN_MODEL_REFUSED) {
        return status == TERN_OK;
    }
    job->subject = NULL; /* The message already has its subject. */
    tern_stop(job, status, "%s", refusal->message);
}

void tern_stop(tern_job *job, tern_status status, const char *format, ...) {
    if (job->error) {
        tern_set_error(job->error, status, "%s%s", job->subject ? job->subject : "", job->subject ? ": " : "");
        va_list arguments;
        va_start(arguments, format);
        tern_append_list(job->error->message, sizeof job->error->message, format, arguments);
        va_end(arguments);
    }
    job->status = status;
    longjmp(job->escape, 1);
}

void tern_make_room(tern_job *job, size_t bytes) {
    const tern_pool *pool = job->pool;
    if (pool->limit && pool->bytes + bytes > pool->limit) {
        tern_stop(job, TERN_OUT_OF_MEMORY,
                  "loading the model needs at least %zu bytes more than the memory limit leaves; raise the limit, or "
                  "export a smaller graph, as with fewer time steps",
                  pool->bytes + bytes - pool->limit);
    }
}

static char *add_chunk(tern_job *job, size_t bytes) {
    tern_make_room(job, bytes);
    job->pool->bytes += bytes;
    struct tern_chunk *chunk = calloc(1, sizeof *chunk + bytes);
    if (!chunk) {
        tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate %zu bytes", bytes);
    }
    chunk->previous = job->pool->chunks;
    job->pool->chunks = chunk;
    return (char *)chunk->memory;
}

void *tern_allocate(tern_job *job, int64_t count, size_t size) {
    if (count < 0 || (uint64_t)count > PTRDIFF_MAX / 2 / size) {
        tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate %lld items of %zu bytes", (long long)count, size);
    }
    int64_t bytes = count * (int64_t)size;
    job->room -= tern_round_up(bytes, _Alignof(max_align_t));
    if (job->room < 0) {
        tern_refuse(job, "the model's graph, without its weights, is past the limit on memory for loading; split it "
                         "into smaller models, or export fewer time steps");
    }
    if (bytes >= CHUNK_BYTES / 4) {
        return add_chunk(job, (size_t)bytes);
    }

    tern_pool *pool = job->pool;
    bytes = tern_round_up(bytes, _Alignof(max_align_t));
    if (!pool->next || bytes > pool->end - pool->next) {
        pool->next = add_chunk(job, CHUNK_BYTES);
        pool->end = pool->next + CHUNK_BYTES;
    }
    char *memory = pool->next;
    pool->next += bytes;
    return memory;
}

void *tern_grow(tern_job *job, void *items, int count, size_t size) {
    bool full = (count & (count - 1)) == 0; /* The capacity is always the next power of two. */
    if (!full) {
        return items;
    }
    if (count > INT32_MAX / 4) {
        tern_stop(job, TERN_OUT_OF_MEMORY, "a list has grown past %d items", count);
    }
    void *larger = tern_allocate(job, count ? 2 * count : 1, size);
    return count ? memcpy(larger, items, (size_t)count * size) : larger;
}

char *tern_copy_text(tern_job *job, const char *text, size_t length) {
    return memcpy(TERN_NEW(job, char, (int64_t)length + 1), text, length);
}

char *tern_format(tern_job *job, const char *format, ...) {
    char text[sizeof job->error->message] = "";
    va_list arguments;
    va_start(arguments, format);
    tern_append_list(text, sizeof text, format, arguments);
    va_end(arguments);
    return tern_copy_text(job, text, strlen(text));
}
