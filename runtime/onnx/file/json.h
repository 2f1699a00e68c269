/* Reads attributes that an exporter has packed into one string. */
#ifndef TERN_ONNX_FILE_JSON_H
#define TERN_ONNX_FILE_JSON_H

#include "onnx/import/operator.h"

/* The member `name` of a flat JSON object, which must be an integer or a list of them. It is empty if there is none.
 * Text that is not such an object is refused. */
onnx_list tern_onnx_json_integers(tern_job *job, const char *text, const char *name);

#endif
