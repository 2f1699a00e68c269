/* From the text of a kernel to instructions whose operands are rows of a register file. */
#include "machine.h"

#include <ctype.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NAMES = 1 << 16, LONGEST_WORD = 256, JUNK = 0x7fdead00 /* A NaN, a wild index and a wild address. */ };

/* A register, a constant or a label. */
typedef struct value {
    char *name;
    bool wide, is_constant;
    uint64_t constant;
    int label;       /* The instruction after it, or NONE. */
    int first, last; /* The first and last instructions that use it, or NONE. */
    bool set_first;  /* Whether the first always writes it, and does not read it. */
    int row;
} value;

typedef struct decoder {
    const char *module, *at;
    int line;
    ptx_kernel *kernel;
    struct hsearch_data names;
    value *values; /* Until rows are given out, operands are indices of these. */
    int value_count;
    bool has_dynamic_shared;
} decoder;

#define REJECT(d, ...) ptx_abort((d)->kernel->signature.name, (d)->line, __VA_ARGS__)

static int number_after(const char *text, const char *label) {
    const char *found = text ? strstr(text, label) : NULL;
    return found ? (int)strtol(found + strlen(label), NULL, 10) : 0;
}

int ptx_target(const char *module) {
    return number_after(module, "\n.target sm_");
}

int ptx_version(const char *module) {
    const char *directive = strstr(module, "\n.version ");
    return directive ? 10 * number_after(directive, " ") + number_after(directive + 2, ".") : 0;
}

/* ---- Words ---- */

static char peek(decoder *d) {
    for (;; d->at++) {
        if (d->at[0] == '/' && d->at[1] == '/') {
            d->at = strchrnul(d->at, '\n');
        }
        if (*d->at == '\n') {
            d->line++;
        }
        if (!*d->at) {
            REJECT(d, "the text ends inside the kernel");
        }
        if (!isspace((unsigned char)*d->at)) {
            return *d->at;
        }
    }
}

static bool take(decoder *d, char wanted) {
    if (peek(d) != wanted) {
        return false;
    }
    d->at++;
    return true;
}

static void take_word(decoder *d, char *word) {
    int length = 0;
    peek(d);
    while (length < LONGEST_WORD - 1 && *d->at && (isalnum((unsigned char)*d->at) || strchr("_$%.-", *d->at))) {
        word[length++] = *d->at++;
    }
    if (!length) {
        REJECT(d, "'%c' was not expected", *d->at);
    }
    word[length] = '\0';
}

static int take_number(decoder *d) {
    char word[LONGEST_WORD];
    take_word(d, word);
    return (int)strtol(word, NULL, 0);
}

/* ---- Names ---- */

static value *find(decoder *d, const char *name) {
    ENTRY *entry;
    return hsearch_r((ENTRY){(char *)name, NULL}, FIND, &entry, &d->names) ? entry->data : NULL;
}

/* A name that is declared again, as those of inline assembly are, means the new value from then on. */
static value *declare(decoder *d, const char *name, bool wide) {
    ENTRY *entry;
    if (d->value_count == MOST_NAMES / 2) {
        REJECT(d, "the kernel has too many registers");
    }
    value *v = &d->values[d->value_count++];
    *v = (value){.name = strdup(name), .wide = wide, .label = NONE, .first = NONE, .last = NONE, .row = NONE};
    hsearch_r((ENTRY){v->name, v}, ENTER, &entry, &d->names);
    entry->data = v;
    return v;
}

static value *declare_constant(decoder *d, const char *name, uint64_t constant) {
    value *v = declare(d, name, true);
    v->is_constant = true;
    v->constant = constant;
    return v;
}

/* Shared variables are declared in the kernel or before it, and take room when they are first used. */
static value *declare_shared(decoder *d, const char *name) {
    int *used = &d->kernel->signature.shared_bytes;
    static const char directive[] = ".shared .align ";
    /* Not strstr, before each call of which ASan measures the whole module. */
    for (const char *at = d->module; (at = memmem(at, (size_t)(d->at - at), directive, strlen(directive))); at++) {
        char line[2 * LONGEST_WORD];
        char declared[LONGEST_WORD];
        int alignment;
        int size = sizeof(uint64_t);
        snprintf(line, sizeof line, "%.*s", (int)strcspn(at, "\n"), at);
        if (sscanf(line, ".shared .align %d %*s %255[^[;][%d]", &alignment, declared, &size) < 2) {
            continue;
        }
        if (strcmp(declared, name) != 0) {
            continue;
        }
        bool is_dynamic = strstr(line, "[]") != NULL;
        if (d->has_dynamic_shared || (is_dynamic && *used > 0)) {
            REJECT(d, "dynamic shared memory beside other shared variables is not simulated");
        }
        d->has_dynamic_shared = is_dynamic;
        int start = (int)tern_round_up(*used, alignment);
        *used = is_dynamic ? 0 : start + size;
        if (*used > STATIC_SHARED_BYTES) {
            REJECT(d, "the kernel has more than %d bytes of shared memory", STATIC_SHARED_BYTES);
        }
        return declare_constant(d, name, (uint64_t)start);
    }
    REJECT(d, "there is no register, parameter or shared variable '%s'", name);
}

