/* An abstract interpreter for single elements. It works backwards, by recursion, with a small direct-mapped cache. */
#include "vision/provenance.h"

#include "vision/frames.h"
#include <math.h>

/* A trace gives up after visiting so many elements, or at this depth of recursion. */
enum { MOST_VISITS = 1 << 13, MOST_DEPTH = 160 };

enum { CACHE_ENTRIES = 256 };

/* An entry of the cache. */
struct tern_traced {
    int generation; /* The trace that stored it, and the only one for which it is valid. */
    const tern_value *value;
    int64_t position;
    tern_origin origin;
};

static const tern_origin unknown = {.meaning = TERN_MEANS_UNKNOWN};

static tern_origin follow(tern_tracer *tracer, const tern_value *value, tern_index index);

static tern_origin constant(double value) {
    return (tern_origin){.meaning = TERN_MEANS_CONSTANT, .value = value};
}

static bool is_constant(const tern_origin *origin) {
    return origin->meaning == TERN_MEANS_CONSTANT;
}

static bool is_number(const tern_origin *origin, double number) {
    return is_constant(origin) && origin->value == number;
}

bool tern_is_whole_number(tern_meaning meaning) {
    return meaning == TERN_MEANS_POSITION || meaning == TERN_MEANS_SLOT || meaning == TERN_MEANS_CATEGORY;
}

bool tern_trail_has(const tern_trail *trail, tern_layer_element element) {
    for (int i = 0; i < trail->source_count; i++) {
        const tern_layer_element *met = &trail->sources[i];
        bool is_same_place = met->row == element.row && met->column == element.column;
        if (met->layer == element.layer && met->channel == element.channel && is_same_place) {
            return true;
        }
    }
    return false;
}

/* Clamps the index first, since an input may be smaller than the result, as when it is broadcast. */
static tern_origin follow_input(tern_tracer *tracer, const tern_value *input, tern_index index) {
    for (int axis = 0; axis < tern_rank(input); axis++) {
        index.at[axis] = tern_clamp(index.at[axis], 0, tern_dim(input, axis) - 1);
    }
    return follow(tracer, input, index);
}

/* For an index or a condition, which has no part in the element's value, and so leaves no trail. */
static tern_origin follow_aside(tern_tracer *tracer, const tern_value *input, tern_index index) {
    tern_trail trail = tracer->trail;
    tern_origin origin = follow_input(tracer, input, index);
    tracer->trail = trail;
    return origin;
}

static int64_t choose_among(const tern_tracer *tracer, int64_t count) {
    return tracer->choice % count;
}

static tern_origin chosen_number(const tern_tracer *tracer, tern_meaning meaning, int64_t count) {
    return (tern_origin){.meaning = meaning, .value = (double)choose_among(tracer, count)};
}

/* ---- Where a trace ends ---- */

static tern_origin end_at_layer(tern_tracer *tracer, const tern_node *layer, tern_index index) {
    tern_layer_element element = {.layer = layer};
    if (tern_op_is_matmul(layer->op) || layer->op == TERN_OP_REDUCE) {
        element.channel = index.at[tern_max(tern_rank(layer->outputs[0]) - 1, 0)];
    } else {
        element.channel = index.at[1];
        element.row = index.at[2];
        element.column = index.at[3];
    }
    tern_trail *trail = &tracer->trail;
    if (trail->source_count < TERN_MOST_TRACED_SOURCES && !tern_trail_has(trail, element)) {
        trail->sources[trail->source_count] = element;
        trail->source_count++;
    }
    bool gets_stand_in = !tracer->only || tern_trail_has(tracer->only, element);
    return (tern_origin){.meaning = TERN_MEANS_RAW, .value = gets_stand_in ? tracer->stand_in : 0, .source = element};
}

static tern_origin end_at_pixel(const tern_tracer *tracer, int64_t channel) {
    return (tern_origin){.meaning = TERN_MEANS_PIXEL, .value = tracer->stand_in, .source.channel = channel};
}

