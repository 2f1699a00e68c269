/* The streaming kernels that work along lines: layer and RMS norms, reductions, a matrix by a vector, and
 * max-pools. */
#ifndef TERN_KERNELS_STREAM_LINES_CUH
#define TERN_KERNELS_STREAM_LINES_CUH

#include "streams.cuh"

/* Layer norm and RMS norm. A team of threads shares a line. A short one stays in their registers. Over a long one they
 * pass up to three times, as in normalize.comp, and the later passes find it in the L1 cache. */
struct normalize_rows_kernel : kernel<tern_normalize_rows_parameters> {
    using kernel::kernel;
#include "space.glsl"

    SHARED float warp_totals[THREADS / WARP];

    int lanes;
    int begin; /* This lane's first element. */
    int end;   /* Of the part. */
    int source_at;

    /* Some of this lane's quads. Past the first `count`, the first repeats. */
    template <int SIZE> struct burst {
        int places[SIZE];
        vec4 quads[SIZE];
        int count;
    };

    template <int SIZE> burst<SIZE> read_from(int first) const {
        burst<SIZE> own;
        int at[SIZE];
        own.count = 1;
        UNROLLED_FOR (i, SIZE) {
            bool is_another = i > 0 && first + i * 4 * lanes < end;
            own.places[i] = is_another ? first + i * 4 * lanes : first;
            own.count += is_another ? 1 : 0;
            at[i] = source_at + own.places[i];
        }
        read_burst<SIZE>(BOUND(source), at, own.quads);
        return own;
    }

    template <int SIZE> static float sum_of(const burst<SIZE> &own) {
        float total = 0.0F;
        UNROLLED_FOR (i, SIZE) {
            vec4 x = own.quads[i];
            total += i < own.count ? (x.x + x.y) + (x.z + x.w) : 0.0F;
        }
        return total;
    }

    template <int SIZE> static float squares_about(float mean, const burst<SIZE> &own) {
        float total = 0.0F;
        UNROLLED_FOR (i, SIZE) {
            vec4 x = own.quads[i] - mean;
            total += i < own.count ? fma(x.x, x.x, fma(x.y, x.y, fma(x.z, x.z, x.w * x.w))) : 0.0F;
        }
        return total;
    }

    /* Normalises the quads, and writes them. */
    template <int SIZE> void finish(burst<SIZE> own, float mean, float squares, int result_at) const {
        float factor = 1.0F / sqrt(squares / float(p.size) + p.epsilon);
        vec4 terms[SIZE];
        int at[SIZE];
        UNROLLED_FOR (i, SIZE) {
            own.quads[i] = (own.quads[i] - mean) * factor;
            at[i] = result_at + own.places[i];
        }
        if (is_present(scale)) {
            read_burst<SIZE>(BOUND(scale), own.places, terms);
            UNROLLED_FOR (i, SIZE) {
                own.quads[i] *= terms[i];
            }
        }
        if (is_present(shift)) {
            read_burst<SIZE>(BOUND(shift), own.places, terms);
            UNROLLED_FOR (i, SIZE) {
                own.quads[i] += terms[i];
            }
        }
        write_burst<SIZE>(BOUND(result), at, own.quads, own.count);
    }

    template <class Use> void for_each_burst(Use use) const {
#pragma nounroll
        for (int first = begin; first < end; first += BURST * 4 * lanes) {
            use(read_from<BURST>(first));
        }
    }

    float team_total(float x) {
#pragma nounroll
        for (int lane_bit = 1; lane_bit < min(lanes, WARP); lane_bit *= 2) {
            x += from_other_lane(x, lane_bit);
        }
        if (lanes <= WARP) {
            return x;
        }
        barrier();
        if (thread_index() % WARP == 0) {
            warp_totals[thread_index() / WARP] = x;
        }
        barrier();
        return (warp_totals[0] + warp_totals[1]) + (warp_totals[2] + warp_totals[3]);
    }

