// Rotary position embedding. Each thread rotates one pair.
#include "space.glsl"

#define load_pair(operand, here)                       \
    vec2(load_real(operand, offset_of(operand, here)), \
         load_real(operand, offset_of(operand, here) + p.operand.line_stride))

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), TERN_GPU_AXES);
    vec2 x = load_pair(source, here);
    vec2 kept = x * load_pair(cosines, here);
    vec2 turned = x.yx * load_pair(sines, here);
    store(result, offset_of(result, here), BITS(kept.x - turned.x));
    store(result, offset_of(result, here) + p.result.line_stride, BITS(kept.y + turned.y));
}
