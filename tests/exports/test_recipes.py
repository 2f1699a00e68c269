"""The recipes of docs/models.md: each exports a model, runs it with tern, and compares with PyTorch. Run by hand."""

import ast
import itertools
import math
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.backends.xnnpack
from torch import nn
from torch._export.converter import TS2EPConverter
from torch.onnx.symbolic_helper import parse_args
from torch.utils.mobile_optimizer import optimize_for_mobile
from torchvision import ops

COMMAND = Path(os.environ.get("TERN", "build/release/tern")).resolve()
DOCS = Path("docs/models.md").resolve()
both_exporters = pytest.mark.parametrize("dynamo", [True, False])
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_AUTOINSTALL", "false")
    torch.set_num_threads(1)
    torch.manual_seed(0)


def run(inputs, path="model.onnx", status=0):
    """Gives the outputs, or the message if `status` is not 0."""
    command = [COMMAND, "run", path, "--backend", "cpu", "--output-dir", "out"]
    graph = onnx.load(path).graph
    for i, (port, value) in enumerate(zip(graph.input, inputs, strict=True)):
        np.save(f"{i}.npy", value.numpy())
        command += ["--input", f"{port.name}={i}.npy"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr if status else [torch.tensor(np.load(f"out/output_{i}.npy")) for i in range(len(graph.output))]


def assert_same(actual, expected, tolerance=1e-5):
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def export(model, inputs, dynamo, **options):
    torch.onnx.export(model, inputs, "model.onnx", dynamo=dynamo, **{"opset_version": 20, **options})


def check(model, inputs, dynamo):
    export(model.eval(), inputs, dynamo)
    assert_same(run(inputs), model(*inputs))


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def cnn():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Dropout(0.3), nn.Linear(8, 4))
    model(torch.randn(4, 3, 16, 16) * 3 + 1)  # Moves the running statistics off 0 and 1.
    return model.eval(), (torch.randn(2, 3, 16, 16),)


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    return nn.Sequential(layer).eval(), (torch.randn(2, 5, 16),)


@both_exporters
@pytest.mark.parametrize("make", [cnn, transformer])
def test_feed_forward(make, dynamo):
    check(*make(), dynamo)


def test_attention_from_opset_23():
    model, inputs = transformer()
    export(model, inputs, True, opset_version=23)
    assert "Attention" in [node.op_type for node in onnx.load("model.onnx").graph.node]
    assert_same(run(inputs), model(*inputs))


