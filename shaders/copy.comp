// A strided copy, which may also convert the type; or without a source, a fill. Each thread has one quad.
#include "space.glsl"

void run() {
    if (own_item() >= p.space.items) {
        return;
    }
    Place here = locate(own_item(), TERN_GPU_AXES);
    uvec4 x = uvec4(p.filler);
    if (is_present(source)) {
        x = read(source, offset_of(source, here), here.count);
    }
    write(result, offset_of(result, here), x, here.count);
}
