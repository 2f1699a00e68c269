/* Infers a model's preprocessing. A network does not record how its pictures were prepared, and a wrong guess gives no
 * error, only worse results. But each framework trains its own kind of head in its own way, so the arithmetic of the
 * boxes, or an exporter's names, can settle it. So can a normalisation that was exported with the network. */
#include "vision/preparation.h"

#include "vision/evidence.h"
#include <math.h>
#include <string.h>

#define IMAGENET_LEVELS .scale = 1.0F / 255, .mean = {0.485F, 0.456F, 0.406F}, .deviation = {0.229F, 0.224F, 0.225F}

typedef enum preset {
    NO_PRESET = -1,
    ULTRALYTICS,
    YOLOX,
    RTDETR,
    DETR,
    RTMDET,
    SSD,
    CENTERNET,
    IMAGENET,
    PRESET_COUNT
} preset;

const tern_preset tern_presets[PRESET_COUNT + 1] = {
    [ULTRALYTICS] = {"ultralytics", {.fit = TERN_FIT_LETTERBOX, .padding = 114, .scale = 1.0F / 255}},
    [YOLOX] = {"yolox", {.fit = TERN_FIT_LETTERBOX_CORNER, .padding = 114, .bgr = true}},
    [RTDETR] = {"rtdetr", {.scale = 1.0F / 255}},
    [DETR] = {"detr", {IMAGENET_LEVELS}},
    [RTMDET] = {"rtmdet",
                {.fit = TERN_FIT_LETTERBOX_CORNER,
                 .padding = 114,
                 .bgr = true,
                 .mean = {103.53F, 116.28F, 123.675F},
                 .deviation = {57.375F, 57.12F, 58.395F}}},
    [SSD] = {"ssd", {.scale = 1, .mean = {127, 127, 127}, .deviation = {128, 128, 128}}},
    [CENTERNET] = {"centernet",
                   {.fit = TERN_FIT_LETTERBOX,
                    .bgr = true,
                    .scale = 1.0F / 255,
                    .mean = {0.408F, 0.447F, 0.470F},
                    .deviation = {0.289F, 0.274F, 0.278F}}},
    [IMAGENET] = {"imagenet", {.fit = TERN_FIT_CROP, .crop_share = 0.875F, IMAGENET_LEVELS}}};

static preset preset_of(tern_head_family family) {
    switch (family) {
    case TERN_HEAD_NONE:
    case TERN_HEAD_RTDETR:
        return RTDETR;
    case TERN_HEAD_SSD:
        return SSD;
    case TERN_HEAD_DETR:
    case TERN_HEAD_CLASS_MAP:
    case TERN_HEAD_DEPTH:
        return DETR;
    case TERN_HEAD_YOLOX:
        return YOLOX;
    case TERN_HEAD_CENTERNET:
        return CENTERNET;
    default:
        return ULTRALYTICS;
    }
}

tern_preparation tern_usual_preparation(tern_head_family family) {
    return tern_presets[preset_of(family)].preparation;
}

/* ---- The network's own head ---- */

/* How the first anchor's box is computed. */
typedef struct box_recipe {
    tern_trail place;       /* Of its near corner or its centre, along x. */
    tern_trail extent;      /* Of its far corner or its size, along x. */
    double width;           /* In pixels. */
    const tern_node *layer; /* The one that says where it is; or NULL. */
    int64_t bins;           /* If that layer takes the expectation of a softmax (DFL), how long the softmax is. */
} box_recipe;

/* Traces a field in the row of the tracer's choice. */
static tern_origin trace_field(const tern_head_source *source, tern_columns columns) {
    tern_box_table table = tern_table_of(source, &source->fields, columns.output);
    return tern_trace_cell(source->tracer, &table, columns.first);
}

