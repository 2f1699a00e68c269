/* Parses, checks and writes lists of fields, such as "cx,cy,w,h,score,classes:80". fields.h gives the syntax. */
#include "vision/fields.h"

#include <stdlib.h>
#include <string.h>

/* A field with a list is written with its length, as in points:17. Each item then takes `item_columns`. */
static const struct spelling {
    const char *name;
    int item_columns; /* 0 for a field that is one column, and has no length. */
} spellings[TERN_FIELD_COUNT] = {
    [TERN_FIELD_X1] = {"x1", 0},         [TERN_FIELD_Y1] = {"y1", 0},
    [TERN_FIELD_X2] = {"x2", 0},         [TERN_FIELD_Y2] = {"y2", 0},
    [TERN_FIELD_CENTRE_X] = {"cx", 0},   [TERN_FIELD_CENTRE_Y] = {"cy", 0},
    [TERN_FIELD_WIDTH] = {"w", 0},       [TERN_FIELD_HEIGHT] = {"h", 0},
    [TERN_FIELD_SCORE] = {"score", 0},   [TERN_FIELD_CLASS] = {"class", 0},
    [TERN_FIELD_IMAGE] = {"image", 0},   [TERN_FIELD_CLASS_SCORES] = {"classes", 1},
    [TERN_FIELD_LOGITS] = {"logits", 1}, [TERN_FIELD_BACKGROUND] = {"background", 0},
    [TERN_FIELD_ANGLE] = {"angle", 0},   [TERN_FIELD_MASK] = {"mask", 1},
    [TERN_FIELD_POINTS] = {"points", 2}, [TERN_FIELD_SCORED_POINTS] = {"scored-points", 3}};

const char *tern_field_name(tern_field field) {
    return spellings[field].name;
}

void tern_place_box(tern_fields *fields, tern_field first_field, int output, int64_t first_column) {
    for (int i = 0; i < 4; i++) {
        tern_place_field(fields, (tern_field)(first_field + i), output, first_column + i, 1);
    }
}

tern_columns tern_box_start(const tern_fields *fields) {
    return fields->of[tern_has_field(fields, TERN_FIELD_X1) ? TERN_FIELD_X1 : TERN_FIELD_CENTRE_X];
}

tern_columns tern_class_columns(const tern_fields *fields) {
    return fields->of[tern_has_field(fields, TERN_FIELD_LOGITS) ? TERN_FIELD_LOGITS : TERN_FIELD_CLASS_SCORES];
}

tern_columns tern_extra_columns(const tern_fields *fields) {
    for (tern_field field = TERN_FIELD_ANGLE; field < TERN_FIELD_COUNT; field++) {
        if (tern_has_field(fields, field)) {
            return fields->of[field];
        }
    }
    return (tern_columns){0};
}

int tern_key_point_count(const tern_fields *fields) {
    return fields->of[TERN_FIELD_POINTS].count / 2 + fields->of[TERN_FIELD_SCORED_POINTS].count / 3;
}

tern_task tern_task_of(const tern_fields *fields) {
    if (tern_has_field(fields, TERN_FIELD_ANGLE)) {
        return TERN_TASK_ROTATED_BOXES;
    }
    if (tern_has_field(fields, TERN_FIELD_MASK)) {
        return TERN_TASK_MASKS;
    }
    return tern_key_point_count(fields) ? TERN_TASK_KEY_POINTS : TERN_TASK_BOXES;
}

/* ---- Reading ---- */

static int count_fields(const tern_fields *fields, tern_field first, tern_field last) {
    int count = 0;
    for (tern_field field = first; field <= last; field++) {
        count += tern_has_field(fields, field) ? 1 : 0;
    }
    return count;
}

/* Returns NULL, or what is wrong. So do check_scores() and read_item(). */
static const char *check_box(const tern_fields *fields) {
    int near_corner = count_fields(fields, TERN_FIELD_X1, TERN_FIELD_Y1);
    int far_corner = count_fields(fields, TERN_FIELD_X2, TERN_FIELD_Y2);
    int centre = count_fields(fields, TERN_FIELD_CENTRE_X, TERN_FIELD_CENTRE_Y);
    int size = count_fields(fields, TERN_FIELD_WIDTH, TERN_FIELD_HEIGHT);
    bool has_corners = near_corner == 2 && far_corner == 2;
    bool has_size = size == 2 && (near_corner == 2 || centre == 2);
    if (near_corner + far_corner + centre + size != 4 || !(has_corners || has_size)) {
        return "a box is x1,y1,x2,y2 or cx,cy,w,h or x1,y1,w,h, in any order";
    }
    if (tern_has_field(fields, TERN_FIELD_ANGLE) && centre == 0) {
        return "a box with an angle is cx,cy,w,h";
    }
    return NULL;
}

static const char *check_scores(const tern_fields *fields) {
    int lists = count_fields(fields, TERN_FIELD_CLASS_SCORES, TERN_FIELD_LOGITS);
    if (lists == 0 && !tern_has_field(fields, TERN_FIELD_SCORE)) {
        return "a box needs score, classes:N or logits:N";
    }
    tern_columns list = tern_class_columns(fields);
    tern_columns background = fields->of[TERN_FIELD_BACKGROUND];
    bool has_class_and_list = tern_has_field(fields, TERN_FIELD_CLASS) && list.count + background.count > 1;
    if (lists > 1 || has_class_and_list) {
        return "only one of class, classes:N and logits:N may be given, unless N is 1 for the score of that class";
    }
    bool is_adjacent = background.first == list.first - 1 || background.first == list.first + list.count;
    if (background.count && (lists == 0 || background.output != list.output || !is_adjacent)) {
        return "background must be next to classes:N or logits:N";
    }
    if (count_fields(fields, TERN_FIELD_ANGLE, TERN_FIELD_SCORED_POINTS) > 1) {
        return "only one of angle, mask:N, points:N and scored-points:N may be given";
    }
    return NULL;
}

