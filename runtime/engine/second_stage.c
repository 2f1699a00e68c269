/* The second model is imported once for each group of crops, and its weights are packed only once:
 *
 *     detections -> slots -> windows -> crop 0 -> the model -+
 *     frame ----------------------+---> crop 1 -> the model -+-> a row for each slot, with zeros if it is empty
 *
 * The CPU gets a group for each crop, so that it can skip the empty slots; see plan/skipping.c. A GPU runs every slot,
 * so it gets one group of them all if the model takes such a batch. */
#include "engine/second_stage.h"

#include "engine/described.h"
#include "onnx/file/model.h"
#include "onnx/import/import.h"
#include "plan/plan.h"
#include "reference/reference.h"
#include "vision/crops.h"
#include "vision/preparation.h"
#include <string.h>

enum { USUAL_MOST_BOXES = 8 };

typedef struct stage {
    tern_head_source *detector;
    tern_engine_options options; /* Only what the caller's say of this model. */
    tern_second_stage asked;     /* With the defaults filled in. */
    const tern_description *description;
    int slot_count;        /* Of all images together. */
    int group_size;        /* 1, or `slot_count`. */
    tern_shape input;      /* Of the model, for one group. */
    tern_head_source head; /* What is known of the second model. */
} stage;

static tern_second_stage checked_request(const tern_head_source *detector, tern_second_stage asked) {
    tern_job *job = detector->graph->job;
    if (!asked.model || asked.class_count < 0 || (asked.class_count > 0 && !asked.classes)) {
        tern_stop(job, TERN_INVALID_ARGUMENT, "its model, and any classes that it counts, must not be NULL");
    }
    if (!detector->frames || detector->info.max_detections == 0) {
        tern_stop(job, TERN_INVALID_ARGUMENT,
                  "it needs a detector that is fed from frames, and whose head finds boxes");
    }
    int64_t most = asked.most_boxes ? asked.most_boxes : USUAL_MOST_BOXES;
    if (most < 0 || most * detector->batch > TERN_MAX_CROPS) {
        tern_stop(job, TERN_INVALID_ARGUMENT,
                  "it may take up to %d boxes in all, but not %lld from each of %lld frames", TERN_MAX_CROPS,
                  (long long)most, (long long)detector->batch);
    }
    asked.most_boxes = (int)tern_min(most, detector->info.max_detections);
    int known = detector->info.class_count;
    for (int i = 0; i < asked.class_count; i++) {
        if (asked.classes[i] < 0 || (known > 0 && asked.classes[i] >= known)) {
            tern_stop(job, TERN_INVALID_ARGUMENT, "it is for class %d, which the detector lacks", asked.classes[i]);
        }
    }
    if (asked.model->input_count != 1 || asked.model->output_count == 0) {
        tern_refuse(job, "its model has %d inputs and %d outputs, but must take just a picture, and give something",
                    asked.model->input_count, asked.model->output_count);
    }
    return asked;
}

/* Leaves out of `fp32_nodes` those that are only the other model's. Without another, it keeps only this one's. */
static void keep_own_nodes(tern_job *job, tern_engine_options *options, const tern_model *own,
                           const tern_model *other) {
    const char **names = TERN_NEW(job, const char *, options->fp32_node_count);
    int count = 0;
    for (int i = 0; i < options->fp32_node_count; i++) {
        const char *name = options->fp32_nodes[i];
        if (tern_onnx_has_node(own, name) || (other && !tern_onnx_has_node(other, name))) {
            names[count] = name;
            count++;
        }
    }
    options->fp32_nodes = names;
    options->fp32_node_count = count;
}

const tern_engine_options *tern_options_for_first_stage(tern_job *job, const tern_model *model,
                                                        const tern_engine_options *options) {
    const tern_second_stage *second = options->vision ? options->vision->second_stage : NULL;
    if (!second || !second->model) {
        return options;
    }
    tern_engine_options *own = TERN_NEW(job, tern_engine_options, 1);
    *own = *options;
    keep_own_nodes(job, own, model, second->model);
    return own;
}

