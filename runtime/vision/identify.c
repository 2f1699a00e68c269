/* Which head a model has. In order, this goes by the caller's own list of fields, the file's description, the graph,
 * Ultralytics' metadata, and the family that the caller names. The last two are taken on trust, so the graph may still
 * contradict them. CenterNet is known by the names of its outputs. If none settles it, the model is refused. */
#include "vision/candidates.h"
#include "vision/evidence.h"
#include "vision/preparation.h"
#include <stdio.h>
#include <string.h>

static const tern_extras no_extras;

static bool is_text(const char *text, const char *expected) {
    return text && strcasecmp(text, expected) == 0;
}

static void set_family(tern_head_source *source, tern_head_family family, tern_basis basis) {
    source->info.family = family;
    source->info.head_basis = basis;
}

/* ---- Whether fields can be read ---- */

/* Returns NULL, or why the outputs do not have the fields' columns. */
static const char *mismatch(const tern_head_source *source, const tern_fields *fields) {
    tern_job *job = source->graph->job;
    tern_box_table boxes = tern_table_of(source, fields, tern_box_start(fields).output);
    for (int output = 0; output < TERN_MOST_TABLES; output++) {
        if (fields->widths[output] == 0) {
            continue;
        }
        if (output >= source->output_count) {
            return tern_format(job, "the model has only %d outputs", source->output_count);
        }
        tern_box_table table = tern_table_of(source, fields, output);
        if (!table.value || (boxes.value && table.images != boxes.images)) {
            return tern_format(job, "'%.100s' is %s, which is not a table of %d columns with a row for each box",
                               source->names[output], TERN_SHAPE_OF(source->outputs[output]), fields->widths[output]);
        }
    }
    bool has_cells = tern_has_field(fields, TERN_FIELD_CENTRE_X) && tern_coarsest_stride(source, boxes.rows);
    if (fields->units == TERN_UNITS_CELLS && !has_cells) {
        return "boxes in cells are cx,cy,w,h, with a row for each cell from stride 8 up";
    }
    const tern_value *prototypes = tern_find_prototypes(source);
    int coefficients = fields->of[TERN_FIELD_MASK].count;
    if (coefficients && (!prototypes || tern_dim(prototypes, 1) != coefficients)) {
        return tern_format(job, "masks need a second output with %d prototypes", coefficients);
    }
    return NULL;
}

/* If the caller gives a count of classes, this drops the rest of them, and any masks or key points. It fails if the
 * model has fewer. */
static bool keep_classes(const tern_head_source *source, tern_fields *fields) {
    int count = source->head->class_count;
    if (count == 0) {
        return true;
    }
    for (tern_field field = TERN_FIELD_MASK; field <= TERN_FIELD_SCORED_POINTS; field++) {
        fields->of[field].count = 0;
    }
    tern_columns list = tern_has_field(fields, TERN_FIELD_CLASS) ? (tern_columns){0} : tern_class_columns(fields);
    if (list.count && count > list.count) {
        return false;
    }
    if (list.count && !tern_has_field(fields, TERN_FIELD_BACKGROUND)) {
        tern_field field = tern_has_field(fields, TERN_FIELD_LOGITS) ? TERN_FIELD_LOGITS : TERN_FIELD_CLASS_SCORES;
        fields->of[field].count = count;
    }
    return true;
}

/* Returns NULL if the model can be read as a family usually is. Otherwise gives the reason, which is empty if the
 * shapes alone rule it out. */
static const char *objection_to(const tern_head_source *source, tern_head_family family, tern_extras extras,
                                tern_fields *fields) {
    if (!tern_family_has_fields(family)) {
        *fields = (tern_fields){0};
        bool fits = family == TERN_HEAD_CENTERNET ? tern_fits_centernet(source) : tern_fits_map(source, family);
        return fits ? NULL : "";
    }
    if (!tern_usual_fields(source, family, extras, fields) || mismatch(source, fields) ||
        !keep_classes(source, fields)) {
        return "";
    }
    /* A table with a row for every anchor has not been through NMS, whatever its columns are. */
    tern_geometry geometry = tern_geometry_of(source, fields);
    if (family == TERN_HEAD_DECODED && geometry.finding == TERN_BOX_FOUND && !geometry.is_selected) {
        fields->needs_nms = true;
    }
    return tern_contradiction(source, fields);
}

