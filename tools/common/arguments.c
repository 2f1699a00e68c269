/* Parses the command line with getopt_long(). One table lists every option and the commands that take it, and also
 * makes the help. */
#include "arguments.h"

#include "board/profile.h"
#include "output.h"
#include "vision/preparation.h"
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum option_id {
    INPUT,
    OUTPUT_DIR,
    HEAD,
    FIELDS,
    UNITS,
    LABELS,
    TOP,
    SCORE,
    STRONG_SCORE,
    DETECTIONS,
    RATE,
    FORGET,
    OVERLAP,
    AGNOSTIC,
    CLASSES,
    MAX_BOXES,
    MAX_CANDIDATES,
    THEN,
    REIDENTIFY,
    THEN_BOXES,
    THEN_CLASSES,
    THEN_LABELS,
    OUTPUT,
    COPY,
    FRAME,
    GSTREAMER,
    COLOUR_SPACE,
    STATE,
    PREPARE,
    FIT,
    PADDING,
    SHRINK,
    BITS,
    ORDER,
    SCALE,
    MEAN,
    DEVIATION,
    CROP,
    TOKENS,
    COUNT,
    CAPACITY,
    CHUNK,
    RUNS,
    PROFILE,
    TRACE,
    DATA,
    TOLERANCE,
    AGAINST,
    MODEL_ONLY,
    RECORD,
    THOROUGH,
    SOAK,
    JSON,
    BACKEND,
    PRECISION,
    KEEP_FP32,
    THREADS,
    CORES,
    BOARD,
    SHAPE,
    MOST_BATCH,
    BATCH,
    CONSTANT,
    SEED,
    TENSOR,
    MAX_ROWS,
    MEMORY,
    CACHE,
    CUDNN,
    TUNING,
    VERSION,
    HELP,
    OPTION_COUNT
} option_id;

