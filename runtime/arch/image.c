/* Turns a frame into a model's input: colour conversion, a separable resize, normalisation and letterbox padding.
 * Each row that is needed becomes planes of red, green and blue. Two such rows are blended (bilinear), or several
 * (antialiased, by a tent filter), and only then sampled across. The compiler vectorises the loops that take bytes
 * apart and put channels together. */
#include "arch/vector.h"

#include <string.h>

enum { Y_AXIS, X_AXIS };

/* Converts bytes that are `stride` apart to floats. With a `shift` of 1, as for subsampled chroma, each fills two
 * pixels. */
SPECIALISED void unpack_with(float *restrict to, const uint8_t *restrict from, int64_t count, int stride, int shift) {
    for (int64_t i = 0; i < (count + shift) >> shift; i++) {
        const float value = from[i * stride];
        to[(i << shift) + shift] = value;
        to[i << shift] = value;
    }
}

/* Each layout gets a loop of its own, since only a constant stride vectorises. */
static void unpack(float *to, const uint8_t *from, int64_t count, const tern_component *c) {
    enum { SUBSAMPLED = 4 }; /* Added to a stride, which is from 1 to 4. */
    switch (c->step + SUBSAMPLED * c->column_shift) {
    case 1:
        unpack_with(to, from, count, 1, 0);
        break;
    case 2:
        unpack_with(to, from, count, 2, 0);
        break;
    case 3:
        unpack_with(to, from, count, 3, 0);
        break;
    case 4:
        unpack_with(to, from, count, 4, 0);
        break;
    case SUBSAMPLED + 1:
        unpack_with(to, from, count, 1, 1);
        break;
    case SUBSAMPLED + 2:
        unpack_with(to, from, count, 2, 1);
        break;
    default:
        unpack_with(to, from, count, 4, 1);
        break;
    }
}

/* Converts one row of the frame to planes of red, green and blue, `pitch` floats apart. */
static void convert_row(const tern_image_params *given, const uint8_t *frame, int64_t row, float *planes,
                        int64_t pitch) {
    const tern_image_params p = *given; /* Stores cannot alias a copy, so its fields stay in registers. */
    for (const tern_component *c = p.components; c < p.components + 3; c++) {
        float *plane = planes + (c - p.components) * pitch;
        const uint8_t *source = frame + c->offset + (row >> c->row_shift) * c->row_stride;
        unpack(plane, source, p.size[X_AXIS], c);
    }
    for (int64_t x = 0; x < p.size[X_AXIS] && p.is_yuv; x += VEC_LANES) {
        vec luma = vec_clamp(vec_load(planes + x) - p.black, vec_splat(0), vec_splat(255)) * p.luma_gain;
        vec u = vec_load(planes + pitch + x) - 128;
        vec v = vec_load(planes + 2 * pitch + x) - 128;
        for (int i = 0; i < 3; i++) {
            vec level = vec_fma(v, vec_splat(p.chroma[i][1]), vec_fma(u, vec_splat(p.chroma[i][0]), luma));
            vec_store(planes + i * pitch + x, vec_clamp(level, vec_splat(0), vec_splat(255)));
        }
    }
}

static void blend(float *to, const float *upper, const float *lower, float fraction, int64_t count) {
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        vec_store(to + i, vec_fma(vec_load(lower + i) - vec_load(upper + i), vec_splat(fraction), vec_load(upper + i)));
    }
}

static void sample_across(float *restrict to, const float *restrict from, const int32_t *restrict columns,
                          const float *restrict fractions, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = from[columns[i]] + (from[columns[i] + 1] - from[columns[i]]) * fractions[i];
    }
}

/* Interleaves three planes into pixels, through the affine map that orders and normalises the model's channels. */
SPECIALISED void mix_channels(const tern_image_params *given, float *restrict to, const float *restrict planes,
                              int64_t count, int channels, int64_t pixel_stride) {
    const tern_image_params p = *given;
    for (int64_t x = 0; x < count; x++) {
        for (int c = 0; c < channels; c++) {
            to[x * pixel_stride + c] = planes[x] * p.mix[c][0] + planes[count + x] * p.mix[c][1] +
                                       (planes[2 * count + x] * p.mix[c][2] + p.mix[c][3]);
        }
    }
}

static void pad(const tern_image_params *p, float *row, int64_t pixel_stride, int64_t begin, int64_t end) {
    for (int c = 0; c < p->channels; c++) {
        float value = p->padding[c];
        for (int64_t x = begin; x < end; x++) {
            row[x * pixel_stride + c] = value;
        }
    }
}