static value *take_value(decoder *d) {
    char word[LONGEST_WORD];
    take_word(d, word);
    value *known = find(d, word);
    if (known) {
        return known;
    }
    if (word[0] == '0' && (word[1] == 'f' || word[1] == 'd')) {
        return declare_constant(d, word, strtoull(word + 2, NULL, 16));
    }
    if (isdigit((unsigned char)word[0]) || word[0] == '-') {
        return declare_constant(d, word, strtoull(word, NULL, 0));
    }
    return declare_shared(d, word);
}

static value *label_named(decoder *d, const char *name) {
    return find(d, name) ? find(d, name) : declare(d, name, false);
}

/* ---- Statements ---- */

static void declare_registers(decoder *d) {
    char type[LONGEST_WORD];
    char stem[LONGEST_WORD];
    char name[2 * LONGEST_WORD];
    take_word(d, type);
    bool wide = strstr(type, "64") != NULL;
    do {
        take_word(d, stem);
        if (!take(d, '<')) {
            declare(d, stem, wide);
            continue;
        }
        for (int i = 0, count = take_number(d); i < count; i++) {
            snprintf(name, sizeof name, "%s%d", stem, i);
            declare(d, name, wide);
        }
        take(d, '>');
    } while (take(d, ','));
}

static void declare_parameters(decoder *d) {
    ptx_signature *s = &d->kernel->signature;
    char word[LONGEST_WORD] = "";
    while (!take(d, ')')) {
        int alignment = 0;
        int size = 0;
        for (take_word(d, word); word[0] == '.'; take_word(d, word)) {
            if (strcmp(word, ".align") == 0) {
                alignment = take_number(d);
            }
            if (isdigit((unsigned char)word[2])) {
                size = (int)strtol(word + 2, NULL, 10) / 8;
            }
        }
        if (take(d, '[')) {
            size *= take_number(d);
        }
        take(d, ']');
        take(d, ',');
        if (!size || s->parameter_count == PTX_MOST_PARAMETERS) {
            REJECT(d, "parameter '%s' is not simulated", word);
        }
        int offset = (int)tern_round_up(s->parameter_bytes, alignment ? alignment : size);
        s->parameters[s->parameter_count].offset = offset;
        s->parameters[s->parameter_count++].size = size;
        s->parameter_bytes = offset + size;
        if (s->parameter_bytes > PTX_PARAMETER_BYTES) {
            REJECT(d, "the parameters are too large");
        }
        declare_constant(d, word, (uint64_t)offset);
    }
}

/* Makes "add.rn.f32" into "add_f32" and "and.b32" into "and_u32". A load's or a store's vector and type go into `in`.
 */
static void name_operation(const char *mnemonic, instruction *in, char *name) {
    bool is_access = strncmp(mnemonic, "ld.", 3) == 0 || strncmp(mnemonic, "st.", 3) == 0;
    char parts[LONGEST_WORD];
    char *rest = parts;
    char *end = name;
    snprintf(parts, sizeof parts, "%s", mnemonic);
    in->elements = 1;
    name[0] = '\0';
    for (char *part; (part = strsep(&rest, "."));) {
        int number = part[0] ? (int)strtol(part + 1, NULL, 10) : 0;
        if (part[0] == 'b' && number) {
            part[0] = 'u';
        }
        if (is_access && part[0] == 'v' && number) {
            in->elements = number;
        } else if (is_access && number) {
            in->element_bytes = number / 8;
            in->is_signed = part[0] == 's';
        } else if (strcmp(part, "rn") != 0) {
            end += sprintf(end, "%s%s", end == name ? "" : "_", part);
        }
    }
}

static const operation *find_operation(const char *name) {
    static const operation *const lists[] = {arithmetic_operations, memory_operations, warp_operations};
    for (int i = 0; i < TERN_COUNT(lists); i++) {
        for (const operation *o = lists[i]; o->name; o++) {
            if (o->name[0] == name[0] && strcmp(o->name, name) == 0) {
                return o;
            }
        }
    }
    return NULL;
}