static const struct {
    const char *name;
    const char *value; /* What the help calls its value, or NULL if it takes none. */
    int commands;      /* The bits of the commands that take it. */
    const char *help;
} options[OPTION_COUNT] = {
    [INPUT] = {"input", "NAME=FILE", RUN | BENCH | SELFTEST | COMPARE | WITH_PICTURE,
               "a .npy file for an input, or to run, a picture; NAME= may be left out if there is only one"},
    [OUTPUT_DIR] = {"output-dir", "DIR", RUN, "where to write the outputs; it is made if need be"},
    [HEAD] = {"head", "FAMILY", WITH_HEAD,
              "auto, yolov5, yolov8, yolox, centernet, decoded, rtdetr, detr, ssd, classes, depth or none"},
    [FIELDS] = {"fields", "LIST", WITH_HEAD, "the outputs' columns, as in x1,y1,x2,y2,score/class (the graph's)"},
    [UNITS] = {"units", "NAME", WITH_HEAD, "of those boxes: pixels, shares (from 0 to 1) or cells (the graph's)"},
    [LABELS] = {"labels", "FILE", WITH_PICTURE | DESCRIBE,
                "the names of the classes, one on each line (the model's own)"},
    [TOP] = {"top", "N", CLASSIFY, "how many classes to show (5)"},
    [SCORE] = {"score", "SHARE", DETECT | BENCH, "what a box must score above (0.25)"},
    [STRONG_SCORE] = {"score", "SHARE", TRACK, "what a box must score to start a track (0.4)"},
    [DETECTIONS] = {"detections", "FILE", TRACK,
                    "track the boxes in this MOTChallenge text, or with - standard input's"},
    [RATE] = {"rate", "NUMBER", TRACK, "of frames in a second (30)"},
    [FORGET] = {"forget", "SECONDS", TRACK, "how long an object may go unseen and keep its id (1)"},
    [OVERLAP] = {"overlap", "SHARE", WITH_BOXES,
                 "how much a box may overlap a better one (0.45; 1 if the model needs no NMS)"},
    [AGNOSTIC] = {"agnostic", NULL, WITH_BOXES, "let boxes suppress those of other classes too"},
    [CLASSES] = {"classes", "N", WITH_BOXES | DESCRIBE, "read so many classes, and no masks or key points"},
    [MAX_BOXES] = {"max-boxes", "N", WITH_BOXES | BENCH | PLAN, "the most boxes in a frame (300; 64 with masks)"},
    [MAX_CANDIDATES] = {"max-candidates", "N", WITH_BOXES | BENCH | PLAN,
                        "the most that go on to NMS (1024, or --max-boxes)"},
    [THEN] = {"then", "MODEL", WITH_HEAD & ~DESCRIBE,
              "a classifier for a crop of each of the best boxes, in the same run"},
    [REIDENTIFY] = {"reidentify", "MODEL", TRACK, "in place of that, a model whose embeddings tell objects apart"},
    [THEN_BOXES] = {"then-boxes", "N", WITH_HEAD & ~DESCRIBE, "the most boxes in a frame that get a crop (8)"},
    [THEN_CLASSES] = {"then-classes", "LIST", WITH_HEAD & ~DESCRIBE, "only boxes of these classes do, as in 0,2 (any)"},
    [THEN_LABELS] = {"then-labels", "FILE", WITH_BOXES, "the names of that classifier's classes (its own)"},
    [OUTPUT] = {"output", "FILE", WITH_BOXES,
                "draw into a .png or .jpg, or into a folder; for raw frames, - writes RGB ones"},
    [COPY] = {"output", "NEW.onnx", DESCRIBE, "write a copy of the model that holds this description"},
    [FRAME] = {"frame", "FORMAT:WxH", WITH_FRAMES,
               "of raw frames: rgb, bgr, rgba, bgra, grey, nv12, i420, yuyv, uyvy or grey16"},
    [GSTREAMER] = {"gstreamer", NULL, WITH_PICTURE | RUN,
                   "their rows are padded as GStreamer's are, which matters at odd sizes"},
    [COLOUR_SPACE] = {"colour", "NAME", WITH_PICTURE | RUN,
                      "of YUV frames: bt601, bt709 or bt2020, perhaps with -full (bt709 above 576 lines, else bt601)"},
    [STATE] = {"state", "INPUT=FROM", WITH_PICTURE | DESCRIBE,
               "feed an input from an output, or the frame input, of the run before"},
    [PREPARE] = {"prepare", "NAME", WITH_PREPARATION,
                 "as ultralytics, yolox, rtdetr, detr, rtmdet, ssd, centernet or imagenet does (the model's)"},
    [FIT] = {"fit", "HOW", WITH_PREPARATION, "stretch, letterbox, corner or crop (the model's; crop to classify)"},
    [PADDING] = {"padding", "LEVEL", WITH_PREPARATION, "of a letterbox's border (the model's; mostly 114)"},
    [SHRINK] = {"shrink", "HOW", WITH_PREPARATION,
                "bilinear as OpenCV, or antialiased as Pillow (antialiased to classify or crop)"},
    [BITS] = {"bits", "N", DESCRIBE, "whether --scale is for levels of 8 bits or of 16"},
    [ORDER] = {"order", "NAME", WITH_PREPARATION, "rgb or bgr, as the model takes its channels (the model's; rgb)"},
    [SCALE] = {"scale", "NUMBER", WITH_PREPARATION, "what levels of 0 to 255 are multiplied by (the model's; 1/255)"},
    [MEAN] = {"mean", "A,B,C", WITH_PREPARATION, "what is then subtracted (the model's; ImageNet's to classify)"},
    [DEVIATION] = {"std", "A,B,C", WITH_PREPARATION,
                   "what they are then divided by (the model's; ImageNet's to classify)"},
    [CROP] = {"crop", "SHARE", WITH_PREPARATION, "how much of the shorter side a crop keeps (1; 0.875 to classify)"},
    [TOKENS] = {"tokens", "LIST", GENERATE, "the prompt, as in 1,2,3"},
    [COUNT] = {"count", "N", GENERATE, "how many tokens to add to it"},
    [CAPACITY] = {"capacity", "N", GENERATE | PLAN,
                  "the tokens that a language model's cache holds; to plan, this shows one token's run (enough)"},
    [CHUNK] = {"chunk", "N", GENERATE | PLAN, "the tokens of its prompt that one run takes (64)"},
    [RUNS] = {"runs", "N", BENCH, "how many runs to time (50)"},
    [PROFILE] = {"profile", NULL, BENCH, "also show the median time of each step"},
    [TRACE] = {"trace", "FILE", BENCH, "write a timeline of some runs and their steps, which Perfetto opens"},
    [DATA] = {"data", "DIR", SELFTEST, "where the model's data sets are (the model's folder)"},
    [TOLERANCE] = {"tolerance", "SHARE", SELFTEST | COMPARE,
                   "how far the model's results may be off (0.001, or 0.05 in FP16)"},
    [AGAINST] = {"against", "MODEL", COMPARE, "the model that the CPU runs, such as the float one of an 8-bit file"},
    [MODEL_ONLY] = {"model-only", NULL, SELFTEST, "leave out the built-in checks"},
    [RECORD] = {"record", NULL, SELFTEST, "check nothing; add a data set from this unit, with noise or --input"},
    [THOROUGH] = {"thorough", NULL, SELFTEST, "try many more shapes of each primitive"},
    [SOAK] = {"soak", "SECONDS", SELFTEST, "then keep running, and report drift in results, latency and memory"},
    [JSON] = {"json", NULL, WITH_PICTURE | BENCH | PLAN | BOARDS | OPERATORS | SELFTEST | COMPARE | DESCRIBE | GENERATE,
              "print JSON"},
    [BACKEND] = {"backend", "NAME", WITH_ENGINE, "auto, cpu, cuda or vulkan; a named one never falls back (auto)"},
    [PRECISION] = {"precision", "NAME", WITH_ENGINE,
                   "fp32, or fp16 to permit half precision on a GPU or an Armv8.2 CPU (fp32)"},
    [KEEP_FP32] = {"fp32", "NODE", WITH_MODEL | GENERATE,
                   "keep this node's inputs and results in FP32; may be repeated"},
    [THREADS] = {"threads", "N", WITH_ENGINE, "CPU threads (the board's number, or one for each core)"},
    [CORES] = {"cores", "LIST", WITH_ENGINE, "the cores to run on, as in 0,3-5 (the board's)"},
    [BOARD] = {"board", "NAME|FILE", WITH_ENGINE, "a board profile (the one that suits this machine)"},
    [SHAPE] =
        {"shape", "NAME=DIMS", WITH_MODEL | DESCRIBE | GENERATE,
         "fixes an open input shape, as in images=1x3x640x640; an open batch is 1. Again for an input, it adds a plan"},
    [MOST_BATCH] = {"most-batch", "N", RUN | BENCH | PLAN,
                    "plans for every batch up to N; in --shape, write its axis as N"},
    [BATCH] = {"batch", "N", BENCH | PLAN, "with --most-batch, the rows to run (the most)"},
    [CONSTANT] = {"constant", "NAME=VALUE", WITH_MODEL | DESCRIBE | GENERATE,
                  "fixes an input at load, to a number, a list like 1,3, or a .npy file"},
    [SEED] = {"seed", "N", WITH_MODEL, "for a model that draws random numbers (0)"},
    [TENSOR] = {"tensor", "NAME", WITH_MODEL,
                "compute this inner tensor in place of the model's outputs; may be repeated"},
    [MAX_ROWS] = {"max-rows", "N", WITH_MODEL, "the most rows that NMS or NonZero may give (the worst case)"},
    [MEMORY] = {"memory-mib", "N", WITH_ENGINE, "refuse to use more memory than this (the board's budget)"},
    [CACHE] = {"cache", "FILE", WITH_ENGINE, "keep compiled GPU code and tuning here, to load sooner next time"},
    [CUDNN] = {"cudnn", "USE", WITH_ENGINE, "auto for where it is faster, off, or force (the board's)"},
    [TUNING] = {"tuning", "HOW", WITH_ENGINE, "how GPU kernels are chosen: timed, rules or plain (timed)"},
    [VERSION] = {"version", NULL, SELFTEST, "show the version"},
    [HELP] = {"help", NULL, WITH_ENGINE | BOARDS | OPERATORS | DESCRIBE, "show this"},
};