static tern_origin end_at_input(const tern_tracer *tracer, const tern_value *input, tern_index index) {
    for (int i = 0; i < tracer->pair_count; i++) {
        if (tracer->pairs[i].value == input) {
            return constant(tracer->pairs[i].numbers[index.at[0]]);
        }
    }
    int channel_axis = tern_channel_axis(&input->shape);
    return channel_axis ? end_at_pixel(tracer, index.at[channel_axis]) : unknown;
}

/* ---- Pointwise functions ---- */

/* The graph's own evaluator does the arithmetic, on tensors of one element. */
static double compute(const tern_tracer *tracer, const tern_node *map, const tern_origin *arguments) {
    const tern_shape scalar = {0};
    int64_t cells[TERN_MAP_INPUTS + 1];
    tern_array arrays[TERN_MAP_INPUTS];
    const tern_array *inputs[TERN_MAX_INPUTS] = {0};
    for (int i = 0; i < map->input_count; i++) {
        bool is_real = tern_is_real(map->inputs[i]);
        arrays[i] = tern_array_dense(is_real ? TERN_FLOAT64 : TERN_INT64, &cells[i], &scalar);
        double number = is_real ? arguments[i].value : fmax(fmin(arguments[i].value, INT32_MAX), INT32_MIN);
        tern_store_real(arrays[i].type, arrays[i].data, 0, number);
        inputs[i] = &arrays[i];
    }
    tern_type type = tern_is_real(map->outputs[0]) ? TERN_FLOAT64 : TERN_INT64;
    tern_array result = tern_array_dense(type, &cells[TERN_MAP_INPUTS], &scalar);
    tracer->graph->evaluate(TERN_OP_MAP, &map->params, inputs, &result);
    return tern_load_real(type, result.data, 0);
}

/* A constant in one branch only fills unused rows, so the other branch has the meaning. */
static tern_origin follow_select(tern_tracer *tracer, const tern_node *node, tern_index index) {
    tern_origin condition = follow_input(tracer, node->inputs[0], index);
    if (is_constant(&condition)) {
        return follow_input(tracer, node->inputs[condition.value != 0 ? 1 : 2], index);
    }
    tern_origin if_true = follow_input(tracer, node->inputs[1], index);
    tern_origin if_false = follow_input(tracer, node->inputs[2], index);
    if (is_constant(&if_true) != is_constant(&if_false)) {
        return is_constant(&if_true) ? if_false : if_true;
    }
    if (is_constant(&if_true)) {
        return if_true;
    }
    return condition.value != 0 ? if_true : if_false;
}

/* Some exporters write a layer's bias as a node of its own. */
static bool adds_bias(const tern_node *sum, int side) {
    const tern_node *layer = sum->inputs[side]->producer;
    const tern_value *bias = sum->inputs[1 - side];
    if (!layer || !tern_op_is_dense(layer->op) || !bias->constant || tern_rank(bias) < 2) {
        return false;
    }
    int channel_axis = tern_op_is_matmul(layer->op) ? tern_rank(bias) - 1 : 1;
    return tern_elements(bias) == tern_dim(bias, channel_axis);
}

/* Whether a function of two arguments is taken to leave the one on `side` as it is. That includes clipping and masking,
 * which would hide where a box lies. */
static bool leaves_alone(const tern_node *node, const tern_origin *arguments, int side) {
    const tern_origin *other = &arguments[1 - side];
    switch (node->params.map.code[0].function) {
    case TERN_FN_MIN:
    case TERN_FN_MAX:
        return is_constant(other);
    case TERN_FN_ADD:
        return is_number(other, 0) || adds_bias(node, side);
    case TERN_FN_SUB:
        return side == 0 && is_number(other, 0);
    case TERN_FN_MUL:
        return is_number(other, 1) || other->meaning == TERN_MEANS_TRUTH;
    case TERN_FN_DIV:
        return side == 0 && is_number(other, 1) && arguments[0].meaning != TERN_MEANS_SLOT;
    default:
        return false;
    }
}

