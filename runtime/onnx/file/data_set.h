/* ONNX's layout for test data: folders test_data_set_0 and so on, each with input_0.pb, output_0.pb and so on. */
#ifndef TERN_ONNX_FILE_DATA_SET_H
#define TERN_ONNX_FILE_DATA_SET_H

#include "onnx/file/model.h"

/* The folder of one set, or NULL past the last. `folder` holds the sets, or is itself the only one. Stops the job if
 * there are none. */
const char *tern_data_set_folder(tern_job *job, const char *folder, int set);

/* Reads a set's "input" or "output" files, which must be one for each of the first `required` of `tensors`. They are
 * matched by name, or where a file has none, by number. The other tensors have NULL data unless a file names them. The
 * result is in the order of `tensors`, and lives in the job's pool. */
tern_array *tern_data_set_read(tern_job *job, const char *set_folder, const char *kind,
                               const tern_tensor_info *const *tensors, int required, int count);

#endif