const char *const colour_space_words[] = {"bt601", "bt709", "bt601-full", "bt709-full", "bt2020", "bt2020-full", NULL};

void print_command_help(const command *cmd) {
    printf("Usage: %s%s%s [OPTION]...\n\n%s\n\nOptions, with their defaults:\n", cmd->name, *cmd->usage ? " " : "",
           cmd->usage, cmd->description);
    for (int i = 0; i < OPTION_COUNT; i++) {
        if (options[i].commands & cmd->bit) {
            printf("  --%s %-*s %s\n", options[i].name, 17 - (int)strlen(options[i].name),
                   options[i].value ? options[i].value : "", options[i].help);
        }
    }
}

static _Noreturn void reject(option_id id, const char *value, const char *expected) {
    quit(EXIT_BAD_USAGE, "--%s must be %s, not '%s'", options[id].name, expected, value);
}

static int read_count(option_id id, const char *text, int most) {
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > most) {
        reject(id, text, format_text("a whole number from 1 to %d", most));
    }
    return (int)number;
}

/* Returns the index of the first `length` characters of `text` among `words`, which are separated by spaces. */
static int read_choice(option_id id, const char *text, size_t length, const char *words) {
    const char *word = words;
    for (int index = 0; *word; index++) {
        size_t word_length = strcspn(word, " ");
        if (word_length == length && strncasecmp(word, text, length) == 0) {
            return index;
        }
        word += word_length;
        if (*word == ' ') {
            word++;
        }
    }
    reject(id, text, format_text("one of %s", words));
}

