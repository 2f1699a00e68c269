#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *map_descriptor(int descriptor, tern_bytes *file) {
    struct stat about;
    if (descriptor < 0 || fstat(descriptor, &about) != 0) return strerror(errno);
    if (S_ISDIR(about.st_mode)) return "it is a folder";
    if (!S_ISREG(about.st_mode)) return "it is not a regular file";
    size_t size = (size_t)about.st_size;
    const void *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (data == MAP_FAILED) return strerror(errno);
    *file = (tern_bytes){data, size};
    return NULL;
}

tern_status tern_file_map(const char *path, tern_bytes *file, tern_error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* Opening a pipe must not wait for a writer. */
    const char *problem = map_descriptor(descriptor, file);
    if (descriptor >= 0) close(descriptor);
    return problem ? tern_fail(error, TERN_FILE_ERROR, "cannot read '%s': %s", path, problem) : TERN_OK;
}

void tern_file_unmap(tern_bytes file) {
    if (file.size) munmap((void *)file.data, file.size);
}

void tern_file_forget(tern_bytes part) {
    size_t into_page = (uintptr_t)part.data % (size_t)getpagesize();
    if (part.size) madvise((void *)(part.data - into_page), into_page + part.size, MADV_DONTNEED);
}

size_t tern_file_read(const char *path, void *buffer, size_t room) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return 0;
    ssize_t size = read(file, buffer, room);
    close(file);
    return size > 0 ? (size_t)size : 0;
}
