/* A content-addressed store with reference counting. Each block keeps its entries sorted, for a binary search. */
#include "plan/store.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct tern_store {
    pthread_mutex_t lock;
    atomic_int member_count;
    atomic_int members_so_far;
    tern_weight_block *blocks;
    int block_count;
};

tern_store *tern_store_create(void) {
    tern_store *store = calloc(1, sizeof *store);
    if (store) {
        store->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    }
    return store;
}

int tern_store_join(tern_store *store) {
    atomic_fetch_add(&store->member_count, 1);
    return atomic_fetch_add(&store->members_so_far, 1);
}

void tern_store_leave(tern_store *store) {
    bool was_last = atomic_fetch_sub(&store->member_count, 1) == 1;
    if (was_last) {
        pthread_mutex_destroy(&store->lock);
        free(store);
    }
}

void tern_store_lock(tern_store *store) {
    pthread_mutex_lock(&store->lock);
}

void tern_store_unlock(tern_store *store) {
    pthread_mutex_unlock(&store->lock);
}

const tern_weight_block *tern_store_blocks(const tern_store *store) {
    return store->blocks;
}

bool tern_store_is_empty(const tern_store *store) {
    return store->blocks == NULL;
}

static int by_key(const void *a, const void *b) {
    return memcmp(a, b, sizeof(tern_digest));
}

/* Sets the pack's block and entry, or leaves them NULL. */
static void look_up(const tern_store *store, tern_pack *pack) {
    pack->block = NULL;
    pack->entry = NULL;
    for (tern_weight_block *block = store->blocks; block && !pack->entry; block = block->next) {
        pack->entry = bsearch(&pack->key, block->entries, (size_t)block->entry_count, sizeof *block->entries, by_key);
        pack->block = pack->entry ? block : NULL;
    }
}

bool tern_store_holds(const tern_store *store, tern_digest key) {
    tern_pack pack = {.key = key};
    look_up(store, &pack);
    return pack.entry != NULL;
}

/* For each pack, whether it is neither in the store nor earlier in the list. */
static const bool *find_missing(tern_job *job, const tern_store *store, const tern_pack *packs, int count) {
    bool *is_missing = TERN_NEW(job, bool, count);
    tern_table earlier = {0};
    for (int i = 0; i < count; i++) {
        const tern_digest *key = &packs[i].key;
        bool is_first = tern_table_add(job, &earlier, key, sizeof *key, &is_missing[i]) == &is_missing[i];
        is_missing[i] = is_first && !tern_store_holds(store, *key);
    }
    return is_missing;
}

size_t tern_store_missing_bytes(tern_job *job, const tern_store *store, const tern_pack *packs, int count) {
    const bool *is_missing = find_missing(job, store, packs, count);
    size_t bytes = 0;
    for (int i = 0; i < count; i++) {
        bytes += is_missing[i] ? packs[i].bytes : 0;
    }
    return bytes;
}

/* Adds a block with an entry for each new pack. They lie in the list's order, which is the order that a run reads. */
static tern_weight_block *add_block(tern_job *job, const tern_lease *lease, const tern_pack *packs, int count,
                                    int new_count) {
    tern_weight_block *block = calloc(1, sizeof *block + (size_t)new_count * sizeof *block->entries);
    if (!block) {
        tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate a list of %d weights", new_count);
    }
    for (const tern_pack *pack = packs; pack < packs + count; pack++) {
        if (!pack->is_new) {
            continue;
        }
        block->entries[block->entry_count] = (tern_store_entry){.key = pack->key, .offset = block->bytes};
        block->entry_count++;
        if (pack->is_for_library) {
            block->library_bytes += pack->bytes;
        } else {
            block->bytes += pack->bytes;
        }
    }
    qsort(block->entries, (size_t)block->entry_count, sizeof *block->entries, by_key);
    block->maker = lease->member;
    block->next = lease->store->blocks;
    lease->store->blocks = block;
    lease->store->block_count++;
    return block;
}

bool tern_lease_holds(const tern_lease *lease, const tern_weight_block *block) {
    for (int i = 0; i < lease->block_count; i++) {
        if (lease->blocks[i] == block) {
            return true;
        }
    }
    return false;
}

/* Makes room for one more block, so that nothing can fail between adding it to the store and leasing it. */
static void grow_lease(tern_job *job, tern_lease *lease) {
    size_t most_blocks = (size_t)lease->store->block_count + 1;
    tern_weight_block **room = realloc(lease->blocks, most_blocks * sizeof(tern_weight_block *));
    if (!room) {
        tern_stop(job, TERN_OUT_OF_MEMORY, "could not allocate a list of %zu blocks of weights", most_blocks);
    }
    lease->blocks = room;
}

static void hold(tern_lease *lease, tern_weight_block *block) {
    if (block && !tern_lease_holds(lease, block)) {
        block->lease_count++;
        lease->blocks[lease->block_count] = block;
        lease->block_count++;
    }
}

/* Returns how many packs, from the first, have their new ones in one block. `new_count` gets the number of those. */
static int fill_one_block(const tern_lease *lease, const tern_pack *packs, int count, int *new_count) {
    size_t bytes = 0;
    *new_count = 0;
    for (int i = 0; i < count; i++) {
        if (!packs[i].is_new) {
            continue;
        }
        bytes += packs[i].bytes;
        if (lease->most_block_bytes > 0 && bytes > lease->most_block_bytes && *new_count > 0) {
            return i;
        }
        *new_count += 1;
    }
    return count;
}

tern_weight_block *tern_store_place(tern_job *job, tern_lease *lease, tern_pack *packs, int count) {
    const bool *is_missing = find_missing(job, lease->store, packs, count);
    for (int i = 0; i < count; i++) {
        packs[i].is_new = is_missing[i];
    }

    tern_weight_block *added = NULL;
    for (int first = 0; first < count;) {
        int new_count;
        int taken = fill_one_block(lease, packs + first, count - first, &new_count);
        grow_lease(job, lease);
        if (new_count > 0) {
            added = add_block(job, lease, packs + first, taken, new_count);
            hold(lease, added);
        }
        first += taken;
    }

    for (int i = 0; i < count; i++) {
        look_up(lease->store, &packs[i]);
        hold(lease, packs[i].block);
    }
    return added;
}

void tern_lease_abandon(const tern_lease *lease) {
    for (int i = 0; i < lease->block_count; i++) {
        lease->blocks[i]->is_abandoned = true;
    }
}

static void remove_block(tern_store *store, tern_weight_block *block) {
    tern_weight_block **link = &store->blocks;
    while (*link != block) {
        link = &(*link)->next;
    }
    *link = block->next;
    store->block_count--;
    for (int i = 0; i < block->entry_count; i++) {
        free(block->entries[i].library_memory);
    }
    free(block);
}

void tern_lease_end(tern_lease *lease, void (*free_memory)(void *context, tern_weight_block *block), void *context) {
    for (int i = 0; i < lease->block_count; i++) {
        tern_weight_block *block = lease->blocks[i];
        block->lease_count--;
        if (block->lease_count > 0) {
            continue;
        }
        if (free_memory) {
            free_memory(context, block);
        }
        remove_block(lease->store, block);
    }
    free(lease->blocks);
    lease->blocks = NULL;
    lease->block_count = 0;
}
