/* Lowers image, which resamples a camera's frame into a model's input, with a thread for each pixel of the result. */
#include "gpu/lowering.h"

static void lower_image(gpu_lowering *l, const gpu_piece *p) {
    tern_frame_parameters *k = TERN_GPU_BEGIN(l, frame);
    tern_gpu_read(l, &k->frames, &p->in[0]);
    tern_gpu_read(l, &k->start, &p->in[1]);
    tern_gpu_write(l, &k->result, p->out);
    k->format = p->params.image;
    int64_t buffer_bytes = gpu_elements(p->in) * (int64_t)sizeof(int32_t);
    k->last_start = (int)(buffer_bytes - k->format.bytes);
    k->has_window = gpu_elements(&p->in[1]) > 1;
    for (int axis = 0; axis < 2; axis++) {
        k->step[axis] = tern_image_step(&k->format.window, axis);
    }
    if (k->format.is_antialiased) {
        /* The filter grows with the downscaling, and no crop is scaled down more than the whole frame. */
        tern_gpu_expect_iterations(l, (int64_t)((2 * k->step[0] + 2) * (2 * k->step[1] + 3)));
    }
    tern_gpu_index(l, &k->space, &p->out->view.shape, TERN_CHANNELS_LAST, TERN_ITEM_QUAD);
    tern_gpu_launch_threads(l, k->space.items);
}

static void image_needs(const tern_step *step, tern_needs *needs) {
    (void)step;
    needs->inputs[0] = TERN_LAYOUT_DENSE;
    needs->inputs[1] = TERN_LAYOUT_DENSE;
    needs->outputs[0] = TERN_LAYOUT_PIXELS;
}

const tern_gpu_primitive tern_gpu_image = {lower_image, image_needs};