#define CHOICE(words) read_choice(id, value, strlen(value), words)

/* Returns the index of `text` in a list that ends with NULL. */
static int read_word(option_id id, const char *text, const char *const *words) {
    int index = tern_find_word(words, text);
    char known[256] = "";
    for (; *words && index < 0; words++) {
        tern_append(known, sizeof known, "%s%s", **words ? " " : "", *words);
    }
    if (index < 0) {
        reject(id, text, format_text("one of%s", known));
    }
    return index;
}

static const tern_preparation *read_preset(const char *text) {
    char known[256] = "";
    for (const tern_preset *preset = tern_presets; preset->name; preset++) {
        if (strcasecmp(preset->name, text) == 0) {
            return &preset->preparation;
        }
        tern_append(known, sizeof known, " %s", preset->name);
    }
    reject(PREPARE, text, format_text("one of%s", known));
}

static float read_fraction(option_id id, const char *text, bool may_be_zero) {
    char *end;
    float fraction = strtof(text, &end);
    if (*end || end == text || !(fraction >= 0 && fraction <= 1) || (fraction == 0 && !may_be_zero)) {
        reject(id, text, may_be_zero ? "from 0 to 1" : "above 0 and at most 1");
    }
    return fraction;
}

static float read_positive(option_id id, const char *text, float least, float most) {
    char *end;
    float number = strtof(text, &end);
    if (*end || !(number >= least && number <= most)) {
        reject(id, text, format_text("a number from %g to %g", least, most));
    }
    return number;
}

/* Reads whole numbers from 0 up, with commas between them. */
static const int *read_list(option_id id, const char *text, const char *expected, int *count) {
    int *numbers = allocate(strlen(text) + 1, sizeof *numbers);
    *count = 0;
    for (const char *next = text;;) {
        char *end;
        long number = strtol(next, &end, 10);
        if (end == next || number < 0 || number > INT32_MAX || (*end && *end != ',')) {
            reject(id, text, expected);
        }
        numbers[*count] = (int)number;
        *count += 1;
        if (!*end) {
            return numbers;
        }
        next = end + 1;
    }
}

