"""Shows how the processor time to load and run a model grows with its nodes. A ratio near 10 is linear."""

import resource
import subprocess
import tempfile
from pathlib import Path

from models import model, node, noise

SIZES = (2_000, 20_000)
REPEATS = 3


def residual_blocks(count):
    nodes = []
    for i in range(count // 4):
        nodes += [node("Conv", [f"x{i}", f"w{i}"], [f"a{i}"]), node("Sigmoid", [f"a{i}"], [f"b{i}"])]
        nodes += [node("Mul", [f"a{i}", f"b{i}"], [f"c{i}"]), node("Add", [f"c{i}", f"x{i}"], [f"x{i + 1}"])]
    return nodes, {f"w{i}": noise(4, 4, 1, 1, seed=i) for i in range(count // 4)}


def reversed_views(count):
    ops = ["Transpose", "Softmax"]
    return [node(ops[i % 2], [f"x{i}"], [f"x{i + 1}"]) for i in reversed(range(count))], {}


def branches(join, **attributes):
    def make(count):
        nodes = [node("LeakyRelu", ["x0"], [f"t{i}"], alpha=float(i)) for i in range(count // 2)]
        nodes += [node("Softmax", [f"t{i}"], [f"u{i}"]) for i in range(count // 2)]
        return [*nodes, node(join, [f"u{i}" for i in range(count // 2)], ["y"], **attributes)], {}

    return make


def processor_ms(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.check_output(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def load_ms(path, nodes, constants):
    made = {name for n in nodes for name in n.output} - {name for n in nodes for name in n.input}
    path.write_bytes(model(nodes, {"x0": noise(1, 4, 4, 4)}, constants, made).SerializeToString())
    command = ["build/release/tern", "bench", path, "--backend", "cpu", "--threads", "1", "--runs", "1"]
    return min(processor_ms(command) for _ in range(REPEATS))


if __name__ == "__main__":
    graphs = {
        "residual blocks": residual_blocks,
        "views, listed backwards": reversed_views,
        "branches, joined": branches("Concat", axis=1),
        "branches, all live": branches("Sum"),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, make in graphs.items():
            small, large = (load_ms(Path(folder) / "model.onnx", *make(size)) for size in SIZES)
            print(f"{name:24} {SIZES[0]}: {small:6.1f} ms  {SIZES[1]}: {large:7.1f} ms  ratio {large / small:.1f}")