static tern_extras extras_beside_prototypes(const tern_head_source *source) {
    const tern_value *prototypes = tern_find_prototypes(source);
    return prototypes ? (tern_extras){TERN_FIELD_MASK, tern_dim(prototypes, 1)} : no_extras;
}

/* ---- Refusals ---- */

static const char *what_it_gives(const tern_head_source *source) {
    char shapes[512] = "";
    for (int i = 0; i < source->output_count; i++) {
        tern_append(shapes, sizeof shapes, "%s%s", i ? ", " : "", TERN_SHAPE_OF(source->outputs[i]));
    }
    return tern_format(source->graph->job, "the model gives %s for an input of %lldx%lld", shapes,
                       (long long)source->height, (long long)source->width);
}

static bool has_found_box(const tern_head_source *source) {
    tern_fields fields = {0};
    tern_read_fields(source, no_extras, &fields); /* It places the box before it doubts any other column. */
    return tern_box_start(&fields).count > 0;
}

/* Whether every output that is wide enough for a box starts with one that the graph has not decoded. */
static bool has_undecoded_boxes(const tern_head_source *source) {
    for (int output = 0; output < tern_min(source->output_count, TERN_MOST_TABLES); output++) {
        tern_box_table table = tern_find_table(source->outputs[output], (tern_table_size){.batch = source->batch});
        if (!table.value || table.columns < 4) {
            continue;
        }
        tern_box_finding finding =
            tern_find_geometry(source->tracer, &table, 0, (int64_t[]){source->width, source->height}).finding;
        if (finding != TERN_BOX_UNDECODED) {
            return false;
        }
    }
    return true;
}

/* A map's head takes any tensor of the right shape. But the channels of a class map are all made alike, and CenterNet's
 * maps have layers of their own. */
static bool has_likely_maps(const tern_head_source *source, tern_head_family family) {
    if (family != TERN_HEAD_CLASS_MAP && family != TERN_HEAD_CENTERNET) {
        return true;
    }
    const tern_value *other = source->outputs[family == TERN_HEAD_CENTERNET ? 1 : 0];
    if (tern_elements(other) == 0) {
        return false;
    }
    tern_origin first = tern_trace(source->tracer, source->outputs[0], (tern_index){0});
    tern_origin last = tern_trace(source->tracer, other, tern_index_at(&other->shape, tern_elements(other) - 1));
    bool are_alike = first.source.layer == last.source.layer && first.meaning == last.meaning;
    return family == TERN_HEAD_CLASS_MAP ? are_alike : !are_alike || !first.source.layer;
}

/* One layer gives the scores of all classes. If the last is from another, it is something else. */
static bool has_likely_classes(const tern_head_source *source, const tern_fields *fields) {
    tern_columns first = tern_class_columns(fields);
    tern_columns last = {first.output, first.first + first.count - 1, 1};
    return first.count == 0 ||
           tern_origin_of(source, fields, first).source.layer == tern_origin_of(source, fields, last).source.layer;
}

/* The advice that ends a refusal. It offers only heads that the graph does not rule out. */
static const char *remedy(const tern_head_source *source) {
    char heads[128] = "";
    for (tern_head_family family = TERN_HEAD_YOLOV5; family <= TERN_HEAD_DEPTH; family++) {
        tern_fields fields;
        const char *objection = objection_to(source, family, extras_beside_prototypes(source), &fields);
        if (!objection && has_likely_maps(source, family) && has_likely_classes(source, &fields)) {
            tern_append(heads, sizeof heads, "%s'%s'", *heads ? " or " : "", tern_head_words[family]);
        }
    }
    if (*heads) {
        return tern_format(
            source->graph->job,
            "The head %s would fit; name the right one, with --head or tern_head.family. `tern describe` "
            "can write it into the file",
            heads);
    }
    if (!has_found_box(source) && has_undecoded_boxes(source)) {
        return "No head fits; if it is a detector, export it with its boxes decoded";
    }
    return "No head fits; list its columns with --fields or tern_head.fields, which `tern describe` can write into the "
           "file, or name other tensors as the outputs";
}