static box_recipe recipe_of(const tern_head_source *source) {
    const tern_fields *fields = &source->fields;
    tern_tracer *tracer = source->tracer;
    bool has_corners = tern_has_field(fields, TERN_FIELD_X2);
    tern_columns place_columns = tern_box_start(fields);
    tern_columns extent_columns = fields->of[has_corners ? TERN_FIELD_X2 : TERN_FIELD_WIDTH];
    box_recipe recipe = {0};
    if (place_columns.count == 0) {
        return recipe;
    }
    tracer->choice = 0;
    tracer->stand_in = 0;
    tern_origin place = trace_field(source, place_columns);
    recipe.place = tracer->trail;
    tern_origin extent = trace_field(source, extent_columns);
    recipe.extent = tracer->trail;

    recipe.width = has_corners ? extent.value - place.value : extent.value;
    recipe.width *= fields->units == TERN_UNITS_SHARES ? (double)source->width : 1;
    recipe.layer = place.source.layer;
    for (int i = 0; i < recipe.place.source_count && recipe.bins == 0; i++) {
        const tern_value *input = recipe.place.sources[i].layer->inputs[0];
        tern_index last = tern_index_at(&input->shape, tern_elements(input) - 1);
        recipe.bins = tern_trace(tracer, input, last).softmax_length;
    }
    return recipe;
}

static bool has_layer_named(const box_recipe *recipe, const char *part) {
    for (int i = 0; i < recipe->place.source_count; i++) {
        if (strstr(recipe->place.sources[i].layer->name, part)) {
            return true;
        }
    }
    return false;
}

static bool has_rtdetr_recipe(const tern_head_source *source, const box_recipe *recipe) {
    enum { DFINE_BINS = 33 };
    bool has_queries = recipe->layer && recipe->layer->op != TERN_OP_CONV;
    bool has_names = source->sizes.has_rtdetr_name || has_layer_named(recipe, "dec_bbox_head");
    return has_queries && (has_names || recipe->bins == DFINE_BINS);
}

bool tern_is_rtdetr(const tern_head_source *source) {
    box_recipe recipe = recipe_of(source);
    return has_rtdetr_recipe(source, &recipe);
}

/* Traces the middle of what a convolution reads in one channel, for a picture whose pixels all have one level. */
static tern_origin trace_input_of(const tern_head_source *source, const tern_node *conv, int channel, double level) {
    const tern_value *input = conv->inputs[TERN_IN];
    source->tracer->stand_in = level;
    return tern_trace(source->tracer, input,
                      (tern_index){.at = {0, channel, tern_dim(input, 2) / 2, tern_dim(input, 3) / 2}});
}

/* The convolution with the largest stride that reads the picture, or NULL. */
static const tern_node *find_stem(const tern_head_source *source) {
    enum { MOST_CHANNELS = 48 }; /* As after a space-to-depth. */
    const tern_node *stem = NULL;
    for (int i = 0; i < source->graph->node_count; i++) {
        const tern_node *node = source->graph->nodes[i];
        if (node->op != TERN_OP_CONV || tern_dim(node->inputs[TERN_IN], 1) > MOST_CHANNELS) {
            continue;
        }
        bool is_coarser = !stem || node->params.dense.window.stride[0] > stem->params.dense.window.stride[0];
        if (is_coarser && trace_input_of(source, node, 0, 0).meaning == TERN_MEANS_PIXEL) {
            stem = node;
        }
    }
    return stem;
}

/* DEIMv2's larger models have a vision transformer, which was trained with another normalisation. */
static bool has_patch_embedding(const tern_head_source *source) {
    enum { LEAST_PATCH = 8 };
    const tern_node *stem = find_stem(source);
    return stem && stem->params.dense.window.stride[0] >= LEAST_PATCH;
}

