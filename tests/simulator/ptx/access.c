/* Loads, stores and asynchronous copies, each checked before it happens. */
#include "machine.h"

#include <stdio.h>
#include <string.h>

enum { BANK_ROW_BYTES = 128 };

/* A tag is a phase, above a thread's index or one of these. A writer's tag of 0 is a word that nothing has written. */
enum { TAG_BITS = 8, SEVERAL_THREADS = 0xfe, IN_FLIGHT = 0xff };

typedef uint32_t words __attribute__((ext_vector_type(4), aligned(4)));
typedef words tags;
typedef int32_t verdicts __attribute__((ext_vector_type(4)));

static int access_bytes(const instruction *in) {
    return in->element_bytes * in->elements;
}

/* ---- Moving data between lanes and memory ---- */

/* Four words for each of four lanes become four lanes of each of four registers, and back. */
static inline void transpose(words x[4]) {
    words low[] = {__builtin_shufflevector(x[0], x[1], 0, 4, 1, 5), __builtin_shufflevector(x[2], x[3], 0, 4, 1, 5)};
    words high[] = {__builtin_shufflevector(x[0], x[1], 2, 6, 3, 7), __builtin_shufflevector(x[2], x[3], 2, 6, 3, 7)};
    x[0] = __builtin_shufflevector(low[0], low[1], 0, 1, 4, 5);
    x[1] = __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7);
    x[2] = __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5);
    x[3] = __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7);
}

/* The loads and stores of a product's main loop are all of this kind. */
static bool moves_whole_quads(const warp *w, const instruction *in) {
    return w->mask == ALL_LANES && in->elements == 4 && in->element_bytes == 4;
}

static void load_quads(warp *w, const instruction *in, char *const *places) {
    uint32_t *results[] = {operand(w, in, 0), operand(w, in, 1), operand(w, in, 2), operand(w, in, 3)};
    for (int lane = 0; lane < LANES; lane += 4) {
        words x[4];
        for (int i = 0; i < 4; i++) {
            x[i] = *(const words *)places[lane + i];
        }
        transpose(x);
        for (int i = 0; i < 4; i++) {
            *(words *)&results[i][lane] = x[i];
        }
    }
}

static void store_quads(const warp *w, const instruction *in, char *const *places) {
    const uint32_t *sources[] = {operand(w, in, 1), operand(w, in, 2), operand(w, in, 3), operand(w, in, 4)};
    for (int lane = 0; lane < LANES; lane += 4) {
        words x[4];
        for (int i = 0; i < 4; i++) {
            x[i] = *(const words *)&sources[i][lane];
        }
        transpose(x);
        for (int i = 0; i < 4; i++) {
            *(words *)places[lane + i] = x[i];
        }
    }
}

static void load_lanes(warp *w, const instruction *in, char *const *places) {
    if (moves_whole_quads(w, in)) {
        load_quads(w, in, places);
        return;
    }
    for (int i = 0; i < in->elements; i++) {
        uint32_t *result = operand(w, in, i);
        int at = i * in->element_bytes;
        int spare_bits = 64 - 8 * in->element_bytes;
        if (in->element_bytes == 4 && !in->wide[i]) {
            EACH_ACTIVE_LANE (lane, w->mask) {
                memcpy(&result[lane], places[lane] + at, 4);
            }
            continue;
        }
        EACH_ACTIVE_LANE (lane, w->mask) {
            uint64_t x = 0;
            memcpy(&x, places[lane] + at, (size_t)in->element_bytes);
            if (in->is_signed) {
                x = (uint64_t)((int64_t)(x << spare_bits) >> spare_bits);
            }
            result[lane] = (uint32_t)x;
            if (in->wide[i]) {
                result[LANES + lane] = (uint32_t)(x >> 32);
            }
        }
    }
}

