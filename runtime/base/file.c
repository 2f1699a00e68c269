/* Gets the contents of a whole regular file, either with mmap() or by reading it into memory. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A way to get the contents of an open file. It returns NULL, or else what went wrong. */
typedef const char *fetcher(int descriptor, size_t size, tern_bytes *file);

static const char *map_whole(int descriptor, size_t size, tern_bytes *file) {
    const void *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (data == MAP_FAILED) {
        return strerror(errno);
    }
    *file = (tern_bytes){data, size};
    return NULL;
}

static const char *copy_whole(int descriptor, size_t size, tern_bytes *file) {
    uint8_t *data = malloc(size + 1);
    if (!data) {
        return strerror(ENOMEM);
    }
    for (size_t done = 0; done < size;) {
        ssize_t count = read(descriptor, data + done, size - done);
        if (count <= 0) {
            const char *problem = count < 0 ? strerror(errno) : "it shrank while it was being read";
            free(data);
            return problem;
        }
        done += (size_t)count;
    }
    *file = (tern_bytes){data, size};
    return NULL;
}

static const char *fetch_if_regular(int descriptor, fetcher *fetch, tern_bytes *file) {
    struct stat about;
    if (descriptor < 0 || fstat(descriptor, &about) != 0) {
        return strerror(errno);
    }
    if (!S_ISREG(about.st_mode)) {
        return S_ISDIR(about.st_mode) ? "it is a folder" : "it is not a regular file";
    }
    return fetch(descriptor, (size_t)about.st_size, file);
}

static tern_status fetch_path(const char *path, fetcher *fetch, tern_bytes *file, tern_error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* Opening a pipe must not wait for a writer. */
    const char *problem = fetch_if_regular(descriptor, fetch, file);
    if (descriptor >= 0) {
        close(descriptor);
    }
    return problem ? tern_fail(error, TERN_FILE_ERROR, "cannot read '%s': %s", path, problem) : TERN_OK;
}

tern_status tern_file_map(const char *path, tern_bytes *file, tern_error *error) {
    return fetch_path(path, map_whole, file, error);
}

tern_status tern_file_copy(const char *path, tern_bytes *file, tern_error *error) {
    return fetch_path(path, copy_whole, file, error);
}

void tern_file_unmap(tern_bytes file) {
    if (file.size) {
        munmap((void *)file.data, file.size);
    }
}

void tern_file_forget(tern_bytes part) {
    /* madvise() needs an address at the start of a page. */
    size_t into_page = (uintptr_t)part.data % (size_t)getpagesize();
    if (part.size) {
        madvise((void *)(part.data - into_page), into_page + part.size, MADV_DONTNEED);
    }
}

size_t tern_file_read(const char *path, void *buffer, size_t room) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return 0;
    }
    ssize_t size = read(file, buffer, room);
    close(file);
    return size > 0 ? (size_t)size : 0;
}
