/* Preparing a frame. Each row that is needed becomes planes of red, green and blue; two such rows are blended, and only
 * then sampled across. The compiler vectorises the loops that take bytes apart and put channels together. */
#include "arch/vector.h"

#include <string.h>

SPECIALISED void unpack_with(float *restrict to, const uint8_t *restrict from, int64_t count, int step, int shift) {
    for (int64_t i = 0; i < (count + shift) >> shift; i++) to[i << shift] = to[(i << shift) + shift] = from[i * step];
}

static void unpack(float *to, const uint8_t *from, int64_t count, const tern_component *c) {
    switch (c->step + 4 * c->column_shift) {
    case 1: unpack_with(to, from, count, 1, 0); break;
    case 2: unpack_with(to, from, count, 2, 0); break;
    case 3: unpack_with(to, from, count, 3, 0); break;
    case 4: unpack_with(to, from, count, 4, 0); break;
    case 5: unpack_with(to, from, count, 1, 1); break;
    case 6: unpack_with(to, from, count, 2, 1); break;
    default: unpack_with(to, from, count, 4, 1); break;
    }
}

static void convert_row(const tern_image_params *given, const uint8_t *frame, int64_t row, float *planes,
                        int64_t pitch) {
    const tern_image_params p = *given; /* So that stores cannot seem to change it. */
    for (const tern_component *c = p.components; c < p.components + 3; c++)
        unpack(planes + (c - p.components) * pitch, frame + c->offset + (row >> c->row_shift) * c->row_stride,
               p.size[1], c);
    for (int64_t x = 0; x < p.size[1] && p.is_yuv; x += VEC_LANES) {
        vec luma = vec_clamp(vec_load(planes + x) - p.black, vec_splat(0), vec_splat(255)) * p.luma_gain;
        vec u = vec_load(planes + pitch + x) - 128;
        vec v = vec_load(planes + 2 * pitch + x) - 128;
        for (int i = 0; i < 3; i++) {
            vec level = vec_fma(v, vec_splat(p.chroma[i][1]), vec_fma(u, vec_splat(p.chroma[i][0]), luma));
            vec_store(planes + i * pitch + x, vec_clamp(level, vec_splat(0), vec_splat(255)));
        }
    }
}

static void blend(float *to, const float *upper, const float *lower, float share, int64_t count) {
    for (int64_t i = 0; i < count; i += VEC_LANES)
        vec_store(to + i, vec_fma(vec_load(lower + i) - vec_load(upper + i), vec_splat(share), vec_load(upper + i)));
}

static void sample_across(float *restrict to, const float *restrict from, const int32_t *restrict columns,
                          const float *restrict shares, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = from[columns[i]] + (from[columns[i] + 1] - from[columns[i]]) * shares[i];
}

SPECIALISED void mix_with(const tern_image_params *given, float *restrict to, const float *restrict planes,
                          int64_t count, int channels, int64_t pixel_stride) {
    const tern_image_params p = *given;
    for (int64_t x = 0; x < count; x++)
        for (int c = 0; c < channels; c++)
            to[x * pixel_stride + c] = planes[x] * p.mix[c][0] + planes[count + x] * p.mix[c][1] +
                                       (planes[2 * count + x] * p.mix[c][2] + p.mix[c][3]);
}

static void pad(const tern_image_params *p, float *row, int64_t pixel_stride, int64_t begin, int64_t end) {
    for (int c = 0; c < p->channels; c++) {
        float value = p->padding[c];
        for (int64_t x = begin; x < end; x++) row[x * pixel_stride + c] = value;
    }
}

void FOR_ISA(tern_image)(const tern_image_params *p, const uint8_t *frame, tern_block pixels, float *scratch,
                         int64_t begin, int64_t end) {
    int64_t pitch = tern_image_pitch(p);
    int64_t left = tern_max(p->window.corner[1], 0);
    int64_t stride = pixels.column_stride;
    int64_t count = tern_min(p->window.corner[1] + p->window.scaled[1], p->result_size[1]) - left;
    int64_t held[2] = {-1, -1};
    float *blended = scratch + 6 * pitch;
    float *sampled = blended + 3 * pitch;
    float *shares = sampled + 3 * count;
    int32_t *columns = (int32_t *)(shares + count);
    memset(scratch, 0,
           (size_t)(6 * pitch) * sizeof *scratch); /* A weight of 0 would not hide a NaN past a row's end. */
    for (int64_t i = 0; i < count; i++) {
        float x = tern_image_source(p, 1, left + i);
        shares[i] = x - (float)(columns[i] = (int32_t)x);
    }
    for (int64_t row = begin; row < end; row++) {
        float *to = pixels.data + row * pixels.row_stride;
        float y = tern_image_source(p, 0, row);
        float *rows[2];
        bool covered = tern_image_covers(p, 0, row);
        pad(p, to, stride, 0, left);
        pad(p, to, stride, covered ? left + count : left, p->result_size[1]);
        if (!covered) continue;
        for (int side = 0; side < 2; side++) {
            int64_t source = tern_min((int64_t)y + side, p->size[0] - 1);
            rows[side] = scratch + source % 2 * 3 * pitch;
            if (held[source % 2] != source) convert_row(p, frame, held[source % 2] = source, rows[side], pitch);
        }
        blend(blended, rows[0], rows[1], y - (float)(int64_t)y, 3 * pitch);
        for (int i = 0; i < 3; i++) sample_across(sampled + i * count, blended + i * pitch, columns, shares, count);
        if (p->channels == 3 && stride == 3)
            mix_with(p, to + 3 * left, sampled, count, 3, 3);
        else
            mix_with(p, to + stride * left, sampled, count, p->channels, stride);
    }
}