static void store_lanes(const warp *w, const instruction *in, char *const *places) {
    if (moves_whole_quads(w, in)) {
        store_quads(w, in, places);
        return;
    }
    for (int i = 0; i < in->elements; i++) {
        const uint32_t *source = operand(w, in, 1 + i);
        int at = i * in->element_bytes;
        EACH_ACTIVE_LANE (lane, w->mask) {
            uint32_t x[] = {source[lane], source[LANES + lane]};
            if (in->element_bytes == 4) {
                memcpy(places[lane] + at, x, 4);
            } else {
                memcpy(places[lane] + at, x, (size_t)in->element_bytes);
            }
        }
    }
}

/* ---- Parameters ---- */

static void load_parameter(warp *w, const instruction *in) {
    const uint32_t *addresses = operand(w, in, in->elements);
    const char *parameters = w->grid->launch->parameters;
    uint32_t first = addresses[__builtin_ctz(w->mask)];
    uint32_t differences = 0;
    char *places[LANES];
    EACH_LANE (lane) {
        differences |= addresses[lane] ^ first;
    }
    EACH_ACTIVE_LANE (lane, differences ? w->mask : 1) {
        uint32_t at = addresses[lane] + (uint32_t)in->offsets[0];
        if (at % (uint32_t)access_bytes(in)) {
            FAULT(w, in, "a misaligned parameter at byte %u", at);
        }
        if (at >= (uint32_t)w->grid->kernel->signature.parameter_bytes) {
            FAULT(w, in, "a read past the parameters");
        }
        places[lane] = (char *)parameters + at;
    }
    if (differences) {
        load_lanes(w, in, places);
        return;
    }
    w->mask = 1; /* One lane loads for all. */
    load_lanes(w, in, places);
    for (int i = 0; i < in->elements; i++) {
        for (int part = 0; part <= in->wide[i]; part++) {
            uint32_t *result = w->registers[in->operands[i] + part];
            uint32_t x = result[0];
            EACH_LANE (lane) {
                result[lane] = x;
            }
        }
    }
}

/* ---- Global memory ---- */

typedef enum global_use { COHERENT_READ, READ_ONLY_READ, WRITE } global_use;

static void count_sectors(warp *w, char *const *places, uint32_t mask, sector_use use) {
    uintptr_t sectors[LANES];
    int count = 0;
    EACH_ACTIVE_LANE (lane, mask) {
        uintptr_t sector = (uintptr_t)places[lane] / SECTOR_BYTES;
        int i = count;
        while (i > 0 && sectors[i - 1] != sector) {
            i--;
        }
        if (i == 0) {
            sectors[count++] = sector;
        }
    }
    w->grid->counts->sectors += count;
    for (int i = 0; i < count; i++) {
        int wait = use_sector(w->grid, sectors[i], use, w->clock.now);
        w->clock.memory_wait = (int)tern_max(w->clock.memory_wait, wait);
    }
}

static const ptx_region *region_of(const warp *w, const instruction *in, uint64_t address, uint64_t bytes) {
    grid *g = w->grid;
    if (!g->region || address - g->region->start >= g->region->size) {
        g->region = g->launch->find_region(address);
    }
    if (g->region && address + bytes <= g->region->start + g->region->size) {
        return g->region;
    }
    fprintf(stderr, "CUDA simulator: %s, line %d: an illegal address\n", g->kernel->signature.name, in->line);
    longjmp(g->on_illegal_address, 1);
}

/* The read-only cache never sees writes, so one launch may not both write some bytes and read them through it. */
static inline bool stamp_bytes(uint16_t *stamps, int bytes, uint16_t own) {
    bool clash = false;
    for (int i = 0; i < (bytes + 1) / 2; i++) {
        clash |= stamps[i] == (own ^ 1);
        stamps[i] = own;
    }
    return !clash;
}