/* The argument that a function is taken to pass on with its value unchanged, or -1. */
static int passed_argument(const tern_node *node, const tern_origin *arguments) {
    switch (node->params.map.code[0].function) {
    case TERN_FN_MOVE:
    case TERN_FN_TO_REAL:
    case TERN_FN_CLAMP:
    case TERN_FN_QUANTIZE:
        return 0;
    case TERN_FN_FLOOR:
    case TERN_FN_CEIL:
    case TERN_FN_ROUND:
    case TERN_FN_TO_INTEGER:
        return tern_is_whole_number(arguments[0].meaning) ? -1 : 0;
    default:
        break;
    }
    for (int side = 0; side < 2 && node->input_count == 2; side++) {
        if (!is_constant(&arguments[side]) && leaves_alone(node, arguments, side)) {
            return side;
        }
    }
    return -1;
}

/* The origin of such a function's result: the argument's, with a note of any clipping or quantisation. */
static tern_origin pass_on(tern_function function, const tern_origin *arguments, int passed) {
    tern_origin result = arguments[passed];
    bool clips = function == TERN_FN_CLAMP || function == TERN_FN_MIN || function == TERN_FN_MAX;
    if (clips && result.meaning == TERN_MEANS_RAW) {
        result.meaning = TERN_MEANS_COMPUTED;
    }
    if (function == TERN_FN_QUANTIZE) {
        result.quantization_step = fmax(result.quantization_step, arguments[1].value);
    }
    return result;
}

static int count_meaning(const tern_origin *arguments, int count, tern_meaning meaning) {
    int found = 0;
    for (int i = 0; i < count; i++) {
        found += arguments[i].meaning == meaning ? 1 : 0;
    }
    return found;
}

/* Arithmetic on a position gives a class if it is a remainder, which an exporter may decompose into a - a / n * n. So
 * does dividing a slot by the length of a class's stretch, and any arithmetic on classes alone. */
static tern_meaning meaning_of_index_arithmetic(tern_function function, const tern_origin *arguments, int count) {
    int positions = count_meaning(arguments, count, TERN_MEANS_POSITION);
    int slots = count_meaning(arguments, count, TERN_MEANS_SLOT);
    bool is_remainder = function == TERN_FN_MOD || function == TERN_FN_FMOD;
    bool is_decomposed_remainder = function == TERN_FN_SUB && positions == 2;
    bool is_class_of_slot = function == TERN_FN_DIV && arguments[0].meaning == TERN_MEANS_SLOT;
    if (is_remainder || is_decomposed_remainder || is_class_of_slot || positions + slots == 0) {
        return TERN_MEANS_CATEGORY;
    }
    return TERN_MEANS_POSITION;
}

/* Whether a function of scores is still a score, from 0 to 1. */
static bool keeps_score(tern_function function, const tern_origin *arguments, int count) {
    int scores = count_meaning(arguments, count, TERN_MEANS_SCORE);
    bool has_positive_exponent = count == 2 && is_constant(&arguments[1]) && arguments[1].value > 0;
    switch (function) {
    case TERN_FN_MUL:
    case TERN_FN_MIN:
    case TERN_FN_MAX:
        return scores == 2;
    case TERN_FN_SQRT:
        return scores == 1;
    case TERN_FN_POW:
        return scores == 1 && has_positive_exponent;
    default:
        return false;
    }
}

static bool is_affine(tern_function function, const tern_origin *arguments, int count) {
    if (count != 2 || count_meaning(arguments, count, TERN_MEANS_CONSTANT) != 1) {
        return false;
    }
    bool divides_by_constant = function == TERN_FN_DIV && is_constant(&arguments[1]);
    return function == TERN_FN_ADD || function == TERN_FN_SUB || function == TERN_FN_MUL || divides_by_constant;
}

