/* What a model is: from its metadata, or else from its outputs where those leave no doubt. */
#include "vision/families.h"

#include <stdio.h>
#include <string.h>

static bool fits(const tern_head_source *s, tern_head_family family) { return tern_family_of(family)->fits(s); }
static bool is_text(const char *text, const char *expected) { return text && strcasecmp(text, expected) == 0; }
static bool mentions(const char *text, const char *part) { return text && strcasestr(text, part); }

static _Noreturn void refuse(const tern_head_source *s, tern_head_family family) {
    char shapes[512] = "", others[128] = "";
    for (int i = 0; i < s->output_count; i++)
        tern_append(shapes, sizeof shapes, "%s%s", i ? ", " : "", TERN_SHAPE_OF(s->outputs[i]));
    for (tern_head_family other = TERN_HEAD_YOLOV5; other < TERN_HEAD_AUTO; other++)
        if (fits(s, other)) tern_append(others, sizeof others, "%s'%s'", *others ? " or " : "", tern_head_name(other));
    tern_job *job = s->graph->job;
    const char *gives = tern_format(job, "the model gives %s%s for an input of %lldx%lld", shapes,
                                    tern_is_raw(s->outputs[0]) ? ", straight from its convolutions," : "",
                                    (long long)s->height, (long long)s->width);
    const char *advice = *others
                             ? tern_format(job, "The head %s would fit", others)
                             : "No head fits; export it with its boxes decoded, or name other tensors as the outputs";
    if (family == TERN_HEAD_AUTO)
        tern_refuse(job, "%s, and does not say what that means. %s%s", gives, advice,
                    *others ? "; name the right one, with --head or tern_head.family" : "");
    tern_refuse(job, "the head '%s' takes %s, but %s. %s", tern_head_name(family), tern_family_of(family)->takes, gives,
                advice);
}

static bool has_table(const tern_head_source *s) {
    return tern_rank(s->outputs[0]) == 3 && tern_is_real(s->outputs[0]) && tern_elements(s->outputs[0]);
}

/* YOLOv5 has three anchors in each cell. */
static bool has_anchor_rows(const tern_head_source *s) {
    int64_t rows = has_table(s) ? tern_dim(s->outputs[0], 1) : 0;
    return rows % 3 == 0 && tern_coarsest_stride(s, rows / 3);
}

/* Boxes in pixels never come straight from a sigmoid. */
static bool has_query_rows(const tern_head_source *s) {
    return s->output_count == 1 && has_table(s) && tern_squashing_of(s->outputs[0], 2, 0) == TERN_BY_SIGMOID &&
           !has_anchor_rows(s) && !tern_coarsest_stride(s, tern_dim(s->outputs[0], 1)) && fits(s, TERN_HEAD_RTDETR);
}

static void set_task(tern_head_source *s, tern_task task, int64_t extra_fields) {
    s->info.task = task;
    s->extra_fields = extra_fields;
}

/* ---- From metadata ---- */

static void read_key_points(tern_head_source *s) {
    const char *shape = s->metadata.key_point_shape;
    int count, each;
    if (!shape || sscanf(shape, " %*1[[(] %5d , %1d", &count, &each) != 2 || count < 1 || each < 2 || each > 3)
        tern_refuse(s->graph->job, "the model's task is pose, but its metadata has no kpt_shape like [17, 3]");
    s->info.key_point_count = count;
    set_task(s, TERN_TASK_KEY_POINTS, (int64_t)count * each);
}

