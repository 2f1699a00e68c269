/* What libFuzzer calls, and what the targets share. A finding is a sanitizer's report, a time-out or an abort. */
#ifndef TERN_FUZZ_H
#define TERN_FUZZ_H

#include "base/shape.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/* Prints the message and aborts. */
_Noreturn void report_finding(const char *message);

/* Whether a call succeeded. Bad input may fail it, but only with a message, and never as tern's own fault. */
bool succeeded(tern_status status, const tern_error *error);

/* Plans a graph that doubles one input. */
void plan_doubling(const tern_tensor_info *input, tern_engine_options options);

#endif
