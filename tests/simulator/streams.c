/* Streams, events and graphs. Work waits until its stream has been asked about twice. Time is made up. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

typedef struct work {
    struct work *next;
    void (*run)(const void *data);
    double ms;
    size_t size;
    _Alignas(16) char data[];
} work;

typedef struct queue {
    work *first, *last;
} queue;

struct CUgraphNode_st {
    struct CUgraphNode_st *earlier; /* The one that was added before it. */
    queue launch;                   /* Empty once it has its place among the graph's nodes. */
    int number;                     /* How many were added before it. */
    size_t dependency_count;
    CUgraphNode dependencies[];
};

struct CUgraph_st {
    queue nodes;
    CUgraphNode last_added;
};

struct CUgraphExec_st {
    queue nodes;
};

static struct CUstream_st {
    struct CUstream_st *next;
    queue pending;
    int64_t started, finished;
    bool asked, invalidated;
    CUgraph capture;
} default_stream;

/* A point in a stream. */
struct CUevent_st {
    CUstream stream;
    int64_t position;
    bool timed;
    double ms;
};

static double clock_ms;

static CUstream known(CUstream stream) {
    CUstream s = &default_stream;
    while (stream && s && s != stream) {
        s = s->next;
    }
    RULE(s, "%p is not a stream", (void *)stream);
    return s;
}

static void append(queue *q, void (*run)(const void *), const void *data, size_t size, double ms) {
    work *w = malloc(sizeof *w + size);
    *w = (work){NULL, run, ms, size};
    memcpy(w->data, data, size);
    *(q->first ? &q->last->next : &q->first) = w;
    q->last = w;
}

static void clear(queue *q) {
    for (work *w; (w = q->first); free(w)) {
        q->first = w->next;
    }
}

void enqueue(CUstream stream, void (*run)(const void *data), const void *data, size_t size, double ms) {
    CUstream s = known(stream);
    append(s->capture ? &s->capture->nodes : &s->pending, run, data, size, ms);
    s->started += !s->capture;
}

void pass_time(double ms) {
    clock_ms += ms;
}

bool is_capturing(CUstream stream) {
    return known(stream)->capture;
}
void invalidate_capture(CUstream stream) {
    known(stream)->invalidated = true;
}

static void run_until(CUstream s, int64_t position) {
    while (s->finished < position) {
        work *w = s->pending.first;
        s->pending.first = w->next;
        s->finished++;
        clock_ms += w->ms;
        if (!simulator.dead) {
            w->run(w->data);
        }
        free(w);
    }
}

void finish_stream(CUstream stream) {
    CUstream s = known(stream);
    if (!s->pending.first) {
        return;
    }
    RULE(!simulator.hung, "this call would wait for a hung GPU for ever");
    run_until(s, s->started);
    s->asked = false;
}

void finish_all_streams(void) {
    for (CUstream s = &default_stream; s; s = s->next) {
        finish_stream(s);
    }
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    CALL(IN_CONTEXT);
    RULE(flags == CU_STREAM_NON_BLOCKING, "this stream would wait for the firmware's default stream");
    simulator.priority = priority;
    *stream = new_object(sizeof **stream);
    (*stream)->next = default_stream.next;
    default_stream.next = *stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    RELEASING_CALL(NOT_CAPTURING);
    finish_all_streams();
    CUstream before = &default_stream;
    while (before->next != known(stream)) {
        before = before->next;
    }
    before->next = stream->next;
    free_object(stream);
    return failure;
}