static preset preset_of_network(const tern_head_source *source) {
    enum { YOLOV8_BINS = 16, YOLOX_FIRST_WIDTH = 8 };
    box_recipe recipe = recipe_of(source);
    if (source->info.family == TERN_HEAD_CENTERNET) {
        return CENTERNET;
    }
    if (!recipe.layer || source->sizes.has_paddle_name) {
        return NO_PRESET; /* PaddleDetection has every kind of head, each with several preparations. */
    }
    if (has_rtdetr_recipe(source, &recipe)) {
        return has_patch_embedding(source) ? NO_PRESET : RTDETR;
    }
    bool is_yolo_nas =
        tern_has_output_named(source, "flat_predictions") || tern_has_output_named(source, "num_predictions");
    bool is_yolo26 = has_layer_named(&recipe, "/one2one_cv2.") || has_layer_named(&recipe, "/cv2.0/cv2.0.2/");
    if (recipe.bins == YOLOV8_BINS || is_yolo26 || is_yolo_nas) {
        return ULTRALYTICS;
    }
    if (recipe.layer->op != TERN_OP_CONV || recipe.bins) {
        return NO_PRESET;
    }
    if (recipe.place.has_sigmoid) {
        return ULTRALYTICS; /* From Darknet's YOLOs to v5 and v7, a sigmoid gives the centre within its cell. */
    }
    /* YOLOX adds a raw offset to the cell, and its size is the stride times an exponential. */
    bool has_raw_centre = !recipe.place.has_exp || recipe.place.source_count == 2;
    bool has_yolox_size = recipe.extent.has_exp && fabs(recipe.width - YOLOX_FIRST_WIDTH) < 0.1;
    if (source->fields.units == TERN_UNITS_CELLS || (has_raw_centre && has_yolox_size)) {
        return YOLOX;
    }
    return tern_is_pytorch_ssd(source) && tern_has_field(&source->fields, TERN_FIELD_BACKGROUND) ? SSD : NO_PRESET;
}

/* ---- What the graph does to a picture itself ---- */

/* The first layer gets `gain * (level - mean)` in each of its first channels. */
typedef struct normalisation {
    bool is_known;
    bool is_reversed; /* Whether the graph swaps the first channel and the third. */
    double gain;
    double means[3];
} normalisation;

/* The normalisation is affine, so traces at the levels 0 and 1 give all of it. */
static normalisation find_normalisation(const tern_head_source *source) {
    const tern_node *stem = find_stem(source);
    normalisation norm = {.is_known = stem != NULL, .gain = 1};
    for (int channel = 0; channel < 3 && stem; channel++) {
        tern_origin dark = trace_input_of(source, stem, channel, 0);
        norm.gain = trace_input_of(source, stem, channel, 1).value - dark.value;
        norm.means[channel] = -dark.value / norm.gain;
        norm.is_reversed |= channel == 0 && dark.source.channel == 2;
    }
    return norm;
}

/* The three means are shares of `full_level`, which is white. */
static bool has_means(const normalisation *norm, double first, double second, double third, double full_level) {
    const double wanted[] = {first, second, third};
    for (int channel = 0; channel < 3; channel++) {
        if (!(fabs(norm->means[channel] / full_level - wanted[channel]) < 0.01)) {
            return false;
        }
    }
    return true;
}

/* A mean that the graph subtracts shows the range of its input, and ImageNet's shows the order too. */
static bool follow_means(const normalisation *norm, bool is_order_known, tern_preparation *preparation) {
    const double full_levels[] = {1, 255};
    for (int i = 0; i < TERN_COUNT(full_levels); i++) {
        bool is_rgb = has_means(norm, 0.485, 0.456, 0.406, full_levels[i]);
        bool is_bgr = has_means(norm, 0.406, 0.456, 0.485, full_levels[i]);
        bool is_middle = is_order_known && has_means(norm, 0.5, 0.5, 0.5, full_levels[i]);
        if (is_rgb || is_bgr || is_middle) {
            bool stem_takes_bgr = is_middle ? preparation->bgr : is_bgr;
            *preparation = (tern_preparation){.fit = preparation->fit,
                                              .crop_share = preparation->crop_share,
                                              .padding = preparation->padding,
                                              .bgr = stem_takes_bgr != norm->is_reversed,
                                              .scale = (float)(full_levels[i] / 255)};
            return true;
        }
    }
    return false;
}

