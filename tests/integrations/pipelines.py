"""As much of GStreamer's C API as it takes to play a pipeline as an application does."""

import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p

from conftest import ROOT

NULL, PAUSED, PLAYING = 1, 3, 4
END, ERROR, WARNING, ELEMENT = 1, 2, 4, 1 << 15
PATIENCE = c_uint64(120 * 10**9)


def call(library, name, *arguments, gives=c_void_p):
    function = getattr(ctypes.CDLL(f"libgst{library}-1.0.so.0"), name)
    function.restype = gives
    result = function(*(each.encode() if isinstance(each, str) else each for each in arguments))
    return c_void_p(result) if gives is c_void_p else result


def gst(name, *arguments, gives=c_void_p):
    return call("reamer", f"gst_{name}", *arguments, gives=gives)


def text_of(structure):
    return gst("structure_to_string", structure, gives=c_char_p).decode().replace("\\", "") if structure else ""


class Pipeline:
    """The detector must be named `tern`, and any appsink `sink`."""

    def __init__(self, description):
        os.environ["GST_REGISTRY"] = "registry"
        gst("init", None, None)
        gst("plugin_load_file", f"{ROOT}/build/release/libgsttern.so", None)
        self.bin = gst("parse_launch", description, None)
        self.bus = gst("element_get_bus", self.bin)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.enter(NULL)

    def enter(self, state):
        """Whether the change began."""
        return gst("element_set_state", self.bin, state, gives=c_int) != 0

    def element(self, name):
        return gst("bin_get_by_name", self.bin, name)

    def set(self, name, value):
        gst("util_set_object_arg", self.element("tern"), name, str(value))

    def take_crop_metadata(self):
        """Answers the question of allocation as a video sink does."""
        downstream_queries, passed_on, handled = 1 << 9, 1, 4

        @ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
        def answer(_, probe, __):
            query = gst("pad_probe_info_get_query", c_void_p(probe))
            if not text_of(gst("query_get_structure", query)).startswith("GstQueryAllocation"):
                return passed_on
            for kind in "gst_video_meta_api_get_type", "gst_video_crop_meta_api_get_type":
                gst("query_add_allocation_meta", query, call("video", kind), None)
            return handled

        self.answer = answer
        pad = gst("element_get_static_pad", self.element("sink"), "sink")
        gst("pad_add_probe", pad, downstream_queries, answer, None, None)

    def pull(self):
        """The `detection` of the next frame's first region, as text; or None at the end."""
        sample = call("app", "gst_app_sink_try_pull_sample", self.element("sink"), PATIENCE)
        if not sample:
            return None
        crop_type = call("video", "gst_video_crop_meta_api_get_type")
        self.was_cropped = bool(gst("buffer_get_meta", gst("sample_get_buffer", sample), crop_type))
        region = call("video", "gst_buffer_get_video_region_of_interest_meta_id", gst("sample_get_buffer", sample), 0)
        found = region and call("video", "gst_video_region_of_interest_meta_get_param", region, "detection")
        text = text_of(found)
        gst("mini_object_unref", sample)
        return text

    def messages(self, kinds):
        """Those that are waiting, as text."""
        texts = []
        while message := gst("bus_pop_filtered", self.bus, kinds):
            texts.append(text_of(gst("message_get_structure", message)))
            gst("mini_object_unref", message)
        return texts

    def latency(self, name):
        """Of an element and all before it, in nanoseconds."""
        query, least = gst("query_new_latency"), c_uint64()
        assert gst("pad_query", gst("element_get_static_pad", self.element(name), "src"), query, gives=c_int)
        gst("query_parse_latency", query, None, byref(least), None)
        return least.value
