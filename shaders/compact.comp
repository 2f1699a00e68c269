#version 450
#extension GL_GOOGLE_include_directive : require
// Slot 0: the running count of chosen elements. 1: their positions. 2: how many fit. 3: how many did not.
#define WRITES_1
#define WRITES_2
#include "common.glsl"

void main() {
    int i = own_item();
    if (i < 0) return;
    int found = int(load0(LENGTH - 1)), before = i > 0 && i < LENGTH ? int(load0(i - 1)) : 0;
    if (i < LENGTH && int(load0(i)) > before && before < LIMIT) store1(before * ALONG1, uint(i));
    if (i >= found && i < LIMIT) store1(i * ALONG1, 0u);
    if (i == 0) {
        store2(0, uint(min(found, LIMIT)));
        store3(0, uint(max(found - LIMIT, 0)));
    }
}