static int index_of(const decoder *d, const value *v) {
    return (int)(v - d->values);
}

/* Returns the index of the first operand that is in braces, or NONE. */
static int take_operands(decoder *d, instruction *in) {
    int addresses = 0;
    int first_vector = NONE;
    while (peek(d) != ';') {
        if (take(d, '{') && first_vector == NONE) {
            first_vector = in->operand_count;
        }
        bool is_address = take(d, '[');
        if (in->operand_count == MOST_OPERANDS || addresses + is_address > TERN_COUNT(in->offsets)) {
            REJECT(d, "there are too many operands");
        }
        in->operands[in->operand_count++] = index_of(d, take_value(d));
        if (is_address) {
            in->offsets[addresses++] = take(d, '+') ? take_number(d) : 0;
        }
        take(d, ']');
        take(d, '}');
        take(d, ',');
    }
    return first_vector;
}

static void take_instruction(decoder *d, const char *mnemonic, instruction *in) {
    char name[2 * LONGEST_WORD];
    char label[LONGEST_WORD];
    name_operation(mnemonic, in, name);
    const operation *found = find_operation(name);
    if (!found) {
        REJECT(d, "the instruction %s is unknown", mnemonic);
    }
    if (found->flow == FLOW_BRANCH) {
        take_word(d, label);
        in->target = index_of(d, label_named(d, label));
    }
    int vector = take_operands(d, in);
    if (vector != NONE && strncmp(name, "mov_", 4) == 0) {
        char packing[LONGEST_WORD];
        snprintf(packing, sizeof packing, "%s_%.8s", vector == 0 ? "unpack" : "pack", name + 4);
        found = in->operand_count == 3 ? find_operation(packing) : NULL;
        if (!found) {
            REJECT(d, "that form of %s is unknown", mnemonic);
        }
    }
    in->operation = *found;
    in->run = found->run;
    if (strncmp(name, "ld_", 3) == 0) {
        in->operation.results = in->elements;
    }
}

static void take_body(decoder *d) {
    ptx_kernel *k = d->kernel;
    int sm = ptx_target(d->module);
    int version = ptx_version(d->module);
    int room = 0;
    while (!take(d, '{')) {
        d->at++;
    }
    for (int depth = 1; depth > 0;) {
        char word[LONGEST_WORD];
        char mark = peek(d);
        if (strchr("{};", mark)) {
            depth += (mark == '{') - (mark == '}');
            d->at++;
            continue;
        }
        instruction in = {.guard = NONE, .line = d->line};
        if (take(d, '@')) {
            in.negated = take(d, '!');
            in.guard = index_of(d, take_value(d));
        }
        take_word(d, word);
        if (take(d, ':')) {
            label_named(d, word)->label = k->code_count;
        } else if (strcmp(word, ".reg") == 0) {
            declare_registers(d);
        } else if (strcmp(word, ".shared") == 0 || strcmp(word, ".pragma") == 0) {
            d->at = strchrnul(d->at, ';');
        } else {
            take_instruction(d, word, &in);
            if (in.operation.sm > sm) {
                REJECT(d, "%s needs sm_%d, but the module is for sm_%d", word, in.operation.sm, sm);
            }
            if (in.operation.version > version) {
                REJECT(d, "%s needs PTX %d.%d, but the module is older", word, in.operation.version / 10,
                       in.operation.version % 10);
            }
            if (k->code_count == room) {
                k->code = reallocarray(k->code, (size_t)(room = 2 * room + 256), sizeof in);
            }
            k->code[k->code_count++] = in;
        }
    }
    for (instruction *in = k->code; in < k->code + k->code_count; in++) {
        if (in->operation.flow != FLOW_BRANCH) {
            continue;
        }
        const value *label = &d->values[in->target];
        if (label->label == NONE) {
            REJECT(d, "there is no label '%s'", label->name);
        }
        in->target = label->label;
    }
}

/* ---- Rows ---- */

static void note_use(value *v, int at, bool always_sets) {
    if (v->first == NONE) {
        v->first = at;
        v->set_first = always_sets;
    }
    v->last = at;
}

static void find_lifetimes(const decoder *d) {
    for (int at = 0; at < d->kernel->code_count; at++) {
        const instruction *in = &d->kernel->code[at];
        if (in->guard != NONE) {
            note_use(&d->values[in->guard], at, false);
        }
        for (int i = in->operand_count - 1; i >= 0; i--) {
            note_use(&d->values[in->operands[i]], at, i < in->operation.results && in->guard == NONE);
        }
    }
}