static void read_frame(const char *text, tern_frame_layout *frame) {
    size_t length = strcspn(text, ":");
    int used = 0;
    frame->format =
        (tern_pixel_format)read_choice(FRAME, text, length, "rgb bgr rgba bgra grey nv12 i420 yuyv uyvy grey16");
    int numbers = sscanf(text + length, ":%5d%*1[xX]%5d%n", &frame->width, &frame->height, &used);
    bool is_well_formed = numbers == 2 && text[length + (size_t)used] == '\0';
    if (!is_well_formed || frame->width < 1 || frame->height < 1) {
        reject(FRAME, text, "like nv12:1280x720");
    }
}

static tern_state read_state(const char *text) {
    const char *equals = strchr(text, '=');
    if (!equals) {
        reject(STATE, text, "like previous=image");
    }
    return (tern_state){format_text("%.*s", (int)(equals - text), text), equals + 1};
}

/* Reads a number for each of three colours, or one number for all of them. */
static void read_colours(option_id id, const char *text, float *colours) {
    const char *next = text;
    for (int i = 0; i < 3; i++) {
        char *end;
        colours[i] = strtof(next, &end);
        bool ends_well = strchr(text, ',') && i < 2 ? *end == ',' : !*end;
        if (end == next || !ends_well || !isfinite(colours[i]) || (id == DEVIATION && colours[i] <= 0)) {
            reject(id, text, id == DEVIATION ? "one or three positive numbers" : "one or three numbers");
        }
        if (*end) {
            next = end + 1;
        }
    }
}

static tern_input_shape read_shape(const char *text) {
    const char *next = strrchr(text, '=');
    if (!next) {
        reject(SHAPE, text, "like images=1x3x640x640");
    }
    tern_input_shape result = {.name = format_text("%.*s", (int)(next - text), text)};
    for (char *end; *next; next = end) {
        bool is_batch = next[1] == 'N' || next[1] == 'n';
        bool is_number = next[1] >= '0' && next[1] <= '9';
        if (!strchr("=xX,", *next) || !(is_batch || is_number) || result.shape.rank == TERN_MAX_RANK) {
            reject(SHAPE, text, "like images=1x3x640x640, with at most 8 axes");
        }
        end = (char *)next + 2;
        result.shape.dims[result.shape.rank++] = is_batch ? TERN_OPEN : strtoll(next + 1, &end, 10);
    }
    return result;
}

