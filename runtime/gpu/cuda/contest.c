#include "gpu/cuda/contest.h"

#include <math.h>

static const char doing[] = "trying cuDNN";

/* The others need planar tensors, or a workspace many times the size of the input. */
static const int algorithms[] = {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                                 CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD,
                                 CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED};

int64_t tern_cuda_span(const tern_operand *operand) {
    int64_t begin, end;
    tern_view_span(&operand->view, &begin, &end);
    return end - begin;
}

static void require(tern_job *job, const tern_cuda_contest *c, CUresult result) {
    tern_cuda_require(job, &c->frame->device.cu, result, doing);
}

static void settle(tern_job *job, const tern_cuda_contest *c) {
    require(job, c, tern_cuda_wait(&c->frame->device, TERN_WAIT_FOREVER));
}

static void fill_with_noise(tern_job *job, const tern_cuda_contest *c, const tern_operand *operand, CUdeviceptr address,
                            int seed) {
    int count = (int)tern_cuda_span(operand);
    tern_cuda_launch noise = {.kernel = TERN_CUDA_noise,
                              .arguments = {.slots[3].address = address,
                                            .groups = (int)tern_divide_up(count, TERN_GPU_THREADS),
                                            .first = seed,
                                            .COUNT = count,
                                            .HALVES = (operand->type == TERN_FLOAT16) << 3}};
    require(job, c, tern_cuda_start(&c->frame->device, &c->frame->module, &noise));
}

/* The output is filled too, so that a part left unwritten shows, as does a write between its pixels. */
static void seed_operands(tern_job *job, const tern_cuda_contest *c) {
    fill_with_noise(job, c, c->step->outputs, c->rival->layer.y, 0);
    fill_with_noise(job, c, &c->step->inputs[TERN_IN], c->rival->layer.x, 1);
}

/* Fails if cuDNN declines. */
static bool run_once(tern_job *job, const tern_cuda_contest *c, const tern_cuda_task *tasks, int count) {
    CUresult started = tern_cuda_start_tasks(c->frame, tasks, count);
    if (!tasks->layer.convolution) require(job, c, started);
    settle(job, c);
    return started == CUDA_SUCCESS;
}

/* As a graph, since a run will not pay for the host's part either. The tasks have run before. */
static float best_time(tern_job *job, const tern_cuda_contest *c, const tern_cuda_task *tasks, int count) {
    enum { MOST_RUNS = 8, ENOUGH_MS = 5 };
    const tern_cuda_frame *f = c->frame;
    const tern_cuda_api *cu = &f->device.cu;
    float best = INFINITY, total = 0, ms;
    tern_cuda_record_tasks(c->frame, tasks, count);
    for (int run = 0; run < MOST_RUNS && total < ENOUGH_MS; run++) {
        require(job, c, cu->cuEventRecord(f->stamps[0], f->device.stream));
        require(job, c,
                f->graph ? cu->cuGraphLaunch(f->graph, f->device.stream) : tern_cuda_start_tasks(f, tasks, count));
        require(job, c, cu->cuEventRecord(f->stamps[1], f->device.stream));
        settle(job, c);
        require(job, c, cu->cuEventElapsedTime(&ms, f->stamps[0], f->stamps[1]));
        best = fminf(best, ms);
        total += ms;
    }
    return best;
}

static void download(tern_job *job, const tern_cuda_contest *c, void *to) {
    const tern_cuda_device *d = &c->frame->device;
    size_t size = (size_t)tern_cuda_span(c->step->outputs) * tern_type_size(c->step->outputs->type);
    require(job, c, d->cu.cuMemcpyDtoHAsync_v2(to, c->rival->layer.y, size, d->stream));
    settle(job, c);
}

/* Relative to the largest value. TF32 is off by some 3e-4, and another order of FP32 sums by some 1e-6.
 * Weights that are all zero prove nothing. */
static bool agrees(const tern_cuda_contest *c) {
    tern_type type = c->step->outputs->type;
    const tern_view *view = &c->step->outputs->view;
    int64_t pixel_stride = tern_view_pixel_stride(view);
    double largest = 0, worst = 0;
    for (int64_t i = 0, count = tern_cuda_span(c->step->outputs); i < count; i++) {
        double expected = tern_load_real(type, c->expected, i),
               miss = fabs(tern_load_real(type, c->actual, i) - expected);
        if (!isfinite(miss)) return false;
        if (i % pixel_stride < view->shape.dims[1]) largest = fmax(largest, fabs(expected));
        worst = fmax(worst, miss);
    }
    return largest > 0 && worst <= largest * (type == TERN_FLOAT16 ? 5e-3 : 5e-5);
}

static bool fits(const tern_cuda_contest *c, int algorithm) {
    c->rival->layer.algorithm = (cudnnConvolutionFwdAlgo_t)algorithm;
    return tern_cudnn_workspace(&c->frame->cudnn, &c->rival->layer) <= c->frame->cudnn.workspace_size;
}

bool tern_cuda_rival_runs(tern_job *job, const tern_cuda_contest *c, int algorithm) {
    return fits(c, algorithm) && run_once(job, c, c->rival, 1);
}

/* A bias or an activation could hide an error, and a verdict serves every layer of the same shape. */
static bool compute_sums(tern_job *job, const tern_cuda_contest *c, const tern_cuda_task *tasks, int count, void *to) {
    tern_cuda_task bare[2] = {0}; /* A product has one launch, or two halves. */
    for (int i = 0; i < count; i++) {
        bare[i] = tasks[i];
        tern_cuda_arguments *a = &bare[i].launch.arguments;
        a->HAS_BIAS = a->ACTIVATION = 0;
        a->OPTIONAL &= ~(1 << 2);
    }
    seed_operands(job, c);
    if (!run_once(job, c, bare, count)) return false;
    download(job, c, to);
    return true;
}

int tern_cuda_hold_contest(tern_job *job, const tern_cuda_contest *c, bool forced) {
    int verdict = TERN_CUDNN_DECLINES;
    float record = INFINITY;
    compute_sums(job, c, c->own, c->own_count, c->expected);
    for (int i = 0; i < TERN_COUNT(algorithms); i++) {
        if (!fits(c, algorithms[i]) || !compute_sums(job, c, c->rival, 1, c->actual)) continue;
        bool right = agrees(c);
        float ms = right ? best_time(job, c, c->rival, 1) : INFINITY;
        if (ms < record) verdict = algorithms[i], record = ms;
        if (!right && verdict < 0) verdict = TERN_CUDNN_DISAGREES;
    }
    /* tern's kernel goes last, by when the GPU's clock has risen. */
    return verdict >= 0 && !forced && best_time(job, c, c->own, c->own_count) <= record ? TERN_CUDNN_SLOWER : verdict;
}