/* `lead` is the argument that the result takes after. */
static tern_meaning meaning_of_map(tern_function function, const tern_origin *arguments, int count,
                                   const tern_origin *lead) {
    int constants = count_meaning(arguments, count, TERN_MEANS_CONSTANT);
    if (function == TERN_FN_SIGMOID || keeps_score(function, arguments, count)) {
        return TERN_MEANS_SCORE;
    }
    if (constants == count) {
        return TERN_MEANS_CONSTANT;
    }
    int truths = count_meaning(arguments, count, TERN_MEANS_TRUTH);
    if (tern_function_compares(function) || constants + truths == count) {
        return TERN_MEANS_TRUTH;
    }
    bool stays_affine = lead->meaning == TERN_MEANS_RAW || lead->meaning == TERN_MEANS_PIXEL;
    if (stays_affine && is_affine(function, arguments, count)) {
        return lead->meaning;
    }
    if (lead->source.layer) {
        return TERN_MEANS_COMPUTED;
    }
    if (tern_is_whole_number(lead->meaning) && count_meaning(arguments, count, TERN_MEANS_UNKNOWN) == 0) {
        return meaning_of_index_arithmetic(function, arguments, count);
    }
    return TERN_MEANS_UNKNOWN;
}

/* The first argument from a learned layer, or else the first that varies. */
static const tern_origin *find_lead(const tern_origin *arguments, int count) {
    for (int i = 0; i < count; i++) {
        if (arguments[i].source.layer) {
            return &arguments[i];
        }
    }
    for (int i = 0; i < count; i++) {
        if (!is_constant(&arguments[i]) && arguments[i].meaning != TERN_MEANS_TRUTH) {
            return &arguments[i];
        }
    }
    return &arguments[0];
}

static bool applies(const tern_node *node, tern_function function) {
    return node->op == TERN_OP_MAP && node->params.map.code[0].function == function;
}

/* Whether a value is a dense layer's sums, as integers. */
static bool is_integer_sums(const tern_value *value) {
    const tern_node *node = value->producer;
    while (node && (applies(node, TERN_FN_TO_INTEGER) || applies(node, TERN_FN_ROUND))) {
        node = node->inputs[0]->producer;
    }
    return !tern_is_real(value) && node && tern_op_is_dense(node->op);
}

/* The importer moves a run-time zero point out of its layer, and subtracts that one's share from the sums. The
 * difference is then what the layer gives. */
static bool corrects_for_zero_point(const tern_node *node) {
    return applies(node, TERN_FN_SUB) && is_integer_sums(node->inputs[0]) &&
           tern_elements(node->inputs[1]) < tern_elements(node->inputs[0]);
}

/* No pass has fused the maps yet, so each has one instruction. */
static tern_origin follow_map(tern_tracer *tracer, const tern_node *node, tern_index index) {
    tern_function function = node->params.map.code[0].function;
    if (function == TERN_FN_SELECT) {
        return follow_select(tracer, node, index);
    }
    if (corrects_for_zero_point(node)) {
        return follow_input(tracer, node->inputs[0], index);
    }
    int count = node->input_count;
    tern_origin arguments[TERN_MAP_INPUTS] = {0};
    for (int i = 0; i < count; i++) {
        bool only_decides = tern_function_compares(function);
        if (only_decides) {
            arguments[i] = follow_aside(tracer, node->inputs[i], index);
        } else {
            arguments[i] = follow_input(tracer, node->inputs[i], index);
        }
    }
    if (function == TERN_FN_MUL && (is_number(&arguments[0], 0) || is_number(&arguments[1], 0))) {
        return constant(0);
    }
    bool all_are_constant = count_meaning(arguments, count, TERN_MEANS_CONSTANT) == count;
    int passed = all_are_constant ? -1 : passed_argument(node, arguments);
    if (passed >= 0) {
        return pass_on(function, arguments, passed);
    }

    const tern_origin *lead = find_lead(arguments, count);
    tern_origin result = *lead;
    result.meaning = meaning_of_map(function, arguments, count, lead);
    result.value = compute(tracer, node, arguments);
    for (int i = 0; i < count; i++) {
        result.is_selected |= arguments[i].is_selected;
        result.is_best |= arguments[i].is_best;
        result.quantization_step = fmax(result.quantization_step, arguments[i].quantization_step);
    }
    if (function == TERN_FN_SIGMOID) {
        result.quantization_step = 0; /* That was the logit's. */
        tracer->trail.has_sigmoid = true;
    }
    tracer->trail.has_exp |= function == TERN_FN_EXP;
    result.is_product |= function == TERN_FN_MUL && result.meaning == TERN_MEANS_SCORE;
    return result;
}

