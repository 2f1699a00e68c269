/* image: a thread for each pixel of the result. */
#include "gpu/lowering.h"

static void set_reals(gpu_lowering *l, int parameter, const float *values, int count) {
    for (int i = 0; i < count; i++) tern_gpu_set_real(l, parameter + i, values[i]);
}

static void lower_image(gpu_lowering *l, const gpu_piece *piece) {
    const tern_image_params *p = &piece->params.image;
    tern_view views[TERN_GPU_SLOTS] = {[3] = tern_view_permute(&piece->out->view, TERN_CHANNELS_LAST)};
    tern_gpu_begin(l, TERN_KERNEL_frame, &piece->in[0], &piece->in[1], NULL, piece->out, 0);
    tern_gpu_set(l, P_LIMIT, 4 * gpu_elements(piece->in) - p->bytes);
    tern_gpu_set(l, P_KIND, p->is_yuv);
    tern_gpu_set_pair(l, P_IMAGE, p->size);
    tern_gpu_set_pair(l, P_CORNER, p->corner);
    tern_gpu_set_pair(l, P_SCALED, p->scaled);
    set_reals(l, P_REALS, (float[]){p->step[0], p->step[1], p->black, p->luma_gain}, 4);
    set_reals(l, P_FILL, p->padding, 3);
    for (int i = 0; i < 3; i++) {
        static const int components[] = {P_COMPONENT0, P_COMPONENT1, P_COMPONENT2}, mixes[] = {P_MIX0, P_MIX1, P_MIX2};
        const tern_component *c = &p->components[i];
        tern_gpu_set_pair(l, components[i], (int[]){c->offset, c->row_stride});
        tern_gpu_set_pair(l, components[i] + 2, (int[]){c->step, c->column_shift | c->row_shift << 1});
        set_reals(l, P_CHROMA + 2 * i, p->chroma[i], 2);
        set_reals(l, mixes[i], p->mix[i], 4);
    }
    tern_gpu_launch_threads(l, tern_gpu_walk_quads(l, views));
}

static void image_needs(const tern_step *step, tern_needs *needs) {
    (void)step;
    needs->inputs[0] = TERN_LAYOUT_DENSE;
    needs->outputs[0] = TERN_LAYOUT_PIXELS;
}

const tern_gpu_primitive tern_gpu_image = {lower_image, image_needs};
