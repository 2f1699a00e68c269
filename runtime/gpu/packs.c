/* A GPU's packs. Each is a list of uploads, which says all there is to say about its bytes. So its key is a digest of
 * that list, and no kernel has to describe its own packing. */
#include "gpu/program.h"

#include <string.h>

static tern_digest key_of(tern_digester *digester, const tern_gpu_pack *pack) {
    tern_digest key = {0};
    for (int i = 0; i < pack->upload_count; i++) {
        const tern_gpu_upload *upload = &pack->uploads[i];
        const int64_t terms[] = {upload->offset, upload->size, upload->type, upload->view.offset,
                                 (int64_t)(intptr_t)upload->transform};
        tern_digest_bytes(&key, terms, sizeof terms);
        tern_digest_view(&key, &upload->view);
        tern_digest_array(digester, &key, &upload->source);
    }
    return key;
}

tern_pack *tern_gpu_store_packs(tern_digester *digester, const tern_gpu_program *program) {
    tern_pack *packs = TERN_NEW(digester->job, tern_pack, program->pack_count);
    for (int i = 0; i < program->pack_count; i++) {
        packs[i].key = key_of(digester, &program->packs[i]);
        packs[i].bytes = (size_t)tern_round_up(program->packs[i].bytes, TERN_GPU_ALIGNMENT);
    }
    return packs;
}

tern_pack *tern_gpu_list_packs(tern_digester *digester, const tern_verified_plan *verified, int *count) {
    const tern_gpu_program *program = tern_gpu_lower(digester->job, verified, NULL);
    *count = program->pack_count;
    return tern_gpu_store_packs(digester, program);
}

void tern_gpu_write_pack(const tern_gpu_pack *pack, void *memory) {
    memset(memory, 0, (size_t)pack->bytes);
    for (int i = 0; i < pack->upload_count; i++) {
        const tern_gpu_upload *upload = &pack->uploads[i];
        void *start = (char *)memory + upload->offset;
        if (upload->transform) {
            upload->transform(&upload->source, start);
        } else {
            tern_array to = {.type = upload->type, .data = start, .view = upload->view};
            tern_array_copy(&to, &upload->source);
        }
        tern_file_forget(upload->source.mapped);
    }
}