/* ---- Choices ---- */

/* Where the data would choose an element along an axis, this follows the tracer's choice. */
static tern_origin follow_choice(tern_tracer *tracer, const tern_value *list, tern_index index, int axis) {
    index.at[axis] = choose_among(tracer, tern_dim(list, axis));
    tern_origin result = follow_input(tracer, list, index);
    result.is_selected = true;
    return result;
}

static tern_origin follow_gather(tern_tracer *tracer, const tern_node *node, tern_index index) {
    const tern_value *data = node->inputs[0];
    int axis = node->params.gather.axis;
    int64_t length = tern_dim(data, axis);
    tern_origin where = follow_aside(tracer, node->inputs[1], index);
    bool is_known = is_constant(&where) || tern_is_whole_number(where.meaning);
    if (!is_known || !(fabs(where.value) <= INT32_MAX)) {
        return follow_choice(tracer, data, index, axis);
    }
    index.at[axis] = ((int64_t)where.value % length + length) % length; /* A negative index counts from the end. */
    tern_origin result = follow_input(tracer, data, index);
    if (is_constant(&where)) {
        return result;
    }
    result.is_selected = true;
    if (is_constant(&result) && !tern_is_real(data)) {
        result.meaning = TERN_MEANS_CATEGORY; /* A table of labels. */
    }
    return result;
}

/* NMS lists its boxes class by class, and so does a first top-k over each class's heat map. */
static bool is_listed_by_class(const tern_value *list) {
    tern_index first = {0};
    const tern_node *maker = tern_trace_element(list, &first)->producer;
    if (!maker || (maker->op != TERN_OP_NMS && maker->op != TERN_OP_TOPK)) {
        return false;
    }
    return tern_rank(maker->outputs[0]) > tern_rank(list);
}

static tern_origin follow_topk(tern_tracer *tracer, const tern_node *node, bool wants_positions, tern_index index) {
    const tern_value *list = node->inputs[0];
    int axis = node->params.topk.axis;
    if (wants_positions) {
        tern_meaning meaning = is_listed_by_class(list) ? TERN_MEANS_SLOT : TERN_MEANS_POSITION;
        return chosen_number(tracer, meaning, tern_dim(list, axis));
    }
    tern_origin result = follow_choice(tracer, list, index, axis);
    result.is_best = true;
    return result;
}

static tern_origin follow_reduce(tern_tracer *tracer, const tern_node *node, tern_index index) {
    const tern_value *list = node->inputs[0];
    int axis = node->params.reduce.axis;
    tern_reduction kind = node->params.reduce.kind;
    if (kind == TERN_REDUCE_ARG_MAX) {
        return chosen_number(tracer, TERN_MEANS_CATEGORY, tern_dim(list, axis));
    }
    if (kind != TERN_REDUCE_MAX && kind != TERN_REDUCE_SUM) {
        return unknown;
    }
    tern_origin first = follow(tracer, list, index);
    if (kind == TERN_REDUCE_MAX) {
        first.is_best = true;
        return first;
    }
    /* A weighted sum over a softmax is DFL's expected distance, which other exporters write as a layer. */
    int64_t length = tern_dim(list, axis);
    bool is_softmax_average = first.softmax_length == length;
    index.at[axis] = length - 1;
    is_softmax_average = is_softmax_average || follow(tracer, list, index).softmax_length == length;
    return is_softmax_average ? end_at_layer(tracer, node, index) : unknown;
}

static tern_origin follow_softmax(tern_tracer *tracer, const tern_node *node, tern_index index) {
    tern_origin result = follow(tracer, node->inputs[0], index);
    result.meaning = node->params.softmax.logarithm ? TERN_MEANS_COMPUTED : TERN_MEANS_SCORE;
    result.softmax_length = tern_dim(node->inputs[0], node->params.softmax.axis);
    result.value = 1.0 / (double)result.softmax_length;
    result.quantization_step = 0;
    return result;
}

