/* The store of packed weights: read-only memory on one device, which plans and engines share.
 *
 * A *pack* is one layer's weights in the layout that a kernel reads, or one constant. Its key is a digest of both its
 * contents and its layout, so two plans that would pack the same bytes find the same entry. The packs that a plan is
 * the first to need go into a new *block*, which is one allocation, or into several if the lease limits their size. A
 * plan holds a *lease* on each block that it reads, and a block is freed with its last lease.
 *
 *     block 1  | conv1 | conv2 | fc | anchors for 640x640 |    leased by plans 0 and 1
 *     block 2  | anchors for 320x320 |                         leased by plan 1
 *
 * Runs never touch the store itself. Every other call needs its lock, unless its comment says otherwise. */
#ifndef TERN_PLAN_STORE_H
#define TERN_PLAN_STORE_H

#include "base/digest.h"

typedef struct tern_store tern_store;

typedef struct tern_store_entry {
    tern_digest key; /* It comes first, so that entries sort by it. */
    size_t offset;   /* In its block. */
    /* Instead, for a pack that a library lays out: memory from malloc(), which the store frees. */
    void *library_memory;
    size_t library_bytes;
} tern_store_entry;

typedef struct tern_weight_block {
    /* The back end's, which it allocates once the block is made. Both stay 0 if the engine is only a plan. */
    void *memory;
    uint64_t device_address;

    size_t bytes;         /* To allocate. */
    size_t library_bytes; /* An estimate of what its entries hold beside those. */
    bool is_abandoned;    /* Whether a hung device may still be reading it. Then it is left to the driver. */
    int maker;            /* The member of the store that packed it. */
    int lease_count;
    struct tern_weight_block *next;
    int entry_count;
    tern_store_entry entries[]; /* Sorted by key. */
} tern_weight_block;

typedef struct tern_pack {
    tern_digest key;
    size_t bytes;        /* A multiple of the device's alignment. */
    bool is_for_library; /* Whether a library will lay it out, in a size of its own choosing. */

    /* tern_store_place() sets these. */
    tern_weight_block *block;
    tern_store_entry *entry;
    bool is_new; /* Whether the caller must fill it. */
} tern_pack;

/* One plan's hold on blocks. Set the first three, and leave the rest as zero. */
typedef struct tern_lease {
    tern_store *store;
    int member;
    size_t most_block_bytes; /* Unless one pack is larger; or 0 for no limit. */
    tern_weight_block **blocks;
    int block_count;
} tern_lease;

/* These three need no lock. Each engine is a member of one store, which goes when its last member leaves. */
tern_store *tern_store_create(void);    /* NULL for want of memory. */
int tern_store_join(tern_store *store); /* Returns a number that no other member has had. */
void tern_store_leave(tern_store *store);

void tern_store_lock(tern_store *store);
void tern_store_unlock(tern_store *store);

bool tern_store_is_empty(const tern_store *store);
bool tern_store_holds(const tern_store *store, tern_digest key);

/* The bytes that placing these packs would add to the store. Equal packs count once. */
size_t tern_store_missing_bytes(tern_job *job, const tern_store *store, const tern_pack *packs, int count);

/* Finds or makes an entry for each pack, and adds their blocks to the lease. Returns the last new block, or NULL if
 * every pack was there. Before the store is unlocked, the caller must fill the new blocks, or else end the lease. */
tern_weight_block *tern_store_place(tern_job *job, tern_lease *lease, tern_pack *packs, int count);

/* The store's blocks, as a list. */
const tern_weight_block *tern_store_blocks(const tern_store *store);

static inline size_t tern_block_bytes(const tern_weight_block *block) {
    return block->bytes + block->library_bytes;
}

bool tern_lease_holds(const tern_lease *lease, const tern_weight_block *block);

/* Marks the lease's blocks as abandoned. */
void tern_lease_abandon(const tern_lease *lease);

/* Gives up the lease's blocks. `free_memory` is called for each that no other lease holds, unless it is NULL. */
void tern_lease_end(tern_lease *lease, void (*free_memory)(void *context, tern_weight_block *block), void *context);

#endif