    template <int SIZE> void normalize_in_registers(int result_at) {
        burst<SIZE> own = read_from<SIZE>(begin < end ? begin : 0);
        if (begin >= end) {
            own.count = 0;
        }
        float mean = p.is_centred != 0 ? team_total(sum_of(own)) / float(p.size) : 0.0F;
        float squares = team_total(squares_about(mean, own));
        if (begin < end) {
            finish(own, mean, squares, result_at);
        }
    }

    int size_of_part(int part) const {
        return min(p.part_size, p.size - part * p.part_size);
    }

    /* Gives a part's mean, and its sum of squares about that. */
    vec2 measure(int part) {
        float mean = 0.0F;
        if (p.is_centred != 0) {
            float total = 0.0F;
            for_each_burst([&](const burst<BURST> &own) { total += sum_of(own); });
            mean = team_total(total) / float(size_of_part(part));
        }
        float squares = 0.0F;
        for_each_burst([&](const burst<BURST> &own) { squares += squares_about(mean, own); });
        return vec2(mean, team_total(squares));
    }

    /* The same for the whole line, from its parts' (Chan, Golub and LeVeque). A lane has at most one part. */
    vec2 join_parts(int line) {
        int part = thread_index() & (lanes - 1);
        vec2 own = 0.0F;
        float size = 0.0F;
        if (part < p.parts.value) {
            own = global<vec2>(BOUND(moments).word_at(2 * (line * p.parts.value + part)));
            size = float(size_of_part(part));
        }
        float mean = team_total(own.x * size) / float(p.size);
        float about_mean = size > 0.0F ? own.y + size * (own.x - mean) * (own.x - mean) : 0.0F;
        return vec2(mean, team_total(about_mean));
    }

    void run() {
        NEVER_A_PORT(moments);
        lanes = 1 << p.lane_bits;
        int team = own_item() >> p.lane_bits;
        bool has_work = team < p.space.items * p.parts.value; /* The rest must still join in the shuffles. */
        int line = has_work ? quotient(team, p.parts) : 0;
        int part = has_work ? team - line * p.parts.value : 0;
        Place here = p.space.rank <= 2 ? locate(line, 2) : locate(line, TERN_GPU_AXES);
        int result_at = offset_of(result, here);
        source_at = offset_of(source, here);
        begin = part * p.part_size + 4 * (thread_index() & (lanes - 1));
        end = has_work ? part * p.part_size + size_of_part(part) : 0;

        if (p.stage == TERN_NORM_WHOLE && p.size <= TERN_HELD_QUADS * 4 * lanes) {
            normalize_in_registers<TERN_HELD_QUADS>(result_at);
            return;
        }
        vec2 moments = p.stage == TERN_NORM_APPLY ? join_parts(line) : measure(part);
        if (p.stage != TERN_NORM_MEASURE) {
            for_each_burst([&](const burst<BURST> &own) { finish(own, moments.x, moments.y, result_at); });
        } else if (has_work && thread_index() == 0) {
            global<vec2>(BOUND(moments).word_at(2 * team)) = moments;
        }
    }
};

/* The sum, mean or maximum of lines whose elements are adjacent, such as an anchor's scores. */
struct reduce_rows_kernel : kernel<tern_reduce_rows_parameters> {
    using kernel::kernel;
#include "space.glsl"

    float join(float a, float b) const {
        return p.kind == TERN_REDUCE_MAX ? max_or_nan(a, b) : a + b;
    }

