"""The C API, as its headers declare it. ctypes releases the GIL during each call."""

from __future__ import annotations

import ctypes
from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path

MAX_RANK, OPEN, MAX_PLANS = 8, -1, 64
STILL_RUNNING = 1
CPU, CUDA = 0, 1


class Error(Structure):
    _fields_ = (("status", c_int), ("message", c_char * 2048))


class Shape(Structure):
    _fields_ = (("rank", c_int), ("dims", c_int64 * MAX_RANK))

    def sizes(self) -> tuple[int, ...]:
        return tuple(self.dims[: max(self.rank, 0)])


class TensorInfo(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("shape", Shape),
        ("bytes", c_size_t),
        ("bound_type", c_int),
        ("bound_bytes", c_size_t),
        ("variable_axis", c_int),
    )


class InputShape(Structure):
    _fields_ = (("name", c_char_p), ("shape", Shape))


class ConstantInput(Structure):
    _fields_ = (("name", c_char_p), ("type", c_int), ("shape", Shape), ("data", c_void_p))


class State(Structure):
    _fields_ = (("input", c_char_p), ("source", c_char_p))


class ModelInfo(Structure):
    _fields_ = (
        ("producer", c_char_p),
        ("domain", c_char_p),
        ("description", c_char_p),
        ("graph_name", c_char_p),
        ("graph_description", c_char_p),
        ("version", c_int64),
        ("metadata_keys", POINTER(c_char_p)),
        ("metadata_count", c_int),
    )


class FrameLayout(Structure):
    _fields_ = (
        ("format", c_int),
        ("width", c_int),
        ("height", c_int),
        ("colour_space", c_int),
        ("strides", c_size_t * 3),
        ("offsets", c_size_t * 3),
        ("size", c_size_t),
    )


class FrameInput(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("layouts", POINTER(FrameLayout)),
        ("layout_count", c_int),
        ("preparation", c_void_p),
        ("buffer_count", c_int),
        ("import_count", c_int),
        ("crops", c_bool),
        ("model_width", c_int),
        ("model_height", c_int),
    )


class Head(Structure):
    _fields_ = (
        ("family", c_int),
        ("class_agnostic", c_bool),
        ("class_count", c_int),
        ("max_candidates", c_int),
        ("max_detections", c_int),
        ("keeps_outputs", c_bool),
        ("fields", c_char_p),
        ("units", c_int),
    )


class SecondStage(Structure):
    _fields_ = (
        ("model", c_void_p),
        ("most_boxes", c_int),
        ("classes", POINTER(c_int)),
        ("class_count", c_int),
        ("preparation", c_void_p),
        ("model_width", c_int),
        ("model_height", c_int),
    )


class Vision(Structure):
    _fields_ = (
        ("frames", POINTER(FrameInput)),
        ("frame_count", c_int),
        ("head", Head),
        ("second_stage", POINTER(SecondStage)),
    )


class EngineOptions(Structure):
    _fields_ = (
        ("backend", c_char_p),
        ("board", c_char_p),
        ("board_text", c_char_p),
        ("precision", c_int),
        ("threads", c_int),
        ("cores", c_char_p),
        ("background", c_bool),
        ("memory_limit", c_size_t),
        ("shapes", POINTER(InputShape)),
        ("shape_count", c_int),
        ("outputs", POINTER(c_char_p)),
        ("output_count", c_int),
        ("row_capacity", c_int),
        ("plan_only", c_bool),
        ("gpu_priority", c_int),
        ("cache_path", c_char_p),
        ("cache_data", c_void_p),
        ("cache_size", c_size_t),
        ("cudnn", c_int),
        ("states", POINTER(State)),
        ("state_count", c_int),
        ("vision", POINTER(Vision)),
        ("tuning", c_int),
        ("progress", c_void_p),
        ("progress_context", c_void_p),
        ("fp32_nodes", POINTER(c_char_p)),
        ("fp32_node_count", c_int),
        ("keep_inner_tensors", c_bool),
        ("constants", POINTER(ConstantInput)),
        ("constant_count", c_int),
        ("seed", c_uint64),
        ("most_batch", c_int),
        ("more_plans", c_void_p),
        ("more_plan_count", c_int),
        ("share_weights_with", c_void_p),
    )


class Device(Structure):
    _fields_ = (("kind", c_int), ("index", c_int))


class Buffer(Structure):
    _fields_ = (
        ("kind", c_int),
        ("device", Device),
        ("address", c_void_p),
        ("handle", c_uint64),
        ("offset", c_size_t),
        ("size", c_size_t),
    )


class Stream(Structure):
    _fields_ = (("device", Device), ("handle", c_void_p))


class EngineInfo(Structure):
    _fields_ = (
        ("backend", c_char_p),
        ("board", c_char_p),
        ("reason", c_char_p),
        ("device", Device),
        ("device_name", c_char_p),
        ("precision", c_int),
        ("threads", c_int),
        ("step_count", c_int),
        ("weight_bytes", c_size_t),
        ("table_bytes", c_size_t),
        ("arena_bytes", c_size_t),
        ("peak_live_bytes", c_size_t),
        ("io_bytes", c_size_t),
        ("total_bytes", c_size_t),
        ("dispatch_count", c_int),
        ("finishing_dispatch_count", c_int),
        ("details", c_char_p),
        ("memory_limit", c_size_t),
        ("software_gpu", c_bool),
        ("class_count", c_int),
        ("fallback_count", c_int),
        ("warnings", POINTER(c_char_p)),
        ("warning_count", c_int),
        ("is_quantised", c_bool),
        ("shared_weight_bytes", c_size_t),
        ("plan", c_int),
        ("plan_count", c_int),
        ("batch", c_int),
        ("most_batch", c_int),
    )


