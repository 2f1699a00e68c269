"""The command line: files in and out, messages and exit statuses."""

import itertools
import json

import numpy as np
import onnx
import pytest
from models import assert_same, floats, ints, model, node, noise, one
from onnx import TensorProto, helper
from PIL import Image

X = noise(2, 3)
NEGATE, _ = one("Neg", X)


@pytest.mark.parametrize("command", ["run", "classify", "bench", "plan"])
def test_help(tern, command):
    assert command in tern("--help")
    assert "--backend" in tern(command, "--help")


@pytest.mark.parametrize(
    ("options", "status", "text"),
    [
        (["--bogus"], 2, "no option --bogus"),
        (["--threads"], 2, "needs a value"),
        (["--threads", "0"], 2, "from 1 to 256"),
        (["--precision", "int8"], 2, "fp32 or fp16"),
        (["--shape", "x=2by3"], 2, "like images="),
        (["--shape", "z=2x3"], 2, "no input 'z'"),
        (["--shape", "x=3x3"], 2, "is 2x3 in the model"),
        (["--board", "toaster"], 2, "generic"),
        (["--backend", "cuda"], 4, "cuda"),
        (["--input", "x=absent.npy"], 1, "absent.npy"),
        (["--input", "z=a.npy"], 2, "it has 'x'"),
    ],
)
def test_mistakes(tern, options, status, text):
    assert text in tern("bench", tern.save(NEGATE), *options, status=status)


def test_missing_things(tern):
    assert "No such file" in tern("plan", "absent.onnx", status=1)
    assert "folder" in tern("plan", tern.folder, status=1)
    assert "--input x=FILE.npy" in tern.run(NEGATE, {}, status=2)
    assert not (tern.folder / "out").exists()


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\r\n", "git lfs pull"),
        (b"PK\3\4" + bytes(40), "torch.onnx.export"),
        (b"hello, world", "not an ONNX model"),
        (NEGATE.SerializeToString()[:30], "truncated"),
        (one("Neg", X, opset=6)[0].SerializeToString(), "opset 6"),
    ],
)
def test_files_that_are_not_models(tern, data, text):
    assert text in tern("plan", tern.save(data), status=3)


def test_npy_as_numpy_saves_it(tern):
    for value in (np.asfortranarray(X), X.astype("d")):
        assert_same(tern.run(NEGATE, {"x": value}), [-X], 0)
    assert "holds int64" in tern.run(NEGATE, {"x": X.astype(np.int64)}, status=2)
    assert "little-endian" in tern.run(NEGATE, {"x": X.astype(">f")}, status=1)
    assert "holds 300" in tern.run(one("Identity", np.uint8([1]))[0], {"x": ints(300)}, status=2)
    path = tern.folder / "0.npy"
    path.write_bytes(path.read_bytes()[:-1])
    assert "truncated" in tern("bench", tern.save(NEGATE), "--input", path, status=1)


def test_tensors_stored_as_typed_lists(tern):
    kinds = {"FLOAT": "f", "DOUBLE": "d", "FLOAT16": "e", "INT8": "b", "INT64": "q", "UINT32": "I", "BOOL": "?"}
    graph = model([], {}, outputs=list(kinds))
    values = [np.array([0, 3 if code == "I" else -3, 100]).astype(code) for code in kinds.values()]
    for name, value in zip(kinds, values, strict=True):
        graph.graph.initializer.append(helper.make_tensor(name, getattr(TensorProto, name), [3], value))
    assert_same(tern.run(graph, {}), values, 0)