CUresult cuStreamQuery(CUstream stream) {
    CALL(NOT_CAPTURING);
    CUstream s = known(stream);
    if (s->pending.first && (simulator.hung || !s->asked)) {
        s->asked = true;
        return CUDA_ERROR_NOT_READY;
    }
    finish_stream(s);
    return simulator.dead;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CALL(IN_CONTEXT);
    *event = new_object(sizeof **event);
    (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    RELEASING_CALL(IN_CONTEXT);
    if (event->timed) {
        finish_all_streams();
    }
    free_object(event);
    return failure;
}

static void stamp(const void *event) {
    (*(const CUevent *)event)->ms = clock_ms;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    CALL(NOT_CAPTURING);
    if (event->timed) {
        enqueue(stream, stamp, &event, sizeof event, 0);
    }
    event->stream = known(stream);
    event->position = event->stream->started;
    return CUDA_SUCCESS;
}

static void catch_up(const void *data) {
    const struct CUevent_st *event = data;
    run_until(event->stream, event->position);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    CALL(NOT_CAPTURING);
    RULE(event->stream && !flags, "the event has not been recorded");
    enqueue(stream, catch_up, event, sizeof *event, 0);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
    CALL(NOT_CAPTURING);
    RULE(start->timed && end->timed && start->stream && end->stream, "the events have no times");
    if (start->stream->finished < start->position || end->stream->finished < end->position) {
        return CUDA_ERROR_NOT_READY;
    }
    simulator.timings++;
    *ms = (float)(end->ms - start->ms);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    CALL(NOT_CAPTURING);
    RULE(stream && mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, "this capture would disturb other threads");
    known(stream)->capture = new_object(sizeof *stream->capture);
    stream->invalidated = simulator.no_graphs;
    captures_on_this_thread++;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    RELEASING_CALL(IN_CONTEXT);
    RULE(known(stream)->capture && captures_on_this_thread, "this thread is not capturing that stream");
    captures_on_this_thread--;
    *graph = stream->capture;
    stream->capture = NULL;
    if (!failure && !stream->invalidated) {
        return CUDA_SUCCESS;
    }
    clear(&(*graph)->nodes);
    free_object(*graph);
    *graph = NULL;
    return failure ? failure : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    CALL(IN_CONTEXT);
    RULE(!flags, "a graph has no flags");
    if (simulator.no_graphs) {
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    *graph = new_object(sizeof **graph);
    return CUDA_SUCCESS;
}

static void log_dependencies(CUgraphNode node) {
    int *numbers = calloc(node->dependency_count + 1, sizeof *numbers);
    for (size_t i = 0; i < node->dependency_count; i++) {
        numbers[i] = node->dependencies[i]->number;
    }
    log_node(node->number, numbers, node->dependency_count);
    free(numbers);
}

CUgraphNode add_node(CUgraph graph, const CUgraphNode *dependencies, size_t count, void (*run)(const void *data),
                     const void *data, size_t size) {
    CUgraphNode node = calloc(1, sizeof *node + count * sizeof(CUgraphNode));
    node->earlier = graph->last_added;
    node->dependency_count = count;
    for (size_t i = 0; i < count; i++) {
        node->dependencies[i] = dependencies[i];
    }
    append(&node->launch, run, data, size, 0);
    node->number = node->earlier ? node->earlier->number + 1 : 0;
    if (simulator.in_order) {
        log_dependencies(node);
    }
    return graph->last_added = node;
}

/* Each node runs as soon as it may, with the latest first, so that a missing dependency gives a wrong result. */
static void put_in_order(CUgraph graph, CUgraphNode node) {
    const work *w = node->launch.first;
    if (!w) {
        return;
    }
    if (simulator.in_order && node->earlier) {
        put_in_order(graph, node->earlier);
    }
    for (size_t i = 0; i < node->dependency_count; i++) {
        put_in_order(graph, node->dependencies[i]);
    }
    append(&graph->nodes, w->run, w->data, w->size, w->ms);
    clear(&node->launch);
}

CUresult cuGraphInstantiate(CUgraphExec *instance, CUgraph graph, CUgraphNode *faulty, char *log, size_t log_size) {
    CALL(NOT_CAPTURING);
    RULE(graph && !faulty && !log && !log_size, "there is no graph, or a log is wanted");
    *instance = new_object(sizeof **instance);
    for (CUgraphNode node = graph->last_added; node; node = node->earlier) {
        put_in_order(graph, node);
    }
    for (const work *w = graph->nodes.first; w; w = w->next) {
        append(&(*instance)->nodes, w->run, w->data, w->size, w->ms);
    }
    return CUDA_SUCCESS;
}

static void begin_graph(const void *nothing) {
    (void)nothing;
    log_graph();
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
    CALL(NOT_CAPTURING);
    simulator.graph_launches++;
    enqueue(stream, begin_graph, "", 0, 0);
    for (const work *w = instance->nodes.first; w; w = w->next) {
        enqueue(stream, w->run, w->data, w->size, w->ms);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
    RELEASING_CALL(IN_CONTEXT);
    clear(&instance->nodes);
    free_object(instance);
    return failure;
}

CUresult cuGraphDestroy(CUgraph graph) {
    RELEASING_CALL(IN_CONTEXT);
    clear(&graph->nodes);
    for (CUgraphNode node; (node = graph->last_added); free(node)) {
        graph->last_added = node->earlier;
        clear(&node->launch);
    }
    free_object(graph);
    return failure;
}