/* Returns TERN_HEAD_NONE for a task that is not one of Ultralytics'. */
static tern_head_family family_from_metadata(tern_head_source *s) {
    const tern_head_metadata *m = &s->metadata;
    if (is_text(m->task, "classify"))
        tern_refuse(s->graph->job,
                    "the model is a classifier, which has no head; use `tern classify`, or read its output");
    if (is_text(m->task, "semantic")) return TERN_HEAD_CLASS_MAP;
    if (is_text(m->task, "depth")) return TERN_HEAD_DEPTH;
    if (is_text(m->task, "segment")) {
        const tern_value *prototypes = tern_find_prototypes(s);
        if (!prototypes)
            tern_refuse(s->graph->job, "the model's task is segment, but it has no second output of prototypes");
        set_task(s, TERN_TASK_MASKS, tern_dim(prototypes, 1));
    } else if (is_text(m->task, "pose")) {
        read_key_points(s);
    } else if (is_text(m->task, "obb")) {
        set_task(s, TERN_TASK_ROTATED_BOXES, 1);
    } else if (!is_text(m->task, "detect")) {
        return TERN_HEAD_NONE;
    }
    if (mentions(m->head, "detr") || mentions(m->description, "rtdetr") || mentions(m->description, "rt-detr") ||
        has_query_rows(s))
        return TERN_HEAD_RTDETR;
    if (has_table(s) && tern_coarsest_stride(s, tern_dim(s->outputs[0], 2)) && fits(s, TERN_HEAD_YOLOV8))
        return TERN_HEAD_YOLOV8;
    if (has_anchor_rows(s) && fits(s, TERN_HEAD_YOLOV5)) return TERN_HEAD_YOLOV5;
    return fits(s, TERN_HEAD_DECODED) ? TERN_HEAD_DECODED : TERN_HEAD_YOLOV8;
}

/* ---- From outputs ---- */

/* In YOLOv8's layout the classes are the fields that come from a sigmoid, and whatever follows them shows the task. */
static void find_task(tern_head_source *s, tern_head_family family) {
    const tern_value *x = s->outputs[0], *prototypes = tern_find_prototypes(s);
    bool may_have_masks = family == TERN_HEAD_YOLOV5 || family == TERN_HEAD_YOLOV8 || family == TERN_HEAD_DECODED;
    if (prototypes && may_have_masks) set_task(s, TERN_TASK_MASKS, tern_dim(prototypes, 1));
    if (prototypes || family != TERN_HEAD_YOLOV8 || !fits(s, family)) return;
    int64_t fields = tern_dim(x, 1), first = 4;
    while (first < fields && tern_squashing_of(x, 1, first)) first++;
    int64_t extras = fields - first;
    if (first == 4 || extras == 0) return;
    int each = extras > 2 && tern_squashing_of(x, 1, first + 2) ? 3 : 2;
    if (extras > 1 && extras % each)
        tern_refuse(s->graph->job,
                    "the model has %lld fields after its %lld classes, which are neither key points nor an angle; give "
                    "that number of classes, with --classes or tern_head.class_count",
                    (long long)extras, (long long)first - 4);
    s->info.key_point_count = (int)(extras / each);
    set_task(s, extras == 1 ? TERN_TASK_ROTATED_BOXES : TERN_TASK_KEY_POINTS, extras);
}

/* A count of classes is how a caller says to ignore the other fields, but without its angle a rotated box is wrong. */
static void warn_of_ignored_angle(const tern_head_source *s, tern_head_family family) {
    int64_t last = 4 + (int64_t)s->head->class_count;
    if (family != TERN_HEAD_YOLOV8 || !fits(s, family) || tern_dim(s->outputs[0], 1) != last + 1) return;
    if (tern_squashing_of(s->outputs[0], 1, last)) return;
    tern_warn(s->graph, "one field after the classes is ignored; if it is the angle of a rotated box, give no count of "
                        "classes, or give the file the metadata 'task: obb'");
}

static tern_head_family family_of_pair(const tern_head_source *s, tern_output_pair pair) {
    tern_squashing scores = tern_squashing_of(s->outputs[pair.scores], 2, 0);
    if (tern_squashing_of(s->outputs[pair.boxes], 2, 0))
        return scores == TERN_BY_SIGMOID ? TERN_HEAD_RTDETR : TERN_HEAD_AUTO;
    return scores == TERN_BY_SOFTMAX ? TERN_HEAD_SSD : TERN_HEAD_AUTO;
}

