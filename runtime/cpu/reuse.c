/* Lets a plan use weights as an earlier plan packed them.
 *
 * The best method for a 3x3 convolution depends on the size of its image, and each method has a packing of its own. So
 * plans for several sizes would each pack the layer again. Instead, a layer that the store has in some form weighs the
 * time of each method against the memory that it would add. No other layer's packing depends on its shape. */
#include "cpu/dense/dense.h"
#include "cpu/dense/winograd_tiling.h"
#include "cpu/runner.h"

#include <math.h>

/* What one more packed float is worth, in multiplications for each run. At this rate, ResNet-18 gives up about 1% of
 * its speed to save 2% of its weights. */
enum { COST_OF_A_FLOAT = 24 };

static bool is_in_store(const tern_step *step, const tern_target *target) {
    return tern_store_holds(target->store, tern_cpu_weights_key(target->digester, step));
}

static tern_step with_method(const tern_step *step, const tern_target *target, int method) {
    tern_step changed = *step;
    changed.method = method;
    changed.needs = target->needs(&changed, target);
    return changed;
}

int tern_cpu_method_for_reuse(const tern_step *step, const tern_target *target) {
    const tern_cpu_options *options = tern_cpu_options_of(target);
    const tern_cpu_primitive *usual = tern_cpu_method_for(step, options);
    if (step->op != TERN_OP_CONV || (usual != &tern_cpu_gemm && usual != &tern_cpu_winograd)) {
        return TERN_CPU_CHEAPEST;
    }
    tern_step cheapest = with_method(step, target, TERN_CPU_CHEAPEST);
    if (is_in_store(&cheapest, target)) {
        return TERN_CPU_CHEAPEST;
    }

    int best = TERN_CPU_CHEAPEST;
    double least = INFINITY;
    bool is_known_layer = false;
    for (int method = TERN_CPU_IM2COL; method < tern_cpu_method_count(); method++) {
        double cost = tern_cpu_method_cost(step, options->kernels, method);
        if (isinf(cost)) {
            continue;
        }
        tern_step candidate = with_method(step, target, method);
        if (is_in_store(&candidate, target)) {
            is_known_layer = true;
        } else {
            cost += COST_OF_A_FLOAT * (double)candidate.needs.packed_bytes / sizeof(float);
        }
        if (cost < least) {
            least = cost;
            best = method;
        }
    }
    return is_known_layer ? best : TERN_CPU_CHEAPEST;
}