/* A compiler names a new register for every result. Those that live within one basic block share rows, which keeps
 * the register file in the host's cache. */
typedef struct free_rows {
    int rows[2][MOST_NAMES / 2], counts[2]; /* By whether they are wide. */
} free_rows;

static bool is_temporary(const value *v, const basic_block *block) {
    return v->set_first && v->first >= block->first && v->last < block->end;
}

static int row_for(ptx_kernel *k, value *v, const basic_block *block, free_rows *spare) {
    if (v->row != NONE) {
        return v->row;
    }
    if (is_temporary(v, block) && spare->counts[v->wide]) {
        return v->row = spare->rows[v->wide][--spare->counts[v->wide]];
    }
    v->row = k->row_count;
    k->row_count += v->wide ? 2 : 1;
    return v->row;
}

static void give_out_rows(const decoder *d) {
    ptx_kernel *k = d->kernel;
    free_rows *spare = calloc(1, sizeof *spare);
    for (const basic_block *block = k->blocks; block < k->blocks + k->block_count; block++) {
        for (int at = block->first; at < block->end; at++) {
            instruction *in = &k->code[at];
            value *used[MOST_OPERANDS];
            int count = in->operand_count;
            if (in->guard != NONE) {
                in->guard = row_for(k, &d->values[in->guard], block, spare);
            }
            for (int i = 0; i < count; i++) {
                used[i] = &d->values[in->operands[i]];
                in->operands[i] = row_for(k, used[i], block, spare);
                if (i < in->operation.results) {
                    in->wide[i] = used[i]->wide;
                }
            }
            for (int i = 0; i < count; i++) {
                if (used[i]->last != at || !is_temporary(used[i], block)) {
                    continue;
                }
                spare->rows[used[i]->wide][spare->counts[used[i]->wide]++] = used[i]->row;
                used[i]->last = NONE;
            }
        }
    }
    k->row_count++; /* So that any operand can be read as a wide one. */
    free(spare);
}

static void fill_registers(const decoder *d) {
    ptx_kernel *k = d->kernel;
    size_t rows = (size_t)k->row_count;
    k->registers = aligned_alloc(sizeof(row), WARPS * rows * sizeof(row));
    for (size_t i = 0; i < rows; i++) {
        EACH_LANE (lane) {
            k->registers[i][lane] = JUNK;
        }
    }
    for (const value *v = d->values; v < d->values + d->value_count; v++) {
        if (!v->is_constant || v->row == NONE) {
            continue;
        }
        EACH_LANE (lane) {
            k->registers[v->row][lane] = (uint32_t)v->constant;
        }
        EACH_LANE (lane) {
            k->registers[v->row + 1][lane] = (uint32_t)(v->constant >> 32);
        }
    }
    for (size_t i = 1; i < WARPS; i++) {
        memcpy(k->registers + i * rows, k->registers, rows * sizeof(row));
    }
}

/* ---- Kernels ---- */

ptx_kernel *ptx_decode(const char *module, const char *name) {
    static const char *const specials[SPECIAL_COUNT] = {"%tid.x", "%laneid", "%ctaid.x", "%nctaid.x"};
    char heading[LONGEST_WORD];
    ptx_kernel *k = calloc(1, sizeof *k);
    decoder d = {.module = module, .line = 1, .kernel = k, .values = malloc(MOST_NAMES / 2 * sizeof(value))};
    k->signature.name = strdup(name);
    int length = snprintf(heading, sizeof heading, ".entry %s(", name);
    d.at = strstr(module, heading) + length;
    for (const char *at = module; (at = strchr(at, '\n')) && at < d.at; at++) {
        d.line++;
    }
    hcreate_r(MOST_NAMES, &d.names);
    for (int i = 0; i < SPECIAL_COUNT; i++) {
        declare(&d, specials[i], false)->row = k->row_count++;
    }
    declare(&d, "_", false);

    declare_parameters(&d);
    take_body(&d);
    find_basic_blocks(k);
    find_lifetimes(&d);
    give_out_rows(&d);
    fill_registers(&d);

    hdestroy_r(&d.names);
    for (int i = 0; i < d.value_count; i++) {
        free(d.values[i].name);
    }
    free(d.values);
    return k;
}

const ptx_signature *ptx_signature_of(const ptx_kernel *kernel) {
    return &kernel->signature;
}