static _Noreturn void refuse_family(const tern_head_source *source, tern_head_family family, const char *reason,
                                    const char *advice) {
    tern_refuse(source->graph->job, "the head '%s' takes %s, but %s%s%s. %s", tern_head_words[family],
                tern_family_takes(family), what_it_gives(source), *reason ? ", and " : "", reason, advice);
}

/* ---- Ultralytics' metadata ---- */

static tern_extras stated_key_points(const tern_head_source *source) {
    const char *shape = source->metadata.key_point_shape;
    int count = 0;
    int each = 0;
    /* The shape is a list or a tuple: the number of points, and the columns of each. */
    bool is_read = shape && sscanf(shape, " %*1[[(] %5d , %1d", &count, &each) == 2;
    if (!is_read || count < 1 || each < 2 || each > 3) {
        tern_refuse(source->graph->job, "the model's task is pose, but its metadata has no kpt_shape like [17, 3]");
    }
    return (tern_extras){each == 2 ? TERN_FIELD_POINTS : TERN_FIELD_SCORED_POINTS, (int64_t)count * each};
}

static tern_extras stated_extras(const tern_head_source *source) {
    const char *task = source->has_own_outputs ? source->metadata.task : NULL;
    if (is_text(task, "segment") && !tern_find_prototypes(source)) {
        tern_refuse(source->graph->job, "the model's task is segment, but it has no second output of prototypes");
    }
    if (is_text(task, "pose")) {
        return stated_key_points(source);
    }
    return is_text(task, "obb") ? (tern_extras){TERN_FIELD_ANGLE, 1} : extras_beside_prototypes(source);
}

static bool has_ultralytics_task(const tern_head_source *source) {
    static const char *const tasks[] = {"detect", "segment", "pose", "obb", "semantic", "depth"};
    for (int i = 0; i < TERN_COUNT(tasks); i++) {
        if (is_text(source->metadata.task, tasks[i])) {
            return true;
        }
    }
    return false;
}

/* Older files name no head. Their description is "Ultralytics NAME model trained on PATH". */
static bool is_stated_rtdetr(const tern_head_source *source) {
    const tern_head_metadata *metadata = &source->metadata;
    if (metadata->head) {
        return strcasestr(metadata->head, "detr") != NULL;
    }
    const char *mention = metadata->description ? strcasestr(metadata->description, "detr") : NULL;
    const char *path = mention ? strstr(metadata->description, "trained on") : NULL;
    return mention && (!path || mention < path);
}

/* The metadata does not say whether the boxes have been chosen. A row for each cell, or three, shows that they have
 * not. */
static tern_head_family stated_family(const tern_head_source *source) {
    const tern_value *table = source->outputs[0];
    if (is_text(source->metadata.task, "semantic")) {
        return TERN_HEAD_CLASS_MAP;
    }
    if (is_text(source->metadata.task, "depth")) {
        return TERN_HEAD_DEPTH;
    }
    if (is_stated_rtdetr(source)) {
        return TERN_HEAD_RTDETR;
    }
    if (tern_rank(table) == 3 && tern_coarsest_stride(source, tern_dim(table, 2))) {
        return TERN_HEAD_YOLOV8;
    }
    bool has_anchors = tern_rank(table) == 3 && tern_dim(table, 1) % 3 == 0;
    return has_anchors && tern_coarsest_stride(source, tern_dim(table, 1) / 3) ? TERN_HEAD_YOLOV5 : TERN_HEAD_DECODED;
}

/* ---- Each source ---- */