/* Starts an import for a group of so many crops. */
static tern_importer *begin_import(const stage *s, tern_graph *graph, int crops) {
    const tern_model *model = s->asked.model;
    tern_frame_input frames = {
        .layout_count = crops, .model_width = s->asked.model_width, .model_height = s->asked.model_height};
    tern_vision *vision = TERN_NEW(graph->job, tern_vision, 1);
    *vision = (tern_vision){.frames = &frames, .frame_count = 1};
    tern_engine_options given = s->options;
    given.vision = vision;
    const tern_engine_options *options = tern_complete_options(graph->job, model, s->description, &given);
    *vision = (tern_vision){0}; /* The importer keeps the options, which must not point to this function's frames. */
    return tern_onnx_begin(graph, model, options, model->outputs, model->output_count);
}

static bool has_row_for_each(const tern_value *output, int crops) {
    return tern_rank(output) > 0 && tern_dim(output, 0) == crops;
}

/* Imports the model by itself, and stops the job unless it gives a row for each crop. An export may leave its batch
 * open, and yet reshape to a batch of 1. */
static const tern_graph *import_alone(tern_job *job, const stage *s, int crops) {
    const tern_model *model = s->asked.model;
    tern_graph *graph = tern_graph_create(job, tern_reference_evaluate);
    tern_importer *importer = begin_import(s, graph, crops);
    tern_shape shape = tern_onnx_input_shape(importer, 0);
    tern_value *input = tern_graph_input(graph, "", model->inputs->type, &shape);
    tern_value **outputs = TERN_NEW(job, tern_value *, model->output_count);
    tern_onnx_import(importer, &input, outputs);
    for (int i = 0; i < model->output_count; i++) {
        if (!has_row_for_each(input, crops) || !has_row_for_each(outputs[i], crops)) {
            tern_refuse(job, "it takes no such batch");
        }
    }
    return graph;
}

/* Whether a node works along an axis of this size, or has summed one away. */
static bool mixes_rows(const tern_node *node, int rows) {
    bool is_softmax_of_rows =
        node->op == TERN_OP_SOFTMAX && tern_dim(node->inputs[0], node->params.softmax.axis) == rows;
    return is_softmax_of_rows || tern_elements(node->outputs[0]) % rows != 0;
}

/* Stops the job unless a batch gives what its crops would one by one. It would not if the model divides by the norm of
 * a whole tensor, or quantises dynamically. A prime number of rows, which no layer has by chance, shows that. */
static void try_batch(tern_job *job, void *context) {
    enum { PRIME_ROWS = 37 };
    const stage *s = context;
    const tern_graph *graph = import_alone(job, s, PRIME_ROWS);
    for (int i = 0; i < graph->node_count; i++) {
        if (mixes_rows(graph->nodes[i], PRIME_ROWS)) {
            tern_refuse(job, "it mixes the rows of a batch");
        }
    }
    import_alone(job, s, s->slot_count);
}

static int choose_group_size(stage *s, const tern_engine_options *options) {
    bool is_for_cpu = options->backend && strcmp(options->backend, tern_device_kind_name(TERN_DEVICE_CPU)) == 0;
    if (is_for_cpu || s->asked.model->inputs->shape.dims[0] != TERN_OPEN) {
        return 1;
    }
    tern_pool pool = {0};
    tern_error problem;
    tern_status status = tern_attempt(&pool, try_batch, s, &problem);
    tern_pool_free(&pool);
    if (status == TERN_OUT_OF_MEMORY) {
        tern_require(s->detector->graph->job, status, &problem);
    }
    return status == TERN_OK ? s->slot_count : 1;
}

static void find_input_shape(stage *s) {
    tern_graph *graph = s->detector->graph;
    s->input = tern_onnx_input_shape(begin_import(s, graph, s->group_size), 0);
    if (!tern_channel_axis(&s->input) || s->input.dims[0] != s->group_size) {
        tern_refuse(graph->job, "its model takes %s, but must take pictures of 1 or 3 channels, in a batch of 1 or any",
                    tern_shape_text(&s->input).text);
    }
    int row_axis = tern_channel_axis(&s->input) == 1 ? 2 : 1; /* NCHW or NHWC. */
    s->head.height = s->input.dims[row_axis];
    s->head.width = s->input.dims[row_axis + 1];
}