static void apply_option(arguments *args, option_id id, const char *value) {
    tern_engine_options *engine = &args->engine;
    char *end;
    switch (id) {
    case INPUT:
        args->inputs[args->input_count++] = value;
        break;
    case OUTPUT_DIR:
        args->output_dir = value;
        break;
    case LABELS:
        args->labels = value;
        break;
    case TOP:
        args->top = read_count(id, value, INT32_MAX);
        break;
    case MEAN:
        read_colours(id, value, args->mean);
        break;
    case DEVIATION:
        read_colours(id, value, args->deviation);
        break;
    case CROP:
        args->crop = read_fraction(id, value, false);
        break;
    case HEAD:
        args->head.family = (tern_head_family)read_word(id, value, tern_head_words);
        args->names_head = true;
        break;
    case FIELDS:
        args->head.fields = value;
        break;
    case UNITS:
        args->head.units = (tern_box_units)read_word(id, value, tern_units_words);
        break;
    case MAX_BOXES:
        args->head.max_detections = read_count(id, value, 1000000);
        break;
    case MAX_CANDIDATES:
        args->head.max_candidates = read_count(id, value, INT32_MAX);
        break;
    case PREPARE:
        args->preset = read_preset(value);
        break;
    case SHRINK:
        args->shrinking = (tern_shrinking)read_word(id, value, tern_shrinking_words);
        break;
    case BITS:
        args->bits = CHOICE("8 16") == 0 ? 8 : 16;
        break;
    case PADDING:
        args->padding = strtof(value, &end);
        if (*end || end == value || !(args->padding >= 0 && args->padding <= UINT16_MAX)) {
            reject(id, value, "a level from 0 to 65535");
        }
        break;
    case DETECTIONS:
        args->detections = value;
        break;
    case RATE:
        args->rate = read_positive(id, value, 0.001F, 100000);
        break;
    case FORGET:
        args->forget = read_positive(id, value, 0.001F, 3600);
        break;
    case THEN:
    case REIDENTIFY:
        if (args->then) {
            quit(EXIT_BAD_USAGE, "there may be only one second stage");
        }
        args->then = value;
        args->reidentifies = id == REIDENTIFY;
        break;
    case THEN_BOXES:
        args->second_stage.most_boxes = read_count(id, value, TERN_MAX_CROPS);
        break;
    case THEN_CLASSES:
        args->second_stage.classes =
            read_list(id, value, "the numbers of classes, as in 0,2", &args->second_stage.class_count);
        break;
    case THEN_LABELS:
        args->then_labels = value;
        break;
    case STRONG_SCORE:
        args->strong_score = read_fraction(id, value, true);
        break;
    case SCORE:
        args->score = read_fraction(id, value, true);
        break;
    case OVERLAP:
        args->overlap = read_fraction(id, value, true);
        break;
    case AGNOSTIC:
        args->head.class_agnostic = true;
        break;
    case CLASSES:
        args->head.class_count = read_count(id, value, 1000000);
        break;
    case COPY:
    case OUTPUT:
        args->output = value;
        break;
    case FRAME:
        read_frame(value, &args->frame);
        break;
    case GSTREAMER:
        args->gstreamer = true;
        break;
    case COLOUR_SPACE:
        args->frame.colour_space = (tern_colour_space)read_word(id, value, colour_space_words);
        args->names_colour_space = true;
        break;
    case STATE:
        ((tern_state *)engine->states)[engine->state_count++] = read_state(value);
        break;
    case FIT:
        args->fit = read_word(id, value, tern_fit_words);
        break;
    case ORDER:
        args->bgr = read_word(id, value, tern_order_words);
        break;
    case SCALE:
        args->scale = strtof(value, &end);
        if (*end == '/') {
            args->scale /= strtof(end + 1, &end);
        }
        if (*end || !(args->scale > 0 && isfinite(args->scale))) {
            reject(id, value, "a positive number, or like 1/255");
        }
        break;
    case TOKENS:
        args->tokens = read_list(id, value, "the numbers of tokens, as in 1,2,3", &args->token_count);
        break;
    case COUNT:
        args->count = read_count(id, value, 1 << 24);
        break;
    case CAPACITY:
        args->decoder.capacity = read_count(id, value, 1 << 24);
        break;
    case CHUNK:
        args->decoder.chunk = read_count(id, value, TERN_MAX_CHUNK);
        break;
    case RUNS:
        args->runs = read_count(id, value, 10000000);
        break;
    case PROFILE:
        args->profile = true;
        break;
    case TRACE:
        args->trace = value;
        break;
    case DATA:
        args->data = value;
        break;
    case TOLERANCE:
        args->tolerance = strtod(value, &end);
        if (*end || !(args->tolerance > 0 && args->tolerance < 1)) {
            reject(id, value, "above 0 and below 1");
        }
        break;
    case AGAINST:
        args->against = value;
        break;
    case MODEL_ONLY:
        args->model_only = true;
        break;
    case RECORD:
        args->record = true;
        break;
    case THOROUGH:
        args->thorough = true;
        break;
    case SOAK:
        args->soak = read_count(id, value, 10000000);
        break;
    case JSON:
        args->json = true;
        break;
    case BACKEND:
        engine->backend = value;
        break;
    case PRECISION:
        engine->precision = strcasecmp(value, "fp16") == 0 ? TERN_PRECISION_FP16 : TERN_PRECISION_FP32;
        if (engine->precision == TERN_PRECISION_FP32 && strcasecmp(value, "fp32") != 0) {
            reject(id, value, "fp32 or fp16");
        }
        break;
    case KEEP_FP32:
        ((const char **)engine->fp32_nodes)[engine->fp32_node_count++] = value;
        break;
    case THREADS:
        engine->threads = read_count(id, value, 256);
        break;
    case CORES:
        engine->cores = value;
        break;
    case BOARD:
        engine->board = value;
        break;
    case SHAPE:
        ((tern_input_shape *)engine->shapes)[engine->shape_count++] = read_shape(value);
        break;
    case CONSTANT:
        args->constants[args->constant_count++] = value;
        break;
    case SEED:
        engine->seed = strtoull(value, &end, 10);
        if (*end || *value < '0' || *value > '9') {
            reject(id, value, "a whole number");
        }
        break;
    case TENSOR:
        ((const char **)engine->outputs)[engine->output_count++] = value;
        break;
    case MOST_BATCH:
        engine->most_batch = read_count(id, value, TERN_MAX_BATCH);
        break;
    case BATCH:
        args->batch = read_count(id, value, TERN_MAX_BATCH);
        break;
    case MAX_ROWS:
        engine->row_capacity = read_count(id, value, INT32_MAX);
        break;
    case CACHE:
        engine->cache_path = value;
        break;
    case CUDNN:
        engine->cudnn = tern_cudnn_use_named(value);
        if (engine->cudnn == TERN_CUDNN_DEFAULT) {
            reject(id, value, "auto, off or force");
        }
        break;
    case TUNING:
        engine->tuning = (tern_tuning)CHOICE("timed rules plain");
        break;
    case MEMORY:
        engine->memory_limit = (size_t)read_count(id, value, 1 << 24) << 20;
        break;
    default:
        break;
    }
}