/* The family whose usual fields are nearest. It is only a name: the fields are what is read. */
static tern_head_family family_of_fields(const tern_head_source *source) {
    const tern_fields *fields = &source->fields;
    tern_columns list = tern_class_columns(fields);
    tern_columns background = fields->of[TERN_FIELD_BACKGROUND];
    bool has_list = list.count > 0 && !tern_has_field(fields, TERN_FIELD_CLASS);
    if (fields->units == TERN_UNITS_CELLS) {
        return TERN_HEAD_YOLOX;
    }
    if (background.count) {
        return background.first < list.first ? TERN_HEAD_SSD : TERN_HEAD_DETR;
    }
    if (tern_is_rtdetr(source) || (source->is_ultralytics && is_stated_rtdetr(source)) ||
        (has_list && !fields->needs_nms)) {
        return TERN_HEAD_RTDETR;
    }
    if (!has_list) {
        return TERN_HEAD_DECODED;
    }
    return tern_has_field(fields, TERN_FIELD_SCORE) ? TERN_HEAD_YOLOV5 : TERN_HEAD_YOLOV8;
}

/* As keep_classes(), but a failure stops the job. */
static void require_classes(tern_head_source *source) {
    int count = tern_class_columns(&source->fields).count;
    if (!keep_classes(source, &source->fields)) {
        tern_stop(source->graph->job, TERN_INVALID_ARGUMENT, "%d classes are asked for, but the model has only %d",
                  source->head->class_count, count);
    }
}

static void use_callers_fields(tern_head_source *source) {
    const tern_head *head = source->head;
    tern_fields *fields = &source->fields;
    *fields = (tern_fields){.units = head->units, .has_columns_first = head->family == TERN_HEAD_YOLOV8};
    const char *problem = tern_parse_fields(source->graph->job, head->fields, fields);
    if (!problem) {
        problem = mismatch(source, fields);
    }
    if (problem) {
        tern_stop(source->graph->job, TERN_INVALID_ARGUMENT, "the fields '%.200s' cannot be read: %s", head->fields,
                  problem);
    }
    require_classes(source);
    tern_geometry geometry = tern_geometry_of(source, fields);
    bool is_found = geometry.finding == TERN_BOX_FOUND;
    if (fields->units == TERN_UNITS_USUAL && !is_found) {
        tern_refuse(source->graph->job,
                    "the graph does not show whether the boxes are in pixels or from 0 to 1; say which, "
                    "with --units or tern_head.units");
    }
    if (fields->units == TERN_UNITS_USUAL) {
        fields->units = geometry.units;
    }
    problem = is_found ? tern_contradiction(source, fields) : NULL;
    if (problem) {
        tern_refuse(source->graph->job, "the graph shows that the fields are not '%.200s': %s", head->fields, problem);
    }
    bool is_named = tern_family_has_fields(head->family);
    bool is_named_without_nms =
        head->family == TERN_HEAD_DECODED || head->family == TERN_HEAD_RTDETR || head->family == TERN_HEAD_DETR;
    fields->needs_nms = is_found ? !geometry.is_selected : !is_named_without_nms;
    set_family(source, is_named ? head->family : family_of_fields(source), TERN_BASIS_CALLER);
}

static void use_description(tern_head_source *source) {
    tern_head_family family = source->description->family;
    source->fields = source->description->fields;
    const char *problem = tern_family_has_fields(family) ? mismatch(source, &source->fields)
                                                         : objection_to(source, family, no_extras, &source->fields);
    if (problem) {
        tern_refuse(source->graph->job,
                    "the file's description does not fit the model: %s; describe the original again",
                    *problem ? problem : "its outputs are not those of the [head] family");
    }
    require_classes(source);
    set_family(source, family, TERN_BASIS_DESCRIPTION);
}

/* Reads the fields from the graph. If that fails it tries again with the size inputs swapped: an exporter may take a
 * picture's size the other way round, and then its boxes do not span the picture. Returns NULL, or the doubt. */
