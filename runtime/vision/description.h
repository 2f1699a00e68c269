/* A model's description: an entry of its metadata that says what its outputs mean and how its pictures are prepared.
 * `tern describe` writes it, and docs/descriptions.md gives the format. */
#ifndef TERN_VISION_DESCRIPTION_H
#define TERN_VISION_DESCRIPTION_H

#include "vision/fields.h"

#define TERN_DESCRIPTION_KEY "tern.description"

enum { TERN_DESCRIPTION_FORMAT = 1, TERN_MOST_DESCRIBED_INPUTS = 16, TERN_MOST_DESCRIBED_NUMBERS = 32 };

enum { TERN_HEAD_FAMILY_COUNT = 12 };

/* How descriptions and the commands spell each enum, by its value. A value with no word has "". NULL ends a list. */
extern const char *const tern_head_words[];
extern const char *const tern_fit_words[];
extern const char *const tern_order_words[];
extern const char *const tern_units_words[];
extern const char *const tern_shrinking_words[];

/* The position of a text in such a list, in any letter case; or -1. */
int tern_find_word(const char *const *words, const char *text);

/* Where an input's contents come from: fixed numbers, or an input or an output of the run before. */
typedef enum tern_feed { TERN_FEED_NUMBERS, TERN_FEED_FROM_INPUT, TERN_FEED_FROM_OUTPUT } tern_feed;

/* An input besides the picture. Inputs and outputs go by their places in the file, since names may hold anything. */
typedef struct tern_described_input {
    int input;
    tern_feed feed;
    int source; /* For a state, the input or output of the run before. */
    double numbers[TERN_MOST_DESCRIBED_NUMBERS];
    int number_count;
} tern_described_input;

typedef struct tern_description {
    bool is_present; /* If not, all else is zero. */
    tern_head_family family;
    tern_fields fields;
    int width, height;
    int bits; /* Of the levels that the preparation is for: 8 or 16. */
    tern_preparation preparation;
    tern_described_input inputs[TERN_MOST_DESCRIBED_INPUTS];
    int input_count;
} tern_description;

/* `text` may be NULL. A damaged description is refused, with the field that is at fault. */
const tern_description *tern_read_description(tern_job *job, const char *text);

#endif