class Policy(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.memory, self.head = kind(6, 8), nn.Linear(8, 2)

    def forward(self, observation, *state):
        y, new = self.memory(observation, state if len(state) > 1 else state[0])
        return self.head(y), *(new if len(state) > 1 else [new])


@both_exporters
@pytest.mark.parametrize(("kind", "states"), [(nn.GRU, 1), (nn.LSTM, 2)])
def test_policy_carries_its_state(kind, states, dynamo):
    policy = Policy(kind).eval()
    ours = theirs = [torch.randn(1, 1, 8) for _ in range(states)]
    export(policy, (torch.randn(1, 1, 6), *ours), dynamo)
    for observation in torch.randn(3, 1, 1, 6):
        actual, expected = run([observation, *ours]), policy(observation, *theirs)
        assert_same(actual, expected)
        ours, theirs = actual[1:], expected[1:]


def reloaded(script):
    script.save("model.pt")
    return torch.jit.load("model.pt", map_location="cpu").eval()


@pytest.mark.parametrize("how", ["traced", "scripted", "frozen", "scripted in training"])
def test_torchscript(how):
    model, inputs = cnn()
    model.train("training" in how)
    script = torch.jit.trace(model, inputs) if how == "traced" else torch.jit.script(model)
    export(reloaded(torch.jit.freeze(script) if how == "frozen" else script), inputs, False)
    assert_same(run(inputs), model.eval()(*inputs))


def test_traced_transformer():
    model, inputs = transformer()
    script = reloaded(torch.jit.trace(model, inputs, check_trace=False))
    export(TS2EPConverter(script, inputs).convert(), inputs, True)
    assert_same(run(inputs), model(*inputs))


def test_traced_in_training_mode():
    model, inputs = cnn()
    original = model(*inputs)
    script = reloaded(torch.jit.trace(model.train(), inputs, check_trace=False))
    export(script, inputs, False)
    assert "training mode" in run(inputs, status=3)
    rebuilt, _ = cnn()
    rebuilt.load_state_dict(script.state_dict())
    check(rebuilt, inputs, True)
    assert not torch.allclose(rebuilt(*inputs), original, atol=1e-3)  # Tracing moved the running statistics.


@pytest.mark.skipif(not torch.backends.xnnpack.enabled, reason="this PyTorch has no XNNPACK")
def test_optimized_for_mobile():
    model, inputs = cnn()
    script = reloaded(optimize_for_mobile(torch.jit.trace(model, inputs)))
    assert not script.state_dict()
    with pytest.raises(RuntimeError, match="prim::Constant"):
        export(script, inputs, False)
    packed = [node.inputsAt(1).toIValue() for node in script.graph.nodes() if node.kind().startswith("prepacked::")]
    rebuilt, _ = cnn()
    rebuilt[1] = nn.Identity()  # The batch norm is folded into the convolution.
    for layer, context in zip([rebuilt[0], rebuilt[-1]], packed, strict=True):
        layer.weight.data, layer.bias.data = context.__getstate__()[0][:2]
    export(rebuilt, inputs, False)
    assert_same(run(inputs), model(*inputs))


def yolo(name, **options):
    """Exports a detector whose random weights give varied boxes and scores, and gives its network."""
    from ultralytics import YOLO  # It reads the environment when imported.

    detector = YOLO(f"{name}.yaml")
    network = detector.model
    network.names = {i: f"class {i}" for i in range(80)} | {0: "person", 1: "driver's seat"}
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.constant_(layer.weight, 0.3)
    for branch in network.model[-1].cv3:
        nn.init.normal_(branch[-1].weight, std=0.3)
        nn.init.constant_(branch[-1].bias, -2)
    with torch.no_grad():
        network.train()(torch.rand(32, 3, 64, 64))
    network.eval()
    os.rename(detector.export(format="onnx", imgsz=64, **options), "model.onnx")
    return network


both_detectors = pytest.mark.parametrize("name", ["yolov8n", "yolo11n"])


@both_detectors
@pytest.mark.parametrize("option", ["", "dynamic", "half"])
def test_yolo(name, option):
    network = yolo(name, **({option: True} if option else {}))
    images = torch.rand((2, 3, 96, 64) if option == "dynamic" else (1, 3, 64, 64))
    outputs = run([images])
    assert outputs[0].shape == ((2, 84, 126) if option == "dynamic" else (1, 84, 84))
    assert_same(outputs, network(images)[0], 3e-2 if option == "half" else 1e-3)
    names = {entry.key: entry.value for entry in onnx.load("model.onnx").metadata_props}["names"]
    assert names.startswith("{0: 'person', 1: \"driver's seat\", 2: 'class 2', ")
    assert ast.literal_eval(names) == network.names


@both_detectors
@pytest.mark.parametrize("options", [{}, {"simplify": False, "max_det": 5}, {"dynamic": True, "batch": 2}], ids=str)
def test_yolo_with_nms(name, options):
    network = yolo(name, nms=True, **options)
    images = torch.rand(options.get("batch", 1), 3, 64, 64)
    expected = torch.zeros(len(images), options.get("max_det", 300), 6)
    for rows, raw in zip(expected, network(images)[0].detach().mT, strict=True):
        scores, classes = raw[:, 4:].max(1, keepdim=True)
        found = torch.cat([ops.box_convert(raw[:, :4], "cxcywh", "xyxy"), scores, classes], 1)[scores[:, 0] > 0.25]
        keep = ops.nms(found[:, :4] / 64 + found[:, 5:], found[:, 4], 0.7)[: len(rows)]
        assert 0 < len(keep) < len(found)
        rows[: len(keep)] = found[keep]
    assert_same(run([images]), expected, 1e-3)


def candidates():
    corners = torch.rand(40, 2) * 50
    return torch.cat([corners, corners + 10 + torch.rand(40, 2) * 20], 1), torch.rand(40), torch.randint(3, (40,))


@both_exporters
def test_nms(dynamo):
    check(Call(lambda boxes, scores: ops.nms(boxes, scores, 0.3)), candidates()[:2], dynamo)
    check(Call(lambda *inputs: ops.batched_nms(*inputs, 0.3)), candidates(), dynamo)


@both_exporters
def test_nms_by_class_after_a_threshold(dynamo):
    def detect(boxes, scores, labels, by_library=not dynamo):
        good = scores > 0.3
        boxes, scores, labels = boxes[good], scores[good], labels[good]
        if by_library:
            keep = ops.batched_nms(boxes, scores, labels, 0.3)
        else:
            keep = ops.nms(boxes + labels[:, None] * 4096.0, scores, 0.3)
        return boxes[keep], scores[keep], labels[keep]

    export(Call(detect).eval(), candidates(), dynamo)
    boxes, scores, labels = candidates()
    for inputs in (boxes, scores, labels), (boxes, scores * 0, labels):
        assert_same(run(inputs), detect(*inputs, by_library=True))


@parse_args("v", "v", "v", "v", "v", "i", "i", "i", "i", "i", "i", "i", "i", "b")
def deform_conv(g, x, weight, offset, mask, bias, sh, sw, ph, pw, dh, dw, groups, offset_groups, use_mask):
    inputs = [x, weight, offset, bias] + ([mask] if use_mask else [])
    sizes = {"strides_i": [sh, sw], "pads_i": [ph, pw, ph, pw], "dilations_i": [dh, dw]}
    return g.op("DeformConv", *inputs, group_i=groups, offset_group_i=offset_groups, **sizes)


@both_exporters
@pytest.mark.parametrize("modulated", [True, False])
def test_deform_conv(modulated, dynamo):
    torch.onnx.register_custom_op_symbolic("torchvision::deform_conv2d", deform_conv, 19)
    layer = ops.DeformConv2d(4, 6, 3, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2, bias=modulated)
    inputs = (torch.randn(2, 4, 6, 7), torch.randn(2, 36, 3, 7), torch.rand(2, 18, 3, 7))
    check(layer, inputs if modulated else inputs[:2], dynamo)


def psroi_pool(x, rois, shifts, scale, size, channels, no_trans, groups, parts, samples, trans_std):
    """DCNv2's pooling as plain loops, with the arguments of its `_DCNv2Pooling.forward`."""
    x, shifts, result = x.numpy(), shifts.numpy(), np.zeros((len(rois), channels, size, size), "f")
    height, width = x.shape[2:]
    for r, d, i, j in np.ndindex(result.shape):
        image, *corners = (math.copysign(math.floor(abs(v) + 0.5), v) for v in rois[r].tolist())
        start = np.array(corners[:2]) * scale - 0.5
        extent = np.maximum((np.array(corners[2:]) + 1) * scale - 0.5 - start, 0.1)
        if not no_trans:
            k = d // (channels // (shifts.shape[1] // 2))
            start += trans_std * shifts[r, 2 * k : 2 * k + 2, i * parts // size, j * parts // size] * extent
        plane = x[int(image), (d * groups + i * groups // size) * groups + j * groups // size]
        values = []
        for step in itertools.product(range(samples), repeat=2):
            px, py = start + (np.array([j, i]) + np.array(step) / samples) * extent / size
            if -0.5 <= px <= width - 0.5 and -0.5 <= py <= height - 0.5:
                across = np.maximum(0, 1 - abs(np.clip(px, 0, width - 1) - np.arange(width)))
                down = np.maximum(0, 1 - abs(np.clip(py, 0, height - 1) - np.arange(height)))
                values.append(down @ plane @ across)
        result[r, d, i, j] = np.mean(values) if values else 0
    return torch.tensor(result)


class Pooling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *arguments):
        return psroi_pool(*arguments)

    @staticmethod
    def symbolic(g, x, rois, offset, scale, size, channels, no_trans, groups, parts, samples, trans_std):
        return g.op(
            "tern::DeformPSRoIPool",
            *([x, rois] if no_trans else [x, rois, offset]),
            spatial_scale_f=scale,
            pooled_size_i=size,
            output_dim_i=channels,
            no_trans_i=int(no_trans),
            group_size_i=groups,
            part_size_i=parts,
            sample_per_part_i=samples,
            trans_std_f=trans_std,
        )


@both_exporters
@pytest.mark.parametrize(("no_trans", "groups"), [(False, 1), (True, 1), (False, 2)])
def test_dcnv2_pooling(no_trans, groups, dynamo):
    settings = {"spatial_scale": 0.5, "pooled_size": 3, "output_dim": 4, "no_trans": int(no_trans)}
    settings |= {"group_size": groups, "part_size": 2, "sample_per_part": 2, "trans_std": 0.1}

    def pool(x, rois, offset):
        if not dynamo:
            return Pooling.apply(x, rois, offset, *settings.values())
        shape = (rois.shape[0], 4, 3, 3)
        return torch.onnx.ops.symbolic(
            "tern::DeformPSRoIPool", (x, rois, offset), settings, dtype=x.dtype, shape=shape, version=1
        )

    def sample():
        rois = torch.tensor([[0, 1.2, 2.5, 12.7, 9.1], [1, 6, 5, 24, 20], [1, 8, 8, 3, 3]])
        return torch.randn(2, 4 * groups**2, 8, 9), rois, torch.randn(3, 4, 2, 2)

    export(Call(pool).eval(), sample(), dynamo)
    inputs = sample()
    assert_same(run(inputs[: len(onnx.load("model.onnx").graph.input)]), psroi_pool(*inputs, *settings.values()))


def test_the_flow_policy_as_the_docs_have_it():
    (recipe,) = re.findall(r"```python\n(class Flow.*?)```", DOCS.read_text(), re.DOTALL)
    names = {"torch": torch, "nn": nn}
    exec(recipe, names)
    torch.manual_seed(0)  # For the same weights again.
    policy, inputs = names["Flow"]().eval(), (torch.randn(1, 16, 6), torch.randn(1, 40, 64))
    assert_same(run(inputs, "flow.onnx"), policy(*inputs), 1e-4)