static void locate_global(warp *w, const instruction *in, int index, int offset, int bytes, uint32_t mask,
                          global_use use, char **places) {
    const uint32_t *addresses = operand(w, in, index);
    uint16_t stamp = w->grid->launch->stamp + (use == WRITE);
    EACH_ACTIVE_LANE (lane, mask) {
        uint64_t address = (addresses[lane] | (uint64_t)addresses[LANES + lane] << 32) + (uint64_t)offset;
        if (address & (uint64_t)(bytes - 1)) {
            FAULT(w, in, "a misaligned access of %d bytes of global memory", bytes);
        }
        const ptx_region *region = region_of(w, in, address, (uint64_t)bytes);
        uint16_t *stamps = &region->stamps[(address - region->start) / 2];
        bool is_checked = use != COHERENT_READ && address % 2 == 0; /* A stamp covers two bytes, and is the first's. */
        if (is_checked && !(bytes == 16 ? stamp_bytes(stamps, 16, stamp) : stamp_bytes(stamps, bytes, stamp))) {
            FAULT(w, in, "the launch writes memory that it also reads through the read-only cache");
        }
        if (use == COHERENT_READ && w->grid->handover.has_unfenced_atomic && *stamps == stamp + 1) {
            FAULT(w, in, "a block reads what this launch wrote, with no fence after its atomic increment");
        }
        places[lane] = region->bytes + (address - region->start);
    }
    if (w->grid->launch->counts_traffic) {
        sector_use reading = in->operation.skips_l1 ? READ_PAST_L1 : READ_THROUGH_L1;
        count_sectors(w, places, mask, use == WRITE ? WRITE_SECTOR : reading);
    }
}

static void load_global_as(warp *w, const instruction *in, global_use use) {
    char *places[LANES];
    locate_global(w, in, in->elements, in->offsets[0], access_bytes(in), w->mask, use, places);
    load_lanes(w, in, places);
}

static void load_global(warp *w, const instruction *in) {
    load_global_as(w, in, COHERENT_READ);
}
static void load_read_only(warp *w, const instruction *in) {
    load_global_as(w, in, READ_ONLY_READ);
}

static void store_global(warp *w, const instruction *in) {
    char *places[LANES];
    locate_global(w, in, 0, in->offsets[0], access_bytes(in), w->mask, WRITE, places);
    store_lanes(w, in, places);
    w->grid->handover.writers[w->first_thread / LANES] |= w->mask;
    w->grid->handover.unfenced[w->first_thread / LANES] |= w->mask;
}

/* Blocks run one after another here, so a missing fence would change no result. Instead the protocol is checked: a
 * block counts itself with an atomic increment only after its writes are fenced (release), and reads what others wrote
 * only after a further fence (acquire). A fence covers its thread's writes, and all from before the last barrier. */
static void order_memory(warp *w, const instruction *in) {
    (void)in;
    handover *h = &w->grid->handover;
    h->unfenced[w->first_thread / LANES] &= ~w->mask;
    h->has_older_unfenced = false;
    h->has_unfenced_atomic = false;
}

void pass_barrier(handover *h) {
    for (int i = 0; i < WARPS; i++) {
        h->has_older_unfenced = h->has_older_unfenced || h->unfenced[i] != 0;
        h->writers[i] = 0;
        h->unfenced[i] = 0;
    }
}

static void check_release(const warp *w, const instruction *in) {
    const handover *h = &w->grid->handover;
    for (int i = 0; i < WARPS; i++) {
        uint32_t own_lanes = i == w->first_thread / LANES ? w->mask : 0;
        if (h->has_older_unfenced || h->unfenced[i] != 0 || (h->writers[i] & ~own_lanes) != 0) {
            FAULT(w, in, "an atomic increment comes before a fence and a barrier have published the block's writes");
        }
    }
}

static void atomic_increment(warp *w, const instruction *in) {
    check_release(w, in);
    w->grid->handover.has_unfenced_atomic = true;
    char *places[LANES];
    locate_global(w, in, 1, in->offsets[0], 4, w->mask, WRITE, places);
    EACH_ACTIVE_LANE (lane, w->mask) {
        uint32_t *word = (uint32_t *)places[lane];
        uint32_t earlier = *word;
        *word = earlier >= operand(w, in, 2)[lane] ? 0 : earlier + 1;
        operand(w, in, 0)[lane] = earlier;
    }
}