static const char *read_graph(tern_head_source *source, tern_extras extras) {
    const char *doubt = tern_read_fields(source, extras, &source->fields);
    if (doubt && source->sizes.count && source->width != source->height) {
        tern_swap_size_inputs(source->graph, &source->sizes);
        if (!tern_read_fields(source, extras, &source->fields)) {
            return NULL;
        }
        tern_swap_size_inputs(source->graph, &source->sizes);
    }
    return doubt;
}

/* A named head that the model does not even fit is a mistake. One that it fits, but is not, is corrected. */
static void compare_with_named(const tern_head_source *source, tern_extras extras) {
    tern_head_family asked = source->head->family;
    tern_head_family found = source->info.family;
    if (asked == TERN_HEAD_AUTO || asked == found) {
        return;
    }
    tern_fields usual;
    const char *reason = objection_to(source, asked, extras, &usual);
    bool shapes_rule_it_out = reason && !*reason;
    if (shapes_rule_it_out) {
        refuse_family(source, asked, "",
                      tern_format(source->graph->job, "The head '%s' would fit", tern_head_words[found]));
    }
    if (memcmp(usual.of, source->fields.of, sizeof usual.of) != 0 || usual.units != source->fields.units) {
        tern_warn(source->graph,
                  tern_format(source->graph->job, "the model needs the head '%s', so that is used in place of '%s'",
                              tern_head_words[found], tern_head_words[asked]));
    }
}

/* A count of classes is how a caller says to ignore the other columns, but without its angle a rotated box is wrong. */
static void refuse_ignored_angle(const tern_head_source *source) {
    const tern_fields *fields = &source->fields;
    tern_columns list = tern_class_columns(fields);
    tern_columns next = {list.output, list.first + list.count, 1};
    bool one_column_follows = list.count != 0 && next.first + 1 == fields->widths[list.output];
    if (source->head->class_count == 0 || !one_column_follows || tern_has_field(fields, TERN_FIELD_ANGLE)) {
        return;
    }
    if (tern_origin_of(source, fields, next).meaning != TERN_MEANS_SCORE) {
        tern_refuse(source->graph->job,
                    "one column follows the %d classes, and it may be the angle of a rotated box; list "
                    "the columns with --fields or tern_head.fields, and that one as angle or as _",
                    list.count);
    }
}

static void use_named_family(tern_head_source *source, tern_extras extras) {
    tern_head_family asked = source->head->family;
    const char *reason = objection_to(source, asked, extras, &source->fields);
    if (reason) {
        refuse_family(source, asked, reason, remedy(source));
    }
    refuse_ignored_angle(source);
    set_family(source, asked, TERN_BASIS_CALLER);
}

/* For a model with neither a list of fields nor a description. */
static void find_head(tern_head_source *source) {
    tern_head_family asked = source->head->family;
    if (source->has_own_outputs && is_text(source->metadata.task, "classify")) {
        tern_refuse(source->graph->job,
                    "the model is a classifier, which has no head; use `tern classify`, or read its output");
    }
    tern_extras extras = stated_extras(source);
    if (asked != TERN_HEAD_AUTO && !tern_family_has_fields(asked)) {
        use_named_family(source, extras);
        return;
    }
    const char *doubt = read_graph(source, extras);
    if (!doubt) {
        require_classes(source);
        set_family(source, family_of_fields(source), TERN_BASIS_GRAPH);
    } else if (source->is_ultralytics && source->has_own_outputs &&
               !objection_to(source, stated_family(source), extras, &source->fields)) {
        set_family(source, stated_family(source), TERN_BASIS_METADATA);
    } else if (asked != TERN_HEAD_AUTO) {
        use_named_family(source, extras);
    } else if (tern_names_centernet(source) && !objection_to(source, TERN_HEAD_CENTERNET, extras, &source->fields)) {
        set_family(source, TERN_HEAD_CENTERNET, TERN_BASIS_GRAPH);
    } else {
        tern_refuse(source->graph->job, "%s, and does not say what that means: %s. %s", what_it_gives(source), doubt,
                    remedy(source));
    }
    compare_with_named(source, extras);
}

