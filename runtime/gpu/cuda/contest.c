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
    const tern_operand *residual = &c->step->inputs[TERN_RESIDUAL];
    fill_with_noise(job, c, c->step->outputs, c->rival->layer.y, 0);
    fill_with_noise(job, c, &c->step->inputs[TERN_IN], c->rival->layer.x, 1);
    if (residual->type != TERN_TYPE_UNKNOWN)
        fill_with_noise(job, c, residual, c->rival->launch.arguments.slots[2].address, 2);
}

/* Infinite if cuDNN declines. */
static float time_once(tern_job *job, const tern_cuda_contest *c, const tern_cuda_task *tasks, int count) {
    const tern_cuda_device *d = &c->frame->device;
    const CUevent *stamps = c->frame->stamps;
    require(job, c, d->cu.cuEventRecord(stamps[0], d->stream));
    CUresult started = tern_cuda_start_tasks(c->frame, tasks, count);
    if (tasks == c->own) require(job, c, started);
    require(job, c, d->cu.cuEventRecord(stamps[1], d->stream));
    settle(job, c);
    float ms;
    require(job, c, d->cu.cuEventElapsedTime(&ms, stamps[0], stamps[1]));
    return started == CUDA_SUCCESS ? ms : INFINITY;
}

/* The first run may load code, and the GPU's clock may still be rising, so short layers run several times. */
static float best_time(tern_job *job, const tern_cuda_contest *c, const tern_cuda_task *tasks, int count) {
    enum { MOST_RUNS = 8, ENOUGH_MS = 5 };
    float best = INFINITY, total = 0;
    for (int run = 0; run < MOST_RUNS && total < ENOUGH_MS; run++) {
        float ms = time_once(job, c, tasks, count);
        if (isinf(ms)) return ms;
        best = fminf(best, ms);
        total += run ? ms : 0;
    }
    return best;
}

static void download(tern_job *job, const tern_cuda_contest *c, void *to) {
    const tern_cuda_device *d = &c->frame->device;
    size_t size = (size_t)tern_cuda_span(c->step->outputs) * tern_type_size(c->step->outputs->type);
    require(job, c, d->cu.cuMemcpyDtoHAsync_v2(to, c->rival->layer.y, size, d->stream));
    settle(job, c);
}

/* Relative to the largest value. TF32 is off by some 3e-4, and another order of FP32 sums by some 1e-6. */
static bool agrees(const tern_cuda_contest *c) {
    tern_type type = c->step->outputs->type;
    double largest = 0, worst = 0;
    for (int64_t i = 0, count = tern_cuda_span(c->step->outputs); i < count; i++) {
        double expected = tern_load_real(type, c->expected, i),
               miss = fabs(tern_load_real(type, c->actual, i) - expected);
        if (!isfinite(miss)) return false;
        largest = fmax(largest, fabs(expected));
        worst = fmax(worst, miss);
    }
    return worst <= largest * (type == TERN_FLOAT16 ? 5e-3 : 5e-5);
}

static bool fits(const tern_cuda_contest *c, int algorithm) {
    c->rival->layer.algorithm = (cudnnConvolutionFwdAlgo_t)algorithm;
    return tern_cudnn_workspace(&c->frame->cudnn, &c->rival->layer) <= c->frame->cudnn.workspace_size;
}

bool tern_cuda_rival_runs(tern_job *job, const tern_cuda_contest *c, int algorithm) {
    return fits(c, algorithm) && isfinite(time_once(job, c, c->rival, 1));
}

int tern_cuda_hold_contest(tern_job *job, const tern_cuda_contest *c, bool forced) {
    seed_operands(job, c);
    float record = best_time(job, c, c->own, c->own_count);
    if (forced) record = INFINITY;
    download(job, c, c->expected);

    int verdict = TERN_CUDNN_DECLINES;
    for (int i = 0; i < TERN_COUNT(algorithms); i++) {
        if (!fits(c, algorithms[i])) continue;
        seed_operands(job, c);
        float ms = best_time(job, c, c->rival, 1);
        if (isfinite(ms) && verdict == TERN_CUDNN_DECLINES) verdict = TERN_CUDNN_SLOWER;
        if (ms >= record) continue;
        download(job, c, c->actual);
        if (agrees(c))
            verdict = algorithms[i], record = ms;
        else if (verdict < 0)
            verdict = TERN_CUDNN_DISAGREES;
    }
    return verdict;
}