static void atomic_max(warp *w, const instruction *in) {
    char *places[LANES];
    locate_global(w, in, 0, in->offsets[0], 4, w->mask, WRITE, places);
    EACH_ACTIVE_LANE (lane, w->mask) {
        uint32_t *word = (uint32_t *)places[lane];
        uint32_t x = operand(w, in, 1)[lane];
        if (x > *word) {
            *word = x;
        }
    }
}

/* ---- Shared memory ---- */

typedef enum shared_use { READ_BY_THREAD, READ_BY_WARP, WRITE_NOW, WRITE_LATER } shared_use;

/* The banks serve 128 bytes at a time: to a whole warp, or to a half or a quarter of it if the accesses are wide.
 * Lanes that want the same address share it. */
static void count_conflicts(const warp *w, const uint32_t *addresses, uint32_t mask, int bytes) {
    uint32_t unit = bytes < 4 ? 4 : (uint32_t)bytes;
    uint32_t together = BANK_ROW_BYTES / unit;
    bool in_pairs = unit > 4; /* A wide access takes half of the passes if each two lanes want the same. */
    EACH_LANE (lane) {
        in_pairs = in_pairs && addresses[lane] == addresses[lane ^ 1];
    }
    for (uint32_t first = 0; first < LANES; first += together) {
        uint32_t wanted[LANES][LANES];
        uint32_t lanes = mask & ALL_LANES >> (LANES - together) << first;
        int counts[LANES] = {0};
        int passes = 1;
        EACH_ACTIVE_LANE (lane, lanes) {
            uint32_t place = addresses[lane] / unit;
            uint32_t bank = place & (together - 1);
            int i = counts[bank];
            while (i > 0 && wanted[bank][i - 1] != place) {
                i--;
            }
            if (i == 0) {
                wanted[bank][counts[bank]++] = place;
            }
            if (counts[bank] > passes) {
                passes = counts[bank];
            }
        }
        w->grid->counts->conflicts += passes - 1;
        bool joins_earlier_pass = in_pairs && first / together % 2 == 1;
        if (lanes != 0 && !joins_earlier_pass) {
            w->grid->counts->shared_passes += passes;
        }
    }
}

static _Noreturn void explain_hazard(const warp *w, const instruction *in, uint32_t word, uint32_t own, bool writes) {
    uint32_t writer = w->grid->shared->writers[word];
    if (writer == IN_FLIGHT) {
        FAULT(w, in, "shared memory at byte %u awaits an asynchronous copy", 4 * word);
    }
    if (!writer && !writes) {
        FAULT(w, in, "a read of unwritten shared memory at byte %u", 4 * word);
    }
    FAULT(w, in, "a race: thread %u %s shared memory at byte %u, which another has used since the last barrier",
          own % (1 << TAG_BITS), writes ? "writes" : "reads", 4 * word);
}

/* Looks at four words at a time, of which `used` picks those that the access covers. */
static inline void track_shared(const warp *w, const instruction *in, uint32_t word, verdicts used, uint32_t own,
                                shared_use use) {
    shared_memory *shared = w->grid->shared;
    tags *writers = (tags *)&shared->writers[word];
    tags *readers = (tags *)&shared->readers[word];
    uint32_t now = shared->phase << TAG_BITS;
    bool writes = use >= WRITE_NOW;
    verdicts other_wrote = (*writers >= now) & (*writers != own); /* Older tags are smaller. */
    verdicts other_read = (*readers >= now) & (*readers != own);
    verdicts wrong = used & (other_wrote | (*writers == IN_FLIGHT) | (writes ? other_read : *writers == 0));
    if (__builtin_reduce_min(wrong)) {
        for (uint32_t i = 0; i < 4; i++) {
            if (wrong[i]) {
                explain_hazard(w, in, word + i, own, writes);
            }
        }
    }
    tags *latest = writes ? writers : readers;
    tags tag = use == WRITE_LATER ? IN_FLIGHT : own;
    if (!writes) {
        tag = ((tags)other_read & (now | SEVERAL_THREADS)) | ((tags)~other_read & tag);
    }
    *latest = ((tags)used & tag) | ((tags)~used & *latest);
}