/* One thread's scratch memory, and the columns of the result that the frame covers. */
typedef struct workspace {
    const tern_image_params *params;
    const uint8_t *frame;
    int64_t pitch;        /* The floats in one plane of a row of the frame. */
    int64_t left;         /* The first column of the result that the frame covers. */
    int64_t count;        /* How many it covers. */
    float *converted[2];  /* A cache of one even and one odd row of the frame, each as three planes. */
    int64_t held_rows[2]; /* Which rows those are, or -1. */
    float *blended;       /* Three planes of `pitch` values, after the vertical pass. */
    float *sampled;       /* Three planes of `count` values, after the horizontal pass. */
    float *fractions;     /* For each covered column, the bilinear weight of its right neighbour. */
    int32_t *columns;     /* For each covered column, its left neighbour in the frame. */
} workspace;

static const float *converted_row(workspace *w, int64_t row) {
    if (w->held_rows[row % 2] != row) {
        w->held_rows[row % 2] = row;
        convert_row(w->params, w->frame, row, w->converted[row % 2], w->pitch);
    }
    return w->converted[row % 2];
}

static void sample_bilinear(workspace *w, int64_t row) {
    float y = tern_image_source(w->params, Y_AXIS, row);
    const float *upper = converted_row(w, (int64_t)y);
    const float *lower = converted_row(w, tern_min((int64_t)y + 1, w->params->size[Y_AXIS] - 1));
    blend(w->blended, upper, lower, y - (float)(int64_t)y, 3 * w->pitch);
    for (int plane = 0; plane < 3; plane++) {
        sample_across(w->sampled + plane * w->count, w->blended + plane * w->pitch, w->columns, w->fractions, w->count);
    }
}

static void sample_antialiased(workspace *w, int64_t row) {
    tern_tent down = tern_image_tent(w->params, Y_AXIS, row);
    float row_weights = 0;
    memset(w->blended, 0, (size_t)(3 * w->pitch) * sizeof *w->blended);
    for (int64_t y = down.first; y < down.end; y++) {
        const float *planes = converted_row(w, y);
        float weight = tern_tent_weight(&down, y);
        for (int64_t i = 0; i < 3 * w->pitch; i += VEC_LANES) {
            vec_store(w->blended + i, vec_fma(vec_load(planes + i), vec_splat(weight), vec_load(w->blended + i)));
        }
        row_weights += weight;
    }
    for (int64_t i = 0; i < w->count; i++) {
        tern_tent across = tern_image_tent(w->params, X_AXIS, w->left + i);
        float sums[3] = {0};
        float column_weights = 0;
        for (int64_t x = across.first; x < across.end; x++) {
            float weight = tern_tent_weight(&across, x);
            for (int plane = 0; plane < 3; plane++) {
                sums[plane] += weight * w->blended[plane * w->pitch + x];
            }
            column_weights += weight;
        }
        for (int plane = 0; plane < 3; plane++) {
            w->sampled[plane * w->count + i] = sums[plane] / (row_weights * column_weights);
        }
    }
}

static workspace open_workspace(const tern_image_params *p, const uint8_t *frame, float *scratch) {
    workspace w = {.params = p, .frame = frame, .pitch = tern_image_pitch(p), .held_rows = {-1, -1}};
    w.left = tern_max(p->window.corner[X_AXIS], 0);
    w.count = tern_min(p->window.corner[X_AXIS] + p->window.scaled[X_AXIS], p->result_size[X_AXIS]) - w.left;
    w.converted[0] = scratch;
    w.converted[1] = scratch + 3 * w.pitch;
    w.blended = scratch + 6 * w.pitch;
    w.sampled = w.blended + 3 * w.pitch;
    w.fractions = w.sampled + 3 * w.count;
    w.columns = (int32_t *)(w.fractions + w.count);
    /* Sampling reads past a row's end with a weight of 0, which would not hide a NaN left there. */
    memset(scratch, 0, (size_t)(6 * w.pitch) * sizeof *scratch);
    for (int64_t i = 0; i < w.count; i++) {
        float x = tern_image_source(p, X_AXIS, w.left + i);
        w.columns[i] = (int32_t)x;
        w.fractions[i] = x - (float)w.columns[i];
    }
    return w;
}

void FOR_ISA(tern_image)(const tern_image_params *p, const uint8_t *frame, tern_block pixels, float *scratch,
                         int64_t begin, int64_t end) {
    workspace w = open_workspace(p, frame, scratch);
    int64_t stride = pixels.column_stride;
    for (int64_t row = begin; row < end; row++) {
        float *to = pixels.data + row * pixels.row_stride;
        bool covered = tern_image_covers(p, Y_AXIS, row);
        pad(p, to, stride, 0, w.left);
        pad(p, to, stride, covered ? w.left + w.count : w.left, p->result_size[X_AXIS]);
        if (!covered) {
            continue;
        }
        if (p->is_antialiased) {
            sample_antialiased(&w, row);
        } else {
            sample_bilinear(&w, row);
        }
        if (p->channels == 3 && stride == 3) {
            mix_channels(p, to + 3 * w.left, w.sampled, w.count, 3, 3);
        } else {
            mix_channels(p, to + stride * w.left, w.sampled, w.count, p->channels, stride);
        }
    }
}