/* Leaves out of a preparation what the graph does itself. Fails if that is something else, or if neither is known. */
static bool allow_for_graph(const tern_head_source *source, bool is_known, tern_preparation *preparation) {
    normalisation norm = find_normalisation(source);
    if (norm.is_known && follow_means(&norm, is_known, preparation)) {
        return true;
    }
    preparation->bgr = preparation->bgr != norm.is_reversed;
    bool only_scales = has_means(&norm, 0, 0, 0, 1);
    if (!tern_type_is_real(source->input_type) || (only_scales && norm.gain == 1)) {
        return is_known;
    }
    bool graph_divides_by_255 = only_scales && fabs(norm.gain * 255 - 1) < 0.01;
    bool preset_divides_by_255 = preparation->scale == 1.0F / 255 && preparation->mean[0] == 0;
    bool does_it_all = graph_divides_by_255 && preset_divides_by_255;
    if (does_it_all) {
        preparation->scale = 1;
    }
    return is_known && does_it_all;
}

/* ---- Choosing ---- */

static bool has_node_named(const tern_head_source *source, const char *part) {
    for (int i = 0; i < source->graph->node_count; i++) {
        if (strstr(source->graph->nodes[i]->name, part)) {
            return true;
        }
    }
    return false;
}

/* These exporters leave the normalisation to the graph, so their names tell only the fit and the order. */
static preset preset_of_exporter(const tern_head_source *source) {
    normalisation norm = find_normalisation(source);
    bool graph_normalises = !tern_type_is_real(source->input_type) || (norm.is_known && !has_means(&norm, 0, 0, 0, 1));
    if (tern_has_output_named(source, "detection_boxes") && graph_normalises) {
        return RTDETR; /* TensorFlow's. */
    }
    if (graph_normalises && has_node_named(source, "/transform/")) {
        /* torchvision's SSDs stretch a picture, and its other detectors keep the proportions. */
        return has_node_named(source, "/regression_head/module_list") ? RTDETR : ULTRALYTICS;
    }
    return NO_PRESET;
}

static void find_without_head(tern_head_source *source) {
    const tern_head_metadata *metadata = &source->metadata;
    tern_head_info *info = &source->info;
    info->preparation = tern_usual_preparation(TERN_HEAD_NONE);
    info->preparation_basis = TERN_BASIS_USUAL;
    if (metadata->task && metadata->size && strcmp(metadata->task, "classify") == 0) {
        info->preparation.fit = TERN_FIT_CROP; /* Ultralytics' classifiers take the whole middle square. */
        info->preparation_basis = TERN_BASIS_METADATA;
    }
}

static void find_for_head(tern_head_source *source) {
    tern_head_info *info = &source->info;
    tern_head_family asked = source->head->family;
    preset found = preset_of_network(source);
    if (found == NO_PRESET) {
        found = preset_of_exporter(source);
    }
    info->preparation_basis = TERN_BASIS_GRAPH;
    if (source->is_ultralytics) {
        found = info->family == TERN_HEAD_RTDETR ? RTDETR : ULTRALYTICS;
        info->preparation_basis = TERN_BASIS_METADATA;
    }
    /* A file of YOLOX's that decodes its boxes has YOLOv5's fields. Decoded files come from every framework. */
    bool is_as_asked = asked == info->family || asked == TERN_HEAD_YOLOX;
    if (found == NO_PRESET && is_as_asked && asked != TERN_HEAD_DECODED) {
        found = preset_of(asked);
        info->preparation_basis = TERN_BASIS_USUAL;
    }
    info->preparation = tern_presets[found == NO_PRESET ? ULTRALYTICS : found].preparation;
    if (!allow_for_graph(source, found != NO_PRESET, &info->preparation)) {
        info->preparation_basis = TERN_BASIS_NONE;
    }
}

void tern_find_preparation(tern_head_source *source) {
    if (source->description->is_present) {
        source->info.preparation = source->description->preparation;
        source->info.preparation_basis = TERN_BASIS_DESCRIPTION;
    } else if (source->info.family == TERN_HEAD_NONE) {
        find_without_head(source);
    } else {
        find_for_head(source);
    }
}

tern_preparation tern_preparation_in(const tern_head_source *source, tern_pixel_format format, tern_type type) {
    tern_preparation preparation = source->info.preparation;
    if (!source->description->is_present) {
        return tern_preparation_for(preparation, format, type);
    }
    /* A description is for this very input, so it needs only to be brought to the frame's depth. */
    return tern_preparation_at_depth(preparation, source->description->bits, format == TERN_PIXELS_GREY16 ? 16 : 8);
}