/* Once several threads have read four words, any write before the next barrier aborts. So later reads of them need no
 * check, and in a product that is most of them. */
static inline bool is_settled(const shared_memory *shared, uint32_t address, uint32_t now) {
    uint64_t readers[2];
    uint64_t several = (now | SEVERAL_THREADS) * 0x100000001U;
    memcpy(readers, &shared->readers[address / 4], sizeof readers);
    return readers[0] == several && readers[1] == several;
}

static inline __attribute__((always_inline)) void
use_shared(const warp *w, const instruction *in, const uint32_t *addresses, uint32_t mask, int bytes, shared_use use) {
    const shared_memory *shared = w->grid->shared;
    uint32_t now = shared->phase << TAG_BITS;
    uint32_t all_bits = 0;
    uint32_t highest = 0;
    EACH_LANE (lane) {
        uint32_t address = mask & 1U << lane ? addresses[lane] : 0;
        all_bits |= address;
        highest = address > highest ? address : highest;
    }
    if (all_bits % (uint32_t)bytes) {
        FAULT(w, in, "a misaligned access of %d bytes of shared memory", bytes);
    }
    if (highest >= (uint32_t)w->grid->shared_bytes) {
        FAULT(w, in, "an access past the end of shared memory, at byte %u", highest);
    }
    verdicts used = (verdicts){0, 4, 8, 12} < bytes;
    EACH_ACTIVE_LANE (lane, mask) {
        if (use <= READ_BY_WARP && is_settled(shared, addresses[lane], now)) {
            continue;
        }
        uint32_t user = use == READ_BY_WARP ? SEVERAL_THREADS : w->first_thread + lane;
        track_shared(w, in, addresses[lane] / 4, used, now | user, use);
    }
    if (w->grid->launch->counts_traffic) {
        count_conflicts(w, addresses, mask, bytes);
    }
}

void read_shared_for_warp(warp *w, const instruction *in, const uint32_t *addresses, uint32_t mask) {
    use_shared(w, in, addresses, mask, 16, READ_BY_WARP);
}

void write_shared_for_warp(warp *w, const instruction *in, const uint32_t *addresses) {
    use_shared(w, in, addresses, ALL_LANES, 16, WRITE_NOW);
}

static inline void locate_shared(const warp *w, const instruction *in, int index, uint32_t *restrict addresses,
                                 char **restrict places) {
    const uint32_t *bases = operand(w, in, index);
    const uint32_t offset = (uint32_t)in->offsets[0];
    char *start = w->grid->shared->bytes;
    EACH_LANE (lane) {
        addresses[lane] = bases[lane] + offset;
    }
    EACH_LANE (lane) {
        places[lane] = start + addresses[lane];
    }
}

static void load_shared(warp *w, const instruction *in) {
    row addresses;
    char *places[LANES];
    locate_shared(w, in, in->elements, addresses, places);
    use_shared(w, in, addresses, w->mask, access_bytes(in), READ_BY_THREAD);
    load_lanes(w, in, places);
}

static void store_shared(warp *w, const instruction *in) {
    row addresses;
    char *places[LANES];
    locate_shared(w, in, 0, addresses, places);
    use_shared(w, in, addresses, w->mask, access_bytes(in), WRITE_NOW);
    store_lanes(w, in, places);
}

/* ---- Asynchronous copies ---- */