    /* Past the line's end, a burst repeats its last quad. max() drops a NaN, so a sum of squares watches for one. */
    float of_own_quads(int start, int first, int spacing) const {
        vec4 total = p.kind == TERN_REDUCE_MAX ? -INFINITY : 0.0F;
        vec4 squares = 0.0F;
#pragma nounroll
        for (; first < p.size; first += BURST * spacing) {
            int at[BURST];
            vec4 quads[BURST];
            UNROLLED_FOR (i, BURST) {
                at[i] = start + min(first + i * spacing, p.size - 4);
            }
            read_burst<BURST>(BOUND(source), at, quads);
            if (p.kind == TERN_REDUCE_MAX) {
                UNROLLED_FOR (i, BURST) {
                    total = max(total, quads[i]);
                    squares = fma(quads[i], quads[i], squares);
                }
                continue;
            }
            UNROLLED_FOR (i, BURST) {
                total += first + i * spacing < p.size ? quads[i] : vec4(0.0F);
            }
        }
        bool has_nan = is_nan((squares.x + squares.y) + (squares.z + squares.w));
        return has_nan ? NAN : join(join(total.x, total.y), join(total.z, total.w));
    }

    void run() {
        int lanes = 1 << p.lane_bits;
        int lane = thread_index() & (lanes - 1);
        int line = own_item() >> p.lane_bits;
        Place here = locate(min(line, p.space.items - 1), TERN_GPU_AXES); /* Every lane must join in the shuffles. */
        float total = of_own_quads(offset_of(source, here), 4 * lane, 4 * lanes);
#pragma nounroll
        for (int lane_bit = 1; lane_bit < lanes; lane_bit *= 2) {
            total = join(total, from_other_lane(total, lane_bit));
        }
        if (lane == 0 && line < p.space.items) {
            store(result, offset_of(result, here), BITS(p.kind == TERN_REDUCE_MEAN ? total / float(p.size) : total));
        }
    }
};

/* Sums along an axis that is not the innermost, such as the pixels of a channels-last image. */
struct sum_columns_kernel : kernel<tern_sum_columns_parameters> {
    using kernel::kernel;
#include "space.glsl"

    void run() {
        CONSTANT AT_ONCE = 2 * BURST;
        int column_group = quotient(group_index(), p.parts);
        int part = group_index() - column_group * p.parts.value;
        int item = (column_group << p.column_bits) + (thread_index() & ((1 << p.column_bits) - 1));
        int lane = thread_index() >> p.column_bits;
        int lanes = THREADS >> p.column_bits;
        Place here = locate(min(item, p.space.items - 1), TERN_GPU_AXES);
        int start = offset_of(source, here);
        int end = min((part + 1) * p.part_size, p.size);
        vec4 total = 0.0F;
#pragma nounroll
        for (int first = part * p.part_size + lane; first < end; first += AT_ONCE * lanes) {
            int at[AT_ONCE];
            vec4 quads[AT_ONCE];
            UNROLLED_FOR (i, AT_ONCE) {
                at[i] = start + min(first + i * lanes, end - 1) * p.source.line_stride;
            }
            read_burst<AT_ONCE>(BOUND(source), at, quads);
            UNROLLED_FOR (i, AT_ONCE) {
                if (first + i * lanes < end) {
                    total += quads[i];
                }
            }
        }
        total = total_of_column(total, p.column_bits) / p.divisor;
        if (lane == 0 && item < p.space.items) {
            write(result, offset_of(result, here) + part * p.result.line_stride, BITS(total), 4);
        }
    }
};

/* A dense layer with one row. Each weight is used once, so all that matters is to keep many loads under way. */
struct gemm_vector_kernel : kernel<tern_gemm_vector_parameters> {
    using kernel::kernel;
#include "epilogue.glsl"

    CONSTANT AT_ONCE = 2 * BURST;

    void read_factors(const int *depths, float *factors) const {
        if (BOUND(image).is_half()) {
            UNROLLED_FOR (i, AT_ONCE) {
                factors[i] =
                    half_to_float(read_only((const half_bits *)BOUND(image).half_at(depths[i] * p.image.line_stride)));
            }
            return;
        }
        UNROLLED_FOR (i, AT_ONCE) {
            factors[i] = REAL(read_only((const uint *)BOUND(image).word_at(depths[i] * p.image.line_stride)));
        }
    }