/* Some exporters turn a box's four sigmoids into corners with a small constant matrix. That is not a learned layer. */
static bool converts_a_box(const tern_node *node) {
    if (node->op != TERN_OP_MATMUL || node->inputs[TERN_BIAS]) {
        return false;
    }
    const tern_value *shares = node->inputs[TERN_IN];
    const tern_node *before = shares->producer;
    if (!before || before->op != TERN_OP_MAP || before->params.map.code[0].function != TERN_FN_SIGMOID) {
        return false;
    }
    const tern_value *matrix = node->inputs[TERN_WEIGHTS];
    int rank = tern_rank(matrix);
    bool is_4x4 =
        rank >= 2 && tern_elements(matrix) == 16 && tern_dim(matrix, rank - 1) == 4 && tern_dim(matrix, rank - 2) == 4;
    return matrix->constant && is_4x4 && tern_rank(shares) == tern_rank(node->outputs[0]);
}

static tern_origin follow_box_conversion(tern_tracer *tracer, const tern_node *node, tern_index index) {
    const tern_value *matrix = node->inputs[TERN_WEIGHTS];
    int last_axis = tern_rank(node->outputs[0]) - 1;
    tern_index place = {0};
    place.at[tern_rank(matrix) - 1] = index.at[last_axis];
    tern_origin sum = {.meaning = TERN_MEANS_COMPUTED};
    for (int64_t term = 0; term < 4; term++) {
        place.at[tern_rank(matrix) - 2] = term;
        double factor = tern_array_real(matrix->constant, place.at);
        if (factor == 0) {
            continue;
        }
        index.at[last_axis] = term;
        tern_origin share = follow_input(tracer, node->inputs[TERN_IN], index);
        if (!sum.source.layer) {
            sum.source = share.source;
            sum.is_selected = share.is_selected;
        }
        sum.value += factor * share.value;
    }
    return sum;
}

/* ---- Movement ---- */

static tern_origin follow_pad(tern_tracer *tracer, const tern_node *node, tern_index index) {
    const tern_value *data = node->inputs[0];
    bool is_inside = true;
    for (int axis = 0; axis < tern_rank(data); axis++) {
        index.at[axis] -= node->params.pad.before[axis];
        is_inside = is_inside && index.at[axis] >= 0 && index.at[axis] < tern_dim(data, axis);
    }
    bool is_filler = !is_inside && node->params.pad.mode == TERN_PAD_CONSTANT;
    return follow_input(tracer, node->inputs[is_filler ? 1 : 0], index);
}

enum { NOT_UPDATED = -1, DEPENDS_ON_DATA = -2 };

/* Which update of a scatter lands on an element. An assignment to a slice lists its places in order, so a long list is
 * searched by bisection. */
static int64_t find_update(tern_tracer *tracer, const tern_node *scatter, tern_index index) {
    enum { SHORT_LIST = 16 };
    const tern_value *places = scatter->inputs[1];
    int axis = scatter->params.scatter.axis;
    for (int other = 0; other < tern_rank(places); other++) {
        if (other != axis && index.at[other] >= tern_dim(places, other)) {
            return NOT_UPDATED;
        }
    }
    int64_t wanted = index.at[axis];
    int64_t begin = 0;
    int64_t end = tern_dim(places, axis);
    while (begin < end) {
        bool bisects = end - begin > SHORT_LIST;
        index.at[axis] = bisects ? (begin + end) / 2 : end - 1;
        tern_origin place = follow(tracer, places, index);
        if (!is_constant(&place)) {
            return DEPENDS_ON_DATA;
        }
        double target = place.value < 0 ? place.value + (double)tern_dim(scatter->inputs[0], axis) : place.value;
        if (target == (double)wanted) {
            return index.at[axis];
        }
        if (bisects && target < (double)wanted) {
            begin = index.at[axis] + 1;
        } else {
            end = index.at[axis];
        }
    }
    return NOT_UPDATED;
}