/* The bytes move at once, but nothing may touch them until the matching wait. Those past the source's size are zero. */
static void start_copy(warp *w, const instruction *in) {
    if (w->copy_count == MOST_PENDING_COPIES) {
        FAULT(w, in, "too many copies are in flight");
    }
    pending_copy *copy = &w->copies[w->copy_count++];
    const uint32_t *sizes = operand(w, in, in->operand_count - 1);
    char *targets[LANES];
    char *sources[LANES];
    uint32_t reading = 0;
    copy->mask = w->mask;
    copy->bytes = (int)operand(w, in, 2)[0];
    copy->group = w->committed_groups;
    locate_shared(w, in, 0, copy->addresses, targets);
    use_shared(w, in, copy->addresses, w->mask, copy->bytes, WRITE_LATER);
    EACH_ACTIVE_LANE (lane, w->mask) {
        if (sizes[lane] > (uint32_t)copy->bytes) {
            FAULT(w, in, "the source of a copy is larger than its target");
        }
        if (sizes[lane]) {
            reading |= 1U << lane;
        }
        if (sizes[lane] < (uint32_t)copy->bytes) {
            memset(targets[lane], 0, (size_t)copy->bytes);
        }
    }
    locate_global(w, in, 1, in->offsets[1], copy->bytes, reading, READ_ONLY_READ, sources);
    EACH_ACTIVE_LANE (lane, reading) {
        memcpy(targets[lane], sources[lane], sizes[lane]);
    }
}

static void commit_copies(warp *w, const instruction *in) {
    (void)in;
    w->committed_groups++;
}

/* A copy then counts as its thread's write, so other threads still need a barrier to see it. */
static void finish_copies_before(warp *w, int group) {
    shared_memory *shared = w->grid->shared;
    int done = 0;
    for (; done < w->copy_count && w->copies[done].group < group; done++) {
        const pending_copy *copy = &w->copies[done];
        EACH_ACTIVE_LANE (lane, copy->mask) {
            for (int word = 0; word < copy->bytes / 4; word++) {
                shared->writers[copy->addresses[lane] / 4 + word] =
                    shared->phase << TAG_BITS | (w->first_thread + lane);
            }
        }
    }
    w->copy_count -= done;
    memmove(w->copies, w->copies + done, (size_t)w->copy_count * sizeof *w->copies);
}

static void wait_for_group(warp *w, const instruction *in) {
    finish_copies_before(w, w->committed_groups - (int)operand(w, in, 0)[0]);
}

static void wait_for_all(warp *w, const instruction *in) {
    (void)in;
    finish_copies_before(w, ++w->committed_groups);
}

#define AMPERE .sm = 80, .version = 70
#define START_COPY .run = start_copy, .kind = PTX_global, .waiting = ARRIVES_LATER, AMPERE
#define STEER_COPIES .kind = PTX_control, .whole_warp = true, AMPERE

/* The decoder takes the vector and the type off the names of loads and stores. */
const operation memory_operations[] = {
    {.name = "ld_param", .run = load_parameter, .kind = PTX_move},
    {.name = "ld_global", .run = load_global, .kind = PTX_global},
    {.name = "ld_global_nc", .run = load_read_only, .kind = PTX_global},
    {.name = "ld_global_cg", .run = load_global, .kind = PTX_global, .skips_l1 = true},
    {.name = "atom_global_inc_u32", .run = atomic_increment, .kind = PTX_global, .results = 1},
    {.name = "membar_gl", .run = order_memory, .kind = PTX_control, .waiting = WAITS_FOR_L2},
    {.name = "st_global", .run = store_global, .kind = PTX_global},
    {.name = "red_global_max_u32", .run = atomic_max, .kind = PTX_global},
    {.name = "ld_shared", .run = load_shared, .kind = PTX_shared},
    {.name = "st_shared", .run = store_shared, .kind = PTX_shared},
    {.name = "cp_async_ca_shared_global", START_COPY},
    {.name = "cp_async_cg_shared_global", START_COPY, .skips_l1 = true},
    {.name = "cp_async_commit_group", .run = commit_copies, STEER_COPIES},
    {.name = "cp_async_wait_group", .run = wait_for_group, STEER_COPIES, .waiting = WAITS_FOR_COPIES},
    {.name = "cp_async_wait_all", .run = wait_for_all, STEER_COPIES, .waiting = WAITS_FOR_COPIES},
    {0}};