    void run() {
        ASSUME_VECTORS(weights);
        int column = 4 * ((group_index() << p.column_bits) + (thread_index() & ((1 << p.column_bits) - 1)));
        int readable_column = min(column, (p.columns - 1) & ~3);
        int lane = thread_index() >> p.column_bits;
        int lanes = THREADS >> p.column_bits;
        vec4 sums = 0.0F;
#pragma nounroll
        for (int first = lane; first < p.depth; first += AT_ONCE * lanes) {
            int depths[AT_ONCE];
            int at[AT_ONCE];
            UNROLLED_FOR (i, AT_ONCE) {
                depths[i] = min(first + i * lanes, p.depth - 1);
                at[i] = readable_column + depths[i] * p.weights.line_stride;
            }
            float factors[AT_ONCE];
            vec4 quads[AT_ONCE];
            read_factors(depths, factors);
            read_burst<AT_ONCE>(BOUND(weights), at, quads);
            UNROLLED_FOR (i, AT_ONCE) {
                if (first + i * lanes < p.depth) {
                    sums = fma(vec4(factors[i]), quads[i], sums);
                }
            }
        }
        sums = total_of_column(sums, p.column_bits);
        if (lane == 0 && column < p.columns) {
            finish(sums, column, column * p.residual.quad_stride, column * p.result.quad_stride,
                   min(4, p.columns - column));
        }
    }
};

/* A max-pool of up to 3 x 3, whose every window has a pixel of the image. A tap in the padding or past the window
 * repeats the nearest that is not, which changes no maximum. The index space is that of pool.comp. */
struct pool_3x3_kernel : kernel<tern_pool_parameters> {
    using kernel::kernel;
#include "image.glsl"

    CONSTANT SIDE = 3;

    void run() {
        if (own_item() >= p.space.items) {
            return;
        }
        Place here = locate(own_item(), IMAGE_RANK);
        ivec2 origin = output_pixel(here) * PAIR(p.window.stride) - PAIR(p.window.pad_begin);
        ivec2 first = max(origin, ivec2(0));
        ivec2 last = min(origin + PAIR(p.window.kernel), image_size()) - 1;
        ivec2 offsets[SIDE];
        UNROLLED_FOR (i, SIDE) {
            offsets[i] = min(first + i, last) * PAIR(p.pixels.strides);
        }
        int at[SIDE * SIDE];
        UNROLLED_FOR (tap, SIDE * SIDE) {
            at[tap] = offset_of(image, here) + offsets[tap / SIDE][ROW] + offsets[tap % SIDE][COLUMN];
        }
        int result_at = offset_of(result, here);
        if (BOUND(image).is_int8()) {
            vec4 maximum = maximum_of_levels(at);
            write_burst<1>(BOUND(result), &result_at, &maximum, 1);
            return;
        }
        vec4 taps[SIDE * SIDE];
        read_burst<SIDE * SIDE>(BOUND(image), at, taps);

        /* max() drops a NaN. A sum of squares is NaN only if a term is, and takes one instruction for each. */
        vec4 maximum = taps[0];
        vec4 squares = 0.0F;
        UNROLLED_FOR (tap, SIDE * SIDE) {
            maximum = max(maximum, taps[tap]);
            squares = fma(taps[tap], taps[tap], squares);
        }
        UNROLLED_FOR (i, 4) {
            maximum[i] = is_nan(squares[i]) ? NAN : maximum[i];
        }
        write_burst<1>(BOUND(result), &result_at, &maximum, 1);
    }

    /* A word's top byte decides how it compares, so each level is shifted up there in turn. */
    vec4 maximum_of_levels(const int *at) const {
        ivec4 maximum = -0x7fffffff - 1;
        UNROLLED_FOR (tap, SIDE * SIDE) {
            uint levels = read_int8x4(image, at[tap]);
            maximum = max(maximum, ivec4(uvec4(levels << 24, levels << 16, levels << 8, levels)));
        }
        return dequantize_int8x4(pack_int8x4(uvec4(maximum) >> 24), p.image);
    }
};

#endif