/* Classifiers and re-identifiers are mostly trained on ImageNet's levels. A box is already a tight crop, so unless the
 * model says otherwise, all of it is kept. */
static void find_preparation(stage *s) {
    tern_head_source *head = &s->head;
    tern_find_preparation(head);
    if (s->asked.preparation) {
        head->info.preparation_basis = TERN_BASIS_CALLER;
    } else if (head->info.preparation_basis == TERN_BASIS_USUAL) {
        head->info.preparation = tern_usual_preparation(TERN_HEAD_DETR); /* Which is just that. */
    }
}

static tern_preparation preparation_for(const stage *s, int row) {
    tern_pixel_format format = tern_layout_of(s->detector->frames->input, row)->format;
    tern_preparation preparation = s->asked.preparation
                                       ? *s->asked.preparation
                                       : tern_preparation_in(&s->head, format, s->asked.model->inputs->type);
    if (preparation.shrinking == TERN_SHRINK_USUAL) {
        preparation.shrinking = format == TERN_PIXELS_GREY16 ? TERN_SHRINK_BILINEAR : TERN_SHRINK_ANTIALIASED;
    }
    return preparation;
}

/* Gives a crop for each slot of each image. */
static tern_value **cut_all_crops(const stage *s, const tern_crop_slots *slots) {
    tern_graph *graph = s->detector->graph;
    const int size[] = {(int)s->input.dims[tern_channel_axis(&s->input)], (int)s->head.height, (int)s->head.width};
    tern_value **all = TERN_NEW(graph->job, tern_value *, s->slot_count);
    for (int row = 0; row < s->detector->batch; row++) {
        tern_preparation preparation = preparation_for(s, row);
        tern_value **crops = tern_cut_crops(graph, slots, s->detector->frames, row, &preparation, size);
        for (int slot = 0; slot < s->asked.most_boxes; slot++) {
            all[row * s->asked.most_boxes + slot] = crops[slot];
        }
    }
    return all;
}

/* Gives the model's outputs for one group. */
static tern_value **import_group(const stage *s, tern_value *const *crops) {
    tern_graph *graph = s->detector->graph;
    const tern_model *model = s->asked.model;
    const int input_count = graph->input_count;
    tern_value **outputs = TERN_NEW(graph->job, tern_value *, model->output_count);
    graph->origin = TERN_FRAME_STEP;
    tern_value *input = tern_images_as_input(graph, crops, model->inputs->type, &s->input);
    tern_onnx_import(begin_import(s, graph, s->group_size), &input, outputs);
    for (int i = 0; i < model->output_count; i++) {
        if (outputs[i]->count || tern_elements(outputs[i]) == 0 || graph->input_count != input_count) {
            tern_refuse(graph->job, "its model must give outputs of fixed sizes, and draw no random numbers");
        }
    }
    if (!tern_is_real(outputs[0])) {
        tern_refuse(graph->job, "its model's first output is %s, but must be scores or an embedding",
                    tern_type_name(outputs[0]->type));
    }
    return outputs;
}

/* Joins one output of every group, as [images, most boxes, the values for one crop]. */
static tern_value *join_groups(const stage *s, const tern_crop_slots *slots, tern_value **const *groups, int output) {
    tern_graph *graph = s->detector->graph;
    const int group_count = s->slot_count / s->group_size;
    const int64_t length = tern_elements(groups[0][output]) / s->group_size;
    tern_value **rows = TERN_NEW(graph->job, tern_value *, group_count);
    for (int group = 0; group < group_count; group++) {
        rows[group] = tern_reshape(graph, groups[group][output], TERN_SHAPE(s->group_size, length));
    }
    tern_value *all = tern_concat(graph, rows, group_count, 0);
    all = tern_reshape(graph, all, TERN_SHAPE(s->detector->batch, s->asked.most_boxes, length));
    return tern_where(graph, tern_unsqueeze(graph, slots->is_filled, 2), all, tern_scalar(graph, all->type, 0));
}