/* Protects the files of arguments like NAME=FILE. The name and the path may both contain '=', so the text after
 * every '=' is protected. */
static void protect_named_files(const char *const *given, int count) {
    for (int i = 0; i < count; i++) {
        protect_input(given[i]);
        for (const char *equals = strchr(given[i], '='); equals; equals = strchr(equals + 1, '=')) {
            protect_input(equals + 1);
        }
    }
}

static void protect_inputs(const arguments *args) {
    const char *files[] = {args->operands[0],       args->labels,      args->engine.board,
                           args->engine.cache_path, args->then_labels, "/dev/stdin"};
    for (int i = 0; i < TERN_COUNT(files); i++) {
        protect_input(files[i]);
    }
    for (int i = 0; i < args->picture_count; i++) {
        protect_input(args->pictures[i]);
    }
    protect_named_files(args->inputs, args->input_count);
    protect_named_files(args->constants, args->constant_count);
}

arguments parse_arguments(const command *cmd, int argc, char **argv) {
    enum { FIRST_ID = 256 }; /* This is above any character that getopt_long() returns. */
    arguments args = {.engine = {.shapes = allocate((size_t)argc, sizeof(tern_input_shape)),
                                 .outputs = allocate((size_t)argc, sizeof(char *)),
                                 .fp32_nodes = allocate((size_t)argc, sizeof(char *)),
                                 .states = allocate((size_t)argc, sizeof(tern_state))},
                      .inputs = allocate((size_t)argc, sizeof(char *)),
                      .constants = allocate((size_t)argc, sizeof(char *)),
                      .runs = 50,
                      .top = 5,
                      .fit = -1,
                      .bgr = -1,
                      .padding = -1,
                      .mean = {NAN},
                      .score = -1,
                      .overlap = -1,
                      .strong_score = 0.4F,
                      .rate = 30};
    struct option known[OPTION_COUNT + 1] = {0};
    for (int i = 0, count = 0; i < OPTION_COUNT; i++) {
        if (options[i].commands & cmd->bit) {
            int has_argument = options[i].value ? required_argument : no_argument;
            known[count++] = (struct option){options[i].name, has_argument, NULL, FIRST_ID + i};
        }
    }

    const char *needs_model = NULL; /* The last option that says nothing of boxes from a file. */
    for (int id; (id = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (id == ':') {
            quit(EXIT_BAD_USAGE, "%s needs a value; see '%s --help'", argv[optind - 1], cmd->name);
        }
        if (id == '?') {
            quit(EXIT_BAD_USAGE, "'%s' has no option %s; see '%s --help'", cmd->name,
                 optopt > 0 && optopt < FIRST_ID ? format_text("-%c", optopt) : argv[optind - 1], cmd->name);
        }
        if (id == 'h' || id == FIRST_ID + HELP) {
            print_command_help(cmd);
            exit(EXIT_SUCCESS);
        }
        if (id == FIRST_ID + VERSION) {
            printf("%s %s\n", cmd->name, tern_version());
            exit(EXIT_SUCCESS);
        }
        option_id option = (option_id)(id - FIRST_ID);
        apply_option(&args, option, optarg);
        needs_model = option >= STRONG_SCORE && option <= FORGET ? needs_model : options[option].name;
    }
    int given = argc - optind;
    if (args.detections && (given > 0 || needs_model)) {
        quit(EXIT_BAD_USAGE, "with --detections, give only --score, --rate and --forget, and no %s",
             needs_model ? format_text("--%s", needs_model) : "model or pictures");
    }
    if (args.detections) {
        return args;
    }
    if (!args.then && (args.then_labels || args.second_stage.most_boxes || args.second_stage.classes)) {
        quit(EXIT_BAD_USAGE, "--then-boxes, --then-classes and --then-labels go with a second stage; give --then");
    }
    if (args.reidentifies && args.then_labels) {
        quit(EXIT_BAD_USAGE, "a re-identifier has no classes, so --then-labels does not go with --reidentify");
    }
    if (args.then && !(cmd->bit & WITH_BOXES) && !args.frame.width && args.input_count == 0) {
        quit(EXIT_BAD_USAGE, "a second stage crops frames, so give their format and size, as in --frame nv12:1280x720");
    }
    /* A command takes one operand if its usage is not empty, and the operand is optional if that starts with '['. One
     * that takes pictures has a model and at least one picture. */
    bool takes_pictures = (cmd->bit & WITH_PICTURE) != 0;
    int expected = *cmd->usage ? 1 : 0;
    if (takes_pictures) {
        expected = 2;
    }
    bool has_too_many = given > expected && !takes_pictures;
    bool has_too_few = given < expected && *cmd->usage != '[';
    bool lacks_output_dir = cmd->bit == RUN && !(args.output_dir && *args.output_dir);
    bool lacks_prompt = cmd->bit == GENERATE && (!args.tokens || args.count == 0);
    if (has_too_many || has_too_few || lacks_output_dir || lacks_prompt) {
        quit(EXIT_BAD_USAGE, "usage: %s %s [OPTION]...; see '%s --help'", cmd->name, cmd->usage, cmd->name);
    }
    for (int i = 0; i < given && i < expected; i++) {
        args.operands[i] = argv[optind + i];
    }
    if (takes_pictures) {
        args.pictures = argv + optind + 1;
        args.picture_count = given - 1;
    }
    if ((cmd->bit & WITH_BOXES) && args.names_head && !args.head.family) {
        quit(EXIT_BAD_USAGE, "a model with no head finds nothing; use 'tern classify' or 'tern run'");
    }
    bool wants_head = (cmd->bit & (WITH_BOXES | DESCRIBE)) || args.head.fields || args.then;
    if (wants_head && !args.names_head) {
        args.head.family = TERN_HEAD_AUTO;
    }
    protect_inputs(&args);
    return args;
}