class Preparation(Structure):
    _fields_ = (
        ("fit", c_int),
        ("crop_share", c_float),
        ("padding", c_float),
        ("bgr", c_bool),
        ("scale", c_float),
        ("mean", c_float * 3),
        ("deviation", c_float * 3),
        ("shrinking", c_int),
    )


class SecondStageInfo(Structure):
    _fields_ = (
        ("most_boxes", c_int),
        ("first_output", c_int),
        ("value_count", c_int),
        ("width", c_int),
        ("height", c_int),
        ("preparation", Preparation),
        ("preparation_basis", c_int),
        ("gives_probabilities", c_bool),
        ("has_classes", c_bool),
    )


class HeadInfo(Structure):
    _fields_ = (
        ("family", c_int),
        ("task", c_int),
        ("class_count", c_int),
        ("key_point_count", c_int),
        ("max_detections", c_int),
        ("width", c_int),
        ("height", c_int),
        ("preparation", Preparation),
        ("head_basis", c_int),
        ("preparation_basis", c_int),
        ("fields", c_char * 256),
        ("units", c_int),
        ("has_columns_first", c_bool),
        ("needs_nms", c_bool),
        ("gives_probabilities", c_bool),
        ("second_stage", SecondStageInfo),
    )


class Detection(Structure):
    _fields_ = (("box", c_float * 4), ("score", c_float), ("class_index", c_int), ("displacement", c_float * 2))


class SecondResult(Structure):
    _fields_ = (("values", POINTER(c_float)), ("count", c_int), ("class_index", c_int), ("score", c_float))


class Statistics(Structure):
    _fields_ = (
        ("runs", c_uint64),
        ("failures", c_uint64),
        ("last_ms", c_double),
        ("mean_ms", c_double),
        ("median_ms", c_double),
        ("p90_ms", c_double),
        ("p99_ms", c_double),
        ("worst_ms", c_double),
    )


class TrackerOptions(Structure):
    _fields_ = (
        ("capacity", c_int),
        ("embedding_size", c_int),
        ("strong_score", c_float),
        ("memory_seconds", c_float),
        ("class_agnostic", c_bool),
    )


class Sighting(Structure):
    _fields_ = (
        ("seconds", c_double),
        ("detections", c_void_p),
        ("count", c_int),
        ("embeddings", POINTER(POINTER(c_float))),
        ("camera_motion", POINTER(c_float)),
    )


class Track(Structure):
    _fields_ = (
        ("id", c_int64),
        ("box", c_float * 4),
        ("velocity", c_float * 2),
        ("score", c_float),
        ("class_index", c_int),
        ("detection", c_int),
        ("seconds_unseen", c_double),
        ("seconds_old", c_double),
    )


class DecoderOptions(Structure):
    _fields_ = (("capacity", c_int), ("chunk", c_int))


class DecoderInfo(Structure):
    _fields_ = (
        ("length", c_int),
        ("capacity", c_int),
        ("chunk", c_int),
        ("vocabulary_size", c_int),
        ("embedding_size", c_int),
    )


# No call has argtypes, which would double its cost. So every argument wider than an int is passed as a ctypes object.
c = ctypes.CDLL(str(Path(__file__).with_name("libtern_python.so")))
for function in c.tern_version, c.tern_status_name, c.tern_type_name, c.tern_labels_name:
    function.restype = c_char_p
for function in c.tern_model_axis_name, c.tern_model_metadata:
    function.restype = c_char_p
c.tern_model_describe.restype = POINTER(ModelInfo)
for function in c.tern_model_input, c.tern_model_output, c.tern_engine_input, c.tern_engine_output:
    function.restype = POINTER(TensorInfo)
c.tern_engine_describe.restype = POINTER(EngineInfo)
c.tern_engine_head.restype = POINTER(HeadInfo)
c.tern_engine_frame_buffer.restype = c_void_p
c.tern_engine_overflowed.restype = c_bool
c.tern_engine_statistics.restype = Statistics
c.tern_decoder_describe.restype = POINTER(DecoderInfo)
c.tern_decoder_engine.restype = c_void_p
c.tern_tracker_tracks.restype = c_void_p
c.tern_tracker_overflowed.restype = c_bool


def text(given: bytes) -> str:
    return given.decode(errors="surrogateescape")


def version() -> str:
    return text(c.tern_version())


class TernError(RuntimeError):
    """One of tern's own messages. `status` is the name of its tern_status."""

    def __init__(self, message: str, status: str) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[type[TernError], tuple[str, str]]:
        """A process pool pickles what its workers raise."""
        return TernError, (str(self), self.status)


def error_from(error: Error) -> TernError:
    return TernError(error.message.decode(errors="replace"), text(c.tern_status_name(error.status)))


def shape_of(sizes: tuple[int, ...]) -> Shape:
    if len(sizes) > MAX_RANK:
        raise ValueError(f"a tensor may have at most {MAX_RANK} axes, not {len(sizes)}")
    return Shape(len(sizes), (c_int64 * MAX_RANK)(*sizes))