static void describe(stage *s, tern_value *const *outputs) {
    tern_second_stage_info *info = &s->detector->info.second_stage;
    *info = (tern_second_stage_info){.most_boxes = s->asked.most_boxes,
                                     .first_output = s->detector->graph->output_count,
                                     .value_count = (int)(tern_elements(outputs[0]) / s->group_size),
                                     .width = (int)s->head.width,
                                     .height = (int)s->head.height,
                                     .preparation = preparation_for(s, 0),
                                     .preparation_basis = s->head.info.preparation_basis};
    for (int axis = s->group_size > 1 ? 1 : 0; axis < tern_rank(outputs[0]); axis++) {
        info->has_classes |= info->value_count > 1 && tern_dim(outputs[0], axis) == info->value_count;
    }
    tern_head_source traced = s->head;
    traced.outputs = outputs;
    tern_identify_head(&traced);
    info->gives_probabilities = traced.info.gives_probabilities;
}

static void add_stage(tern_head_source *detector, const tern_engine_options *options) {
    static const tern_head no_head;
    tern_graph *graph = detector->graph;
    stage *s = &(stage){detector, .asked = checked_request(detector, *options->vision->second_stage)};
    const tern_model *model = s->asked.model;
    s->description = tern_read_description(graph->job, tern_model_metadata(model, TERN_DESCRIPTION_KEY));
    s->options = (tern_engine_options){.fp32_nodes = options->fp32_nodes, .fp32_node_count = options->fp32_node_count};
    keep_own_nodes(graph->job, &s->options, model, NULL);
    s->slot_count = (int)detector->batch * s->asked.most_boxes;
    s->group_size = choose_group_size(s, options);
    s->head = (tern_head_source){graph, &no_head, .names = model->outputs, .output_count = model->output_count};
    s->head.description = s->description;
    s->head.metadata.task = tern_model_metadata(model, "task");
    s->head.metadata.size = tern_model_metadata(model, "imgsz");
    find_input_shape(s);
    find_preparation(s);

    graph->origin = TERN_HEAD_STEP;
    tern_crop_slots slots = tern_choose_crops(graph, graph->outputs[0].value, &s->asked);
    tern_value **crops = cut_all_crops(s, &slots);
    tern_value ***groups = TERN_NEW(graph->job, tern_value **, s->slot_count);
    for (int first = 0; first < s->slot_count; first += s->group_size) {
        groups[first / s->group_size] = import_group(s, crops + first);
    }
    describe(s, groups[0]);

    graph->origin = TERN_HEAD_STEP;
    tern_graph_output(graph, "second_stage.boxes", slots.positions);
    for (int i = 0; i < model->output_count; i++) {
        const char *name = tern_format(graph->job, "second_stage.outputs.%s", model->outputs[i]);
        tern_graph_output(graph, name, join_groups(s, &slots, groups, i));
    }
}

/* A failure anywhere in the stage is put down to it, since its model's nodes may have the names of the detector's. */
typedef struct request {
    tern_head_source *detector;
    const tern_engine_options *options;
} request;

static void add_requested_stage(tern_job *job, void *context) {
    const request *r = context;
    r->detector->graph->job = job;
    add_stage(r->detector, r->options);
}

void tern_add_second_stage(tern_head_source *detector, const tern_engine_options *options) {
    tern_graph *graph = detector->graph;
    tern_job *job = graph->job;
    tern_error problem;
    tern_status status = tern_attempt(job->pool, add_requested_stage, &(request){detector, options}, &problem);
    graph->job = job;
    if (status != TERN_OK) {
        tern_stop(job, status, "in the second stage, %s", problem.message);
    }
    /* Each import replaces these with its own. */
    graph->precise_nodes = options->fp32_nodes;
    graph->precise_node_count = options->fp32_node_count;
}