/* ---- All sources ---- */

/* If a model's head was quantised too, its scores may share the coarse int8 scale that boxes in pixels need. */
static void refuse_coarse_scores(const tern_head_source *source) {
    const double coarsest_scale = 1.0 / 16;
    const tern_field scores[] = {TERN_FIELD_SCORE, TERN_FIELD_CLASS_SCORES};
    for (int i = 0; i < TERN_COUNT(scores); i++) {
        if (!tern_has_field(&source->fields, scores[i])) {
            continue;
        }
        double scale = tern_origin_of(source, &source->fields, source->fields.of[scores[i]]).quantization_step;
        if (scale > coarsest_scale) {
            tern_refuse(source->graph->job,
                        "the model rounds its scores to steps of %.3g, as when they share one 8-bit scale with the "
                        "boxes, so it cannot find anything; quantise it again without the nodes after its last "
                        "convolutions",
                        scale);
        }
    }
}

/* Fills in the rest of `source->info` from the family and the fields, and orders the size inputs. */
static void complete_head(tern_head_source *source) {
    tern_head_info *info = &source->info;
    const tern_fields *fields = &source->fields;
    info->task = tern_task_of(fields);
    if (info->family == TERN_HEAD_CLASS_MAP || info->family == TERN_HEAD_DEPTH) {
        info->task = info->family == TERN_HEAD_DEPTH ? TERN_TASK_DEPTH : TERN_TASK_CLASS_MAP;
    }
    if (!tern_family_has_fields(info->family)) {
        return;
    }
    refuse_coarse_scores(source);
    tern_columns x = tern_box_start(fields);
    tern_box_table boxes = tern_table_of(source, fields, x.output);
    tern_order_size_inputs(source->tracer, &source->sizes, &boxes, x.first, (int64_t[]){source->width, source->height});
    tern_write_fields(fields, info->fields, sizeof info->fields);
    info->key_point_count = tern_key_point_count(fields);
    info->units = fields->units;
    info->has_columns_first = tern_has_columns_first(&boxes);
    info->needs_nms = fields->needs_nms;
}

static bool is_described(const tern_head_source *source) {
    tern_head_family asked = source->head->family;
    tern_head_family described = source->has_own_outputs ? source->description->family : TERN_HEAD_NONE;
    return described != TERN_HEAD_NONE && (asked == TERN_HEAD_AUTO || asked == described);
}

void tern_identify_head(tern_head_source *source) {
    const tern_head *head = source->head;
    bool has_bad_enum = (unsigned)head->family >= TERN_HEAD_FAMILY_COUNT || (unsigned)head->units > TERN_UNITS_CELLS;
    bool has_negative_count = head->class_count < 0 || head->max_candidates < 0 || head->max_detections < 0;
    if (has_bad_enum || has_negative_count) {
        tern_stop(
            source->graph->job, TERN_INVALID_ARGUMENT,
            "the head's family is not a tern_head_family, its units are not tern_box_units, or a count is negative");
    }
    if (head->units && !head->fields) {
        tern_stop(source->graph->job, TERN_INVALID_ARGUMENT,
                  "a head's units go with its fields; give both, or neither");
    }
    source->tracer = tern_tracer_create(source->graph);
    source->tracer->pairs = source->sizes.pairs;
    source->tracer->pair_count = source->sizes.count;
    source->is_ultralytics = has_ultralytics_task(source);
    source->info = (tern_head_info){.width = (int)source->width, .height = (int)source->height};
    if (head->family == TERN_HEAD_NONE) {
        source->info.gives_probabilities = tern_meaning_of(source, source->outputs[0]) == TERN_MEANS_SCORE;
    } else {
        if (head->fields) {
            use_callers_fields(source);
        } else if (is_described(source)) {
            use_description(source);
        } else {
            find_head(source);
        }
        complete_head(source);
    }
    tern_find_preparation(source);
}
