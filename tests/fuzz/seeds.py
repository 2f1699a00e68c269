"""Usage: seeds.py TARGET FOLDER. Writes a fuzzer's first inputs, from the profiles and from what the tests build."""

import itertools
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

ROOT = Path(__file__).parents[2]
LARGEST_MODEL = 4096


def profile(folder):
    for path in (ROOT / "boards").glob("*.ini"):
        shutil.copy(path, folder)


def npy(folder):
    forms = itertools.product("efdbhiqBHIQ?", [(), (0,), (3,), (2, 1, 3)], "CF", [(1, 0), (2, 0)])
    for i, (code, shape, order, version) in enumerate(forms):
        with (folder / f"{i}.npy").open("wb") as file:
            np.lib.format.write_array(file, np.ones(shape, code, order), version)


class Interrupted(Exception):
    """Carries the first model that a test tries to run."""


def model_of(test, *arguments):
    def run(graph, *_, **__):
        raise Interrupted(graph)

    try:
        test(SimpleNamespace(run=run), *arguments)
    except Interrupted as stop:
        return stop.args[0]


def models():
    sys.path.append(str(ROOT / "tests/commands"))
    import onnx_cases
    import test_control
    import test_custom_operators as custom
    import test_indices
    import test_operators
    import test_rewrites

    for name in onnx_cases.NAMES:
        graph, inputs, _ = onnx_cases.load(name)
        yield graph
        onnx_cases.freeze(graph, inputs, inputs)  # Now it is all constant folding.
        yield graph
    yield from (graph for graph, _ in test_operators.CASES.values())
    yield from (graph for graph, _ in test_indices.CASES.values())
    yield from (graph for graph, _ in test_rewrites.CASES.values())
    yield test_control.branch_on_data(True)[0]
    yield test_control.doubling(6, 30)[0]
    yield test_control.running_sum()[0]
    yield test_control.reordered_sequence()[0]
    yield test_control.nested_calls()
    yield test_control.squeeze_if_single(1)[0]
    yield test_operators.padded_rows([1, 0, 1], 5)[0]
    yield model_of(test_operators.test_counts_follow_rows_after_nms)
    yield model_of(test_operators.test_counts_keep_their_axis, [1, 0])
    yield model_of(test_operators.test_a_count_passes_through_shape)
    yield model_of(test_operators.test_a_count_passes_through_pytorchs_expand, [1, 0])
    yield model_of(test_operators.test_qdq_weights_for_each_channel_under_batch_norm)
    yield model_of(test_operators.test_quantized_conv_with_a_scale_for_each_filter)
    yield from (model_of(test_operators.test_einsum, equation) for equation in test_operators.EINSUMS)
    yield from (model_of(custom.test_deformable_spelling, *spelling) for spelling in custom.SPELLINGS)
    for form in ("corners", "anchors", "per_class"):
        yield model_of(custom.test_efficient_nms, form, form == "anchors", 4)


def model(folder):
    for i, graph in enumerate(models()):
        if graph.ByteSize() <= LARGEST_MODEL:
            (folder / f"{i}.onnx").write_bytes(graph.SerializeToString())


def description(folder):
    """Also the model that the fuzzer gives each text to, which goes beside the folder."""
    sys.path.append(str(ROOT / "tests/commands"))
    import models as build
    from test_describe import FORMAT_1

    nodes = [build.node("ReduceMean", "x", "m", keepdims=0), build.node("Mul", "mk", "p"), build.node("Mul", "pt", "a")]
    nodes.append(build.node("Mul", "mc", "b"))
    inputs = {"x": build.noise(1, 3, 64, 64), "k": build.floats(1)}
    graph = build.model(nodes, inputs, {"t": build.noise(1, 7, 5), "c": build.noise(1, 7)}, outputs="ab")
    folder.with_suffix(".onnx").write_bytes(graph.SerializeToString())
    texts = [FORMAT_1.replace("[inputs]", f"[inputs]\n1 = {feed}") for feed in ("2", "input 0", "output 1")]
    texts += ["{0: 'a', 1: \"it's\", 5: '\\xe9\\n'}", '["a", "\\ud83d\\ude00"]']
    for i, text in enumerate(texts):
        (folder / f"{i}.txt").write_text(text)


if __name__ == "__main__":
    {"model": model, "profile": profile, "npy": npy, "description": description}[sys.argv[1]](Path(sys.argv[2]))
