/* `tern generate`: greedy decoding with a language model. */
#include "base/clock.h"
#include "common/loaded.h"
#include "common/output.h"

/* The first of equals wins. */
static int32_t likeliest_token(const tern_decoder *decoder, float *logits) {
    const int count = tern_decoder_describe(decoder)->vocabulary_size;
    tern_error error;
    check(tern_decoder_logits(decoder, logits, count, &error), &error);
    int32_t best = 0;
    for (int32_t token = 1; token < count; token++) {
        best = logits[token] > logits[best] ? token : best;
    }
    return best;
}

static void print_tokens(const int32_t *tokens, int count, const char *separator) {
    for (int i = 0; i < count; i++) {
        printf("%s%d", i > 0 ? separator : "", tokens[i]);
    }
}

static void generate(const arguments *given) {
    arguments args = *given;
    const int needed = args.token_count + args.count - 1; /* The last token is never appended. */
    if (args.decoder.capacity == 0) {
        args.decoder.capacity = needed;
    }
    if (args.decoder.capacity < needed) {
        quit(EXIT_BAD_USAGE, "the prompt and the new tokens need a capacity of %d, not %d", needed,
             args.decoder.capacity);
    }
    loaded l = load_decoder(&args, load_model(&args));
    float *logits = allocate((size_t)tern_decoder_describe(l.decoder)->vocabulary_size, sizeof *logits);
    int32_t *tokens = allocate((size_t)args.count, sizeof *tokens);
    tern_error error;

    const double started_ms = tern_clock_ms();
    check(tern_decoder_append(l.decoder, args.tokens, args.token_count, &error), &error);
    tokens[0] = likeliest_token(l.decoder, logits);
    const double prompted_ms = tern_clock_ms();
    for (int i = 1; i < args.count; i++) {
        check(tern_decoder_append(l.decoder, &tokens[i - 1], 1, &error), &error);
        tokens[i] = likeliest_token(l.decoder, logits);
    }
    const double token_ms = args.count > 1 ? (tern_clock_ms() - prompted_ms) / (args.count - 1) : 0;

    if (args.json) {
        printf("{\"tokens\": [");
        print_tokens(tokens, args.count, ", ");
        printf("], \"backend\": \"%s\", \"load_ms\": %.3f, \"prompt_ms\": %.3f, \"token_ms\": %.3f}\n", l.info->backend,
               l.load_ms, prompted_ms - started_ms, token_ms);
    } else {
        print_tokens(tokens, args.count, ",");
        putchar('\n');
    }
    tern_decoder_destroy(l.decoder);
}

const command generate_command = {
    "tern generate",
    GENERATE,
    "MODEL.onnx --tokens LIST --count N",
    "continue a prompt with a language model",
    "Appends the likeliest token to the prompt, N times, and prints the new tokens. It does not stop at an end of\n"
    "text. A tokeniser, such as Python's `tokenizers`, turns text into tokens and back.",
    generate};