def test_external_data(tern):
    graph, inputs = one("Add", X, X)
    onnx.save(graph, tern.folder / "saved.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert_same(tern.run(graph, inputs), [2 * X])
    (tern.folder / "weights").write_bytes(bytes(5))
    assert "'weights' is truncated" in tern.run(graph, inputs, status=3)
    (tern.folder / "weights").unlink()
    assert "copied along" in tern.run(graph, inputs, status=3)
    graph.graph.initializer[0].external_data[0].value = "../weights"
    assert "outside the model's folder" in tern.run(graph, inputs, status=3)


def with_external_weights(folder, **entries):
    """Saves a model that adds X, which it keeps in the file `weights`."""
    graph, _ = one("Add", X, X)
    folder.mkdir(exist_ok=True)
    onnx.save(graph, folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    for entry in graph.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    (folder / "model.onnx").write_bytes(graph.SerializeToString())
    return folder / "model.onnx"


def test_a_link_does_not_lead_out_of_the_models_folder(tern):
    path, other = with_external_weights(tern.folder / "model"), tern.folder / "model_other"
    with_external_weights(other)
    (path.parent / "weights").unlink()
    (path.parent / "weights").symlink_to(other / "weights")
    assert "outside the model's folder" in tern("plan", path, status=3)
    path.unlink()
    path.symlink_to(other / "model.onnx")  # As in a download cache.
    assert "add" in tern("plan", path)


@pytest.mark.parametrize(
    ("entries", "text"),
    [
        ({"offset": "-8"}, "not a number of bytes"),
        ({"length": "24 bytes"}, "not a number of bytes"),
        ({"offset": "9" * 30}, "truncated"),
        ({"offset": "8", "length": str(2**64 - 4)}, "truncated"),
        ({"location": "w" * 5000}, "copied along"),
        ({"location": ""}, "folder"),
    ],
)
def test_damaged_external_entries(tern, entries, text):
    assert text in tern("plan", with_external_weights(tern.folder, **entries), status=3)


def test_names_stay_text(tern):
    name = 'a="b"\\ \x1b[2J\n../é'
    graph = model([node("Neg", [name], [name + "!"])], {name: X}, outputs=[name + "!"])
    assert_same(tern.run(graph, {name: X}), [-X])
    assert json.loads((tern.folder / "out/report.json").read_text())["outputs"][0]["name"] == name + "!"
    assert "\x1b" not in tern("plan", tern.save(graph))
    not_utf8 = tern.save(graph.SerializeToString().replace("é".encode(), b"\xff\xc3"))
    assert json.loads(tern("plan", not_utf8, "--json"))["inputs"][0]["name"].endswith("\ufffd\ufffd")


def test_bench_and_plan_agree(tern):
    path = tern.save(one("Conv", noise(1, 3, 8, 8), noise(4, 3, 3, 3))[0])
    bench = json.loads(tern("bench", path, "--backend", "cpu", "--runs", 7, "--profile", "--json"))
    plan = json.loads(tern("plan", path, "--backend", "cpu", "--board", "generic", "--json"))
    assert 0 < bench["median_ms"] <= bench["p99_ms"] <= bench["worst_ms"]
    assert bench["load_ms"] < bench["first_result_ms"]
    assert (bench["runs"], bench["total_bytes"]) == (7, plan["total_bytes"])
    assert [step["flops"] for step in bench["steps"]] == [2 * 36 * 4 * 27, 0]
    assert [step["kernel"] for step in plan["steps"]] == ["panels", "vector"]


@pytest.fixture
def classify(tern):
    """Classifies a picture whose middle is green, by its mean colour."""
    picture = Image.new("RGB", (90, 30), "red")
    picture.paste("lime", (28, 0, 62, 30))
    picture.save(tern.folder / "picture.png")

    def run(labels, *options, shape=(1, 3, 8, 8), status=0):
        graph, _ = one("ReduceMean", noise(*shape), axes=[2, 3] if shape[1] == 3 else [1, 2], keepdims=0)
        graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
        files = [tern.save(graph), tern.folder / "picture.png", "--labels", tern.save(labels, "labels.txt")]
        return tern("classify", *files, *options, status=status)

    return run


@pytest.mark.parametrize("shape", [(1, 3, 8, 8), (1, 8, 8, 3)])
def test_classify_crops_and_normalises(classify, shape):
    guesses = json.loads(classify(b"red\ngreen\nblue\n", "--json", "--mean", "0,0,-0.5", "--std", "0.5", shape=shape))
    assert [guess["label"] for guess in guesses] == ["green", "blue", "red"]
    exponentials = np.exp(floats(2, 1, 0))
    np.testing.assert_allclose([guess["score"] for guess in guesses], exponentials / exponentials.sum(), atol=1e-5)


@pytest.mark.parametrize("labels", [b"\xef\xbb\xbfr\r\ng\r\nb", b"r\rg\rb\r", b"\n r \n\n\tg\nb\n \n"])
def test_labels_as_people_save_them(classify, labels):
    assert [guess["label"] for guess in json.loads(classify(labels, "--json"))] == ["g", "b", "r"]


def test_labels_that_do_not_fit(classify):
    assert "4 labels, but the model has 3" in classify(b"name\nr\ng\nb\n", status=1)
    assert "UTF-16" in classify("r\ng\nb\n".encode("utf-16"), status=1)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (b"path: data\nnc: 3\nnames: [r, g, b]\n", "YAML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 6\n", "Git LFS"),
        (b'{"0": "r",\n"1": "g",\n"2": "b"}', "JSON"),
        (b"<!DOCTYPE html>\n<p>Not found\n</html>", "web page"),
        ("rot\ngrün\nblau\n".encode("latin-1"), "not UTF-8"),
    ],
)
def test_three_lines_that_are_not_labels(classify, labels, cause):
    assert cause in classify(labels, status=1)


def test_a_file_that_is_not_a_cache_is_left_alone(plain_tern, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "build/release/tests/simulator/fast/tx2")
    path = plain_tern.save(one("Neg", noise(4))[0])
    before = path.read_bytes()
    report = json.loads(plain_tern("plan", path, "--backend", "cuda", "--cache", path, "--json"))
    assert path.read_bytes() == before
    assert "is not a cache" in report["warnings"][0]


def test_a_node_given_as_a_tensor_names_its_output(tern):
    path = tern.save(model([node("Neg", "x", "a", "negate"), node("Abs", "a", "y")], {"x": noise(2)}))
    assert "the node of that name makes 'a'" in tern("plan", path, "--tensor", "negate", status=2)


def test_a_small_models_memory_is_in_kibibytes(tern):
    assert " KiB: weights" in tern("plan", tern.save(one("Neg", noise(1024))[0]), "--backend", "cpu")


def test_one_profile_has_no_json(tern):
    assert "only as INI" in tern("boards", "generic", "--json", status=2)


def test_a_trace_has_each_step_in_turn(tern):
    nodes = [node("Softmax", "x", "t", name='a "b"'), node("MatMul", "tt", "y", name="c")]
    tern("bench", tern.save(model(nodes, {"x": noise(9, 9)})), "--trace", tern.folder / "trace.json")
    events = [event for event in json.loads((tern.folder / "trace.json").read_text())["traceEvents"] if "dur" in event]
    calls, steps = ([event for event in events if event["tid"] == track] for track in (1, 2))
    assert [event["name"] for event in calls] == ["write inputs", "run", "read outputs"] * 20
    assert [event["name"] for event in steps] == ['a "b"', "c"] * 20
    for track in calls, steps:
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-4 for a, b in itertools.pairwise(track))
    for step in steps:
        run = calls[3 * step["args"]["run"] + 1]
        assert run["ts"] < step["ts"] < step["ts"] + step["dur"] <= run["ts"] + run["dur"] + 2e-3
    assert len({step["dur"] for step in steps[::2]}) > 1  # Each run has its own times.