static tern_origin follow_scatter(tern_tracer *tracer, const tern_node *node, tern_index index) {
    int axis = node->params.scatter.axis;
    if (node->params.scatter.kind != TERN_REDUCE_NONE) {
        return unknown;
    }
    int64_t update = find_update(tracer, node, index);
    if (update >= 0) {
        index.at[axis] = update;
        return follow_input(tracer, node->inputs[2], index);
    }
    tern_origin before = follow(tracer, node->inputs[0], index);
    if (update == DEPENDS_ON_DATA && is_constant(&before)) {
        return follow_choice(tracer, node->inputs[2], index, axis);
    }
    return before;
}

/* ---- The recursion ---- */

/* Follows an element of `value` back through the node that computes it. */
static tern_origin follow_node(tern_tracer *tracer, const tern_value *value, tern_index index) {
    const tern_node *node = value->producer;
    bool is_first_output = value == node->outputs[0];
    if (converts_a_box(node)) {
        return follow_box_conversion(tracer, node, index);
    }
    if (tern_op_is_dense(node->op)) {
        return end_at_layer(tracer, node, index);
    }
    switch (node->op) {
    case TERN_OP_IMAGE:
        return end_at_pixel(tracer, index.at[1]);
    case TERN_OP_MAP:
        return follow_map(tracer, node, index);
    case TERN_OP_GATHER:
        return follow_gather(tracer, node, index);
    case TERN_OP_TOPK:
        return follow_topk(tracer, node, !is_first_output, index);
    case TERN_OP_REDUCE:
        return follow_reduce(tracer, node, index);
    case TERN_OP_SOFTMAX:
        return follow_softmax(tracer, node, index);
    case TERN_OP_PAD:
        return follow_pad(tracer, node, index);
    case TERN_OP_SCATTER:
        return follow_scatter(tracer, node, index);
    case TERN_OP_POOL:
    case TERN_OP_RESIZE:
        return follow_input(tracer, node->inputs[0], index);
    case TERN_OP_COMPACT:
        return chosen_number(tracer, TERN_MEANS_POSITION, tern_elements(node->inputs[0]));
    case TERN_OP_NMS:
        if (is_first_output) {
            return chosen_number(tracer, TERN_MEANS_POSITION, tern_dim(node->inputs[TERN_NMS_SCORES], 2));
        }
        return follow_choice(tracer, node->inputs[TERN_NMS_SCORES], index, 2);
    default:
        return unknown;
    }
}

static tern_origin follow(tern_tracer *tracer, const tern_value *value, tern_index index) {
    if (tern_elements(value) == 0) {
        return unknown;
    }
    value = tern_trace_element(value, &index);
    if (value->constant) {
        return constant(tern_array_real(value->constant, index.at));
    }
    if (!value->producer) {
        return end_at_input(tracer, value, index);
    }
    tern_view dense = tern_view_dense(&value->shape);
    int64_t position = tern_view_offset(&dense, index.at);
    int64_t hash = value->id * 7L + position;
    struct tern_traced *entry = &tracer->cache[hash % CACHE_ENTRIES];
    if (entry->generation == tracer->generation && entry->value == value && entry->position == position) {
        return entry->origin;
    }
    if (tracer->visits_left == 0 || tracer->depth == MOST_DEPTH) {
        return unknown;
    }
    tracer->visits_left--;
    tracer->depth++;
    tern_origin origin = follow_node(tracer, value, index);
    tracer->depth--;
    *entry = (struct tern_traced){tracer->generation, value, position, origin};
    return origin;
}

tern_tracer *tern_tracer_create(tern_graph *graph) {
    tern_tracer *tracer = TERN_NEW(graph->job, tern_tracer, 1);
    tracer->graph = graph;
    tracer->cache = TERN_NEW(graph->job, struct tern_traced, CACHE_ENTRIES);
    return tracer;
}

tern_origin tern_trace(tern_tracer *tracer, const tern_value *value, tern_index index) {
    tracer->generation++;
    tracer->visits_left = MOST_VISITS;
    tracer->trail = (tern_trail){0};
    return follow(tracer, value, index);
}