static tern_head_family family_from_outputs(const tern_head_source *s) {
    const tern_value *x = s->outputs[0];
    tern_output_pair pair = tern_find_pair(s);
    if (pair.boxes >= 0 && tern_dim(s->outputs[pair.scores], 2) > 1) return family_of_pair(s, pair);
    if (has_query_rows(s)) return TERN_HEAD_RTDETR;
    if (fits(s, TERN_HEAD_CENTERNET)) return TERN_HEAD_CENTERNET;
    if (fits(s, TERN_HEAD_YOLOX)) return tern_is_raw(x) ? TERN_HEAD_YOLOX : TERN_HEAD_AUTO;
    if (fits(s, TERN_HEAD_YOLOV5) && (has_anchor_rows(s) || tern_rank(x) == 4)) return TERN_HEAD_YOLOV5;
    if (fits(s, TERN_HEAD_YOLOV8) && tern_coarsest_stride(s, tern_dim(x, 2)))
        return tern_squashing_of(x, 1, 4) || tern_find_prototypes(s) ? TERN_HEAD_YOLOV8 : TERN_HEAD_AUTO;
    /* In a batch of tables, a seventh column may be an angle. */
    bool is_doubtful = (has_table(s) && tern_dim(x, 2) == 7) || tern_has_doubtful_scores(s);
    return tern_find_prototypes(s) || (fits(s, TERN_HEAD_DECODED) && !is_doubtful) ? TERN_HEAD_DECODED : TERN_HEAD_AUTO;
}

/* ---- Both ---- */

static tern_head_family find_family(tern_head_source *s) {
    tern_head_family asked = s->head->family, family = family_from_metadata(s);
    if (family) {
        /* Ultralytics letterboxes for all its models but RT-DETR. */
        s->info.preparation = tern_usual_preparation(family == TERN_HEAD_RTDETR ? family : TERN_HEAD_YOLOV8);
        return family;
    }
    family = asked == TERN_HEAD_AUTO ? family_from_outputs(s) : asked;
    if ((family == TERN_HEAD_YOLOV5 || family == TERN_HEAD_DECODED) && has_query_rows(s)) family = TERN_HEAD_RTDETR;
    if (family != TERN_HEAD_AUTO && !s->head->class_count) find_task(s, family);
    if (s->head->class_count) warn_of_ignored_angle(s, family);
    s->info.preparation = tern_usual_preparation(family);
    if (family == TERN_HEAD_YOLOX && fits(s, family) && tern_has_exponential_sizes(s->outputs[0]))
        return TERN_HEAD_YOLOV5; /* The file decodes its own boxes, but it is still prepared as YOLOX. */
    return family;
}

void tern_identify_head(tern_head_source *s) {
    const tern_head *head = s->head;
    tern_job *job = s->graph->job;
    if ((unsigned)head->family > TERN_HEAD_AUTO || head->class_count < 0 || head->max_candidates < 0 ||
        head->max_detections < 0)
        tern_stop(job, TERN_INVALID_ARGUMENT,
                  "the head's family is not a tern_head_family, or one of its counts is negative");
    s->info = (tern_head_info){.task = TERN_TASK_BOXES, .width = (int)s->width, .height = (int)s->height};
    tern_head_family family = s->info.family = find_family(s);
    if (head->family != TERN_HEAD_AUTO && head->family != family) {
        if (!fits(s, head->family)) refuse(s, head->family);
        tern_warn(s->graph, tern_format(job, "the model needs the head '%s', so that is used in place of '%s'",
                                        tern_head_name(family), tern_head_name(head->family)));
    }
    if (family == TERN_HEAD_AUTO || !fits(s, family)) refuse(s, family);
    if (family == TERN_HEAD_CLASS_MAP) s->info.task = TERN_TASK_CLASS_MAP;
    if (family == TERN_HEAD_DEPTH) s->info.task = TERN_TASK_DEPTH;
    bool is_optional = s->info.task == TERN_TASK_MASKS || s->info.task == TERN_TASK_KEY_POINTS;
    if (head->class_count && is_optional) s->info.task = TERN_TASK_BOXES;
    if (s->info.task != TERN_TASK_KEY_POINTS) s->info.key_point_count = 0;
}