static const char *unknown_name_problem(tern_job *job, const char *name) {
    char known[256] = "";
    for (int field = 0; field < TERN_FIELD_COUNT; field++) {
        tern_append(known, sizeof known, "%s%s, ", spellings[field].name, spellings[field].item_columns ? ":N" : "");
    }
    return tern_format(job, "'%.40s' is not a field; there are %sand _ or _:N for columns to ignore", name, known);
}

/* Reads one item, such as "classes:80", and adds its columns to an output's width. */
static const char *read_item(tern_job *job, char *item, int output, tern_fields *fields) {
    char *name = strsep(&item, ":");
    const char *length_text = item; /* What followed the colon; or NULL. */
    char *end = NULL;
    long length = length_text ? strtol(length_text, &end, 10) : 1;
    int *width = &fields->widths[output];
    bool has_junk = length_text && *end;
    if (has_junk || length < 1 || length > TERN_MOST_COLUMNS || *width > TERN_MOST_COLUMNS) {
        return tern_format(job, "the length of '%.40s' must be a whole number from 1 to %d", name, TERN_MOST_COLUMNS);
    }
    if (strcmp(name, "_") == 0) {
        *width += (int)length;
        return NULL;
    }
    tern_field field = 0;
    while (field < TERN_FIELD_COUNT && strcasecmp(name, spellings[field].name) != 0) {
        field++;
    }
    if (field == TERN_FIELD_COUNT) {
        return unknown_name_problem(job, name);
    }
    int item_columns = spellings[field].item_columns;
    if (length_text && item_columns == 0) {
        return tern_format(job, "%s is one column, and takes no length", name);
    }
    if (!length_text && item_columns > 0) {
        return tern_format(job, "%s needs its length, after a colon", name);
    }
    if (tern_has_field(fields, field)) {
        return tern_format(job, "%s is given twice", name);
    }
    tern_place_field(fields, field, output, *width, item_columns ? length * item_columns : 1);
    *width += fields->of[field].count;
    return NULL;
}

static char *without_spaces(tern_job *job, const char *text) {
    char *copy = TERN_NEW(job, char, (int64_t)strlen(text) + 1);
    for (char *next = copy; *text; text++) {
        if (*text != ' ' && *text != '\t') {
            *next++ = *text;
        }
    }
    return copy;
}

static bool has_any_field(const tern_fields *fields, int output) {
    for (int field = 0; field < TERN_FIELD_COUNT; field++) {
        if (fields->of[field].count && fields->of[field].output == output) {
            return true;
        }
    }
    return false;
}

const char *tern_parse_fields(tern_job *job, const char *text, tern_fields *fields) {
    char *rest = without_spaces(job, text);
    for (int output = 0; rest; output++) {
        if (output == TERN_MOST_TABLES) {
            return tern_format(job, "at most %d outputs may be listed", TERN_MOST_TABLES);
        }
        char *items = strsep(&rest, "/");
        while (items) {
            const char *problem = read_item(job, strsep(&items, ","), output, fields);
            if (problem) {
                return problem;
            }
        }
        if (!has_any_field(fields, output)) {
            fields->widths[output] = 0;
        }
    }
    const char *problem = check_box(fields);
    return problem ? problem : check_scores(fields);
}

/* ---- Writing ---- */

/* The first field of an output that starts at a column or after it; or TERN_FIELD_COUNT. */
static tern_field next_field(const tern_fields *fields, int output, int column) {
    tern_field next = TERN_FIELD_COUNT;
    for (tern_field field = 0; field < TERN_FIELD_COUNT; field++) {
        tern_columns columns = fields->of[field];
        bool follows = columns.count && columns.output == output && columns.first >= column;
        if (follows && (next == TERN_FIELD_COUNT || columns.first < fields->of[next].first)) {
            next = field;
        }
    }
    return next;
}

static void write_output(const tern_fields *fields, int output, char *text, size_t capacity) {
    int width = (int)tern_max(fields->widths[output], 1);
    for (int column = 0; column < width;) {
        tern_field field = next_field(fields, output, column);
        int gap_end = field == TERN_FIELD_COUNT ? width : fields->of[field].first;
        int ignored = gap_end - column;
        tern_append(text, capacity, "%s", column ? "," : "");
        if (ignored > 0) {
            tern_append(text, capacity, ignored == 1 ? "_" : "_:%d", ignored);
            column += ignored;
            continue;
        }
        tern_append(text, capacity, "%s", spellings[field].name);
        if (spellings[field].item_columns) {
            tern_append(text, capacity, ":%d", fields->of[field].count / spellings[field].item_columns);
        }
        column += fields->of[field].count;
    }
}

void tern_write_fields(const tern_fields *fields, char *text, size_t capacity) {
    int outputs = TERN_MOST_TABLES;
    while (outputs > 0 && fields->widths[outputs - 1] == 0) {
        outputs--;
    }
    text[0] = '\0';
    for (int output = 0; output < outputs; output++) {
        tern_append(text, capacity, "%s", output ? "/" : "");
        write_output(fields, output, text, capacity);
    }
}
