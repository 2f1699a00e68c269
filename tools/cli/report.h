/* Descriptions of an engine that several commands print. The JSON forms are members, without the braces around them. */
#ifndef TERN_CLI_REPORT_H
#define TERN_CLI_REPORT_H

#include "tern/vision.h"
#include <stdio.h>

const char *precision_name(const tern_engine_info *info);

void print_backend(FILE *file, const tern_engine_info *info);
void print_memory(const tern_engine_info *info);

/* `step_ms` may be NULL. */
void print_steps(const tern_engine *engine, const double *step_ms);

void print_json_backend(FILE *file, const tern_engine_info *info);
void print_json_memory(const tern_engine_info *info);
void print_json_steps(const tern_engine *engine, const double *step_ms);
void print_json_tensor(FILE *file, const tern_tensor_info *tensor, const tern_shape *shape);

/* The head and the preparation, and what settled each. It prints nothing for an engine that has neither. */
void print_vision(FILE *file, const tern_head_info *head);

#endif
