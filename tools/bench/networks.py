"""Writes public architectures as ONNX files."""

import sys
from pathlib import Path

import numpy as np
import onnx
from layers import Graph


def resnet(depths: list[int], bottlenecks: bool, height: int, width: int, groups: int = 1) -> onnx.ModelProto:
    g = Graph("relu")
    x = g.max_pool(g.conv("images", 64, 7, 2), 3, 2)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            filters, stride = 64 << stage, 2 if stage and not block else 1
            inner = 2 * filters if groups > 1 else filters
            y = g.conv(g.conv(x, inner) if bottlenecks else x, inner, 3, stride, groups)
            y = g.linear_conv(y, 4 * filters) if bottlenecks else g.linear_conv(y, filters, 3)
            shortcut = x if g.channels[x] == g.channels[y] else g.linear_conv(x, g.channels[y], 1, stride)
            x = g.activate(g.add("Add", y, shortcut))
    return g.model(height, width, [g.classify(x)])


def resnet18(height: int = 224, width: int = 224) -> onnx.ModelProto:
    return resnet([2, 2, 2, 2], False, height, width)


def resnet50(height: int = 224, width: int = 224) -> onnx.ModelProto:
    return resnet([3, 4, 6, 3], True, height, width)


def resnext50(height: int = 224, width: int = 224) -> onnx.ModelProto:
    return resnet([3, 4, 6, 3], True, height, width, groups=32)


def inverted_residuals(g: Graph, most_stride: int) -> str:
    """MobileNetV2's body. Past `most_stride`, its layers are dilated in place of strided."""
    x = g.linear_conv(g.conv(g.conv("images", 32, 3, 2), 32, 3, groups=32), 16)
    total_stride, gap = 2, 1
    for filters, depth, stage_stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
        total_stride *= stage_stride
        for block in range(depth):
            stride = 1 if block or total_stride > most_stride else stage_stride
            y = g.linear_conv(g.activate(g.depthwise(g.conv(x, 6 * g.channels[x]), 3, stride, gap)), filters)
            x = g.add("Add", x, y) if block else y
            gap = max(total_stride // most_stride, 1)
    return x


def mobilenet_v2(height: int = 224, width: int = 224) -> onnx.ModelProto:
    g = Graph("relu6")
    return g.model(height, width, [g.classify(g.conv(inverted_residuals(g, 32), 1280))])


def deeplabv3(height: int = 256, width: int = 256) -> onnx.ModelProto:
    """On MobileNetV2, at a stride of 8, with 21 classes."""
    g = Graph("relu6")
    x = inverted_residuals(g, 8)
    scene = g.conv(g.add("GlobalAveragePool", x), 256)
    scene = g.add("Resize", scene, "", "", g.integers(1, 256, height // 8, width // 8), mode="linear")
    scores = g.linear_conv(g.conv(g.concat(scene, g.conv(x, 256)), 256), 21)
    return g.model(height, width, [g.add("Resize", scores, "", "", g.integers(1, 21, height, width), mode="linear")])


def gated_block(g: Graph, x: str, wide: int, filters: int, side: int, stride: int, narrow: int) -> str:
    y = g.activate(g.depthwise(x if wide == g.channels[x] else g.conv(x, wide), side, stride))
    y = g.linear_conv(g.gated(y, narrow) if narrow else y, filters)
    return g.add("Add", x, y) if stride == 1 and filters == g.channels[x] else y


def mobilenet_v3(height: int = 224, width: int = 224) -> onnx.ModelProto:
    """The large one, with hard-swish throughout."""
    g = Graph("hard_swish")
    x = g.conv("images", 16, 3, 2)
    blocks = [(16, 16, 3, 1, 0), (64, 24, 3, 2, 0), (72, 24, 3, 1, 0), (72, 40, 5, 2, 24), *[(120, 40, 5, 1, 32)] * 2]
    blocks += [(240, 80, 3, 2, 0), (200, 80, 3, 1, 0), *[(184, 80, 3, 1, 0)] * 2, (480, 112, 3, 1, 120)]
    blocks += [(672, 112, 3, 1, 168), (672, 160, 5, 2, 168), *[(960, 160, 5, 1, 240)] * 2]
    for block in blocks:
        x = gated_block(g, x, *block)
    return g.model(height, width, [g.classify(g.conv(g.add("GlobalAveragePool", g.conv(x, 960)), 1280))])


def efficientnet_b0(height: int = 224, width: int = 224) -> onnx.ModelProto:
    g = Graph("silu")
    x = gated_block(g, g.conv("images", 32, 3, 2), 32, 16, 3, 1, 8)
    stages = [(24, 2, 3, 2), (40, 2, 5, 2), (80, 3, 3, 2), (112, 3, 5, 1), (192, 4, 5, 2), (320, 1, 3, 1)]
    for filters, depth, side, stride in stages:
        for block in range(depth):
            x = gated_block(g, x, 6 * g.channels[x], filters, side, 1 if block else stride, g.channels[x] // 4)
    return g.model(height, width, [g.classify(g.conv(x, 1280))])


def shufflenet_v2(height: int = 224, width: int = 224) -> onnx.ModelProto:
    g = Graph("relu")
    x = g.max_pool(g.conv("images", 24, 3, 2), 3, 2)
    for half, depth, stride in [(58, 4, 8), (116, 8, 16), (232, 4, 32)]:
        for block in range(depth):
            kept, changed = g.split(x, half, half) if block else (g.conv(g.depthwise(x, 3, 2), half), x)
            x = g.concat(kept, g.conv(g.depthwise(g.conv(changed, half), 3, 1 if block else 2), half))
            size = height // stride, width // stride
            x = g.reshape(g.add("Transpose", g.reshape(x, 1, 2, half, *size), perm=[0, 2, 1, 3, 4]), 1, -1, *size)
    return g.model(height, width, [g.classify(g.conv(x, 1024))])


def convnext_tiny(height: int = 224, width: int = 224) -> onnx.ModelProto:
    """With its layer scales folded into the weights."""
    g = Graph("relu")

    def downsample(x: str, filters: int, side: int) -> str:
        weights = g.weights(filters, g.channels[x], side, side)
        return g.add("Conv", x, weights, g.weights(filters), channels=filters, strides=[side, side])

    def channels_last(x: str) -> str:
        return g.add("Transpose", x, perm=[0, 2, 3, 1])

    def channels_first(x: str) -> str:
        return g.add("Transpose", x, perm=[0, 3, 1, 2])

    def norm(x: str) -> str:
        return g.add("LayerNormalization", x, g.constant(np.ones(g.channels[x], "f")), g.weights(g.channels[x]))

    x = channels_first(norm(channels_last(downsample("images", 96, 4))))
    for size, depth in (96, 3), (192, 3), (384, 9), (768, 3):
        if size != g.channels[x]:
            x = downsample(channels_first(norm(channels_last(x))), size, 2)
        for _ in range(depth):
            y = g.dense(norm(channels_last(g.depthwise(x, 7))), 4 * size)
            x = g.add("Add", x, channels_first(g.dense(gelu(g, y), size)))
    return g.model(height, width, [g.dense(norm(g.add("ReduceMean", x, axes=[2, 3], keepdims=0)), 1000)])


def googlenet(height: int = 224, width: int = 224) -> onnx.ModelProto:
    g = Graph("relu")

    def inception(x: str, ones: int, narrow: int, threes: int, narrower: int, fives: int, pooled: int) -> str:
        windows = g.conv(g.conv(x, narrow), threes, 3), g.conv(g.conv(x, narrower), fives, 3)
        return g.concat(g.conv(x, ones), *windows, g.conv(g.max_pool(x, 3, 1), pooled))

    stages = [
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [(192, 96, 208, 16, 48, 64), (160, 112, 224, 24, 64, 64), (128, 128, 256, 24, 64, 64)],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ]
    stages[1] += [(112, 144, 288, 32, 64, 64), (256, 160, 320, 32, 128, 128)]
    x = g.conv(g.conv(g.max_pool(g.conv("images", 64, 7, 2), 3, 2), 64), 192, 3)
    for stage in stages:
        x = g.max_pool(x, 3, 2)
        for widths in stage:
            x = inception(x, *widths)
    return g.model(height, width, [g.dense(g.add("ReduceMean", x, axes=[2, 3], keepdims=0), 1000)])


def unet(height: int = 128, width: int = 128) -> onnx.ModelProto:
    """With GroupNorm in eight groups, as PyTorch writes it."""
    g = Graph("silu")

    def layer(x: str, filters: int) -> str:
        x = g.linear_conv(x, filters, 3)
        ones, zeros = g.constant(np.ones(8, "f")), g.constant(np.zeros(8, "f"))
        y = g.add("Reshape", g.add("InstanceNormalization", g.reshape(x, 0, 8, -1), ones, zeros), g.add("Shape", x))
        return g.activate(g.add("Add", g.add("Mul", y, g.weights(filters, 1, 1)), g.weights(filters, 1, 1)))

    skips = [layer(layer("images", 32), 32)]
    for filters in 64, 128, 256:
        skips.append(layer(layer(g.max_pool(skips[-1], 3, 2), filters), filters))
    x = skips.pop()
    for skip in reversed(skips):
        x = layer(layer(g.concat(g.doubled(x), skip), g.channels[skip]), g.channels[skip])
    return g.model(height, width, [g.linear_conv(x, 2)])


def gelu(g: Graph, x: str) -> str:
    gate = g.add("Add", g.add("Erf", g.add("Div", x, g.constant(np.float32(2**0.5)))), g.constant(np.float32(1)))
    return g.add("Mul", g.add("Mul", x, gate), g.constant(np.float32(0.5)))


def vit_tiny(height: int = 224, width: int = 224) -> onnx.ModelProto:
    return vision_transformer(height, width, size=192, heads=3)


def vit_base(height: int = 224, width: int = 224) -> onnx.ModelProto:
    return vision_transformer(height, width, size=768, heads=12)


def vision_transformer(height: int, width: int, size: int, heads: int) -> onnx.ModelProto:
    """With a mean over the patches in place of a class token."""
    g = Graph("relu")
    patches = height // 16 * (width // 16)

    def norm(x: str) -> str:
        return g.add("LayerNormalization", x, g.constant(np.ones(size, "f")), g.weights(size))

    def by_head(x: str, *order: int) -> str:
        return g.add("Transpose", g.reshape(g.dense(x, size), 1, patches, heads, -1), perm=order)

    x = g.add("Conv", "images", g.weights(size, 3, 16, 16), channels=size, kernel_shape=[16, 16], strides=[16, 16])
    x = g.add("Add", g.add("Transpose", g.reshape(x, 1, size, -1), perm=[0, 2, 1]), g.weights(1, patches, size))
    for _ in range(12):
        y = norm(x)
        scores = g.add("MatMul", by_head(y, 0, 2, 1, 3), by_head(y, 0, 2, 3, 1))
        shares = g.add("Softmax", g.add("Mul", scores, g.constant(np.float32((size / heads) ** -0.5))))
        y = g.add("Transpose", g.add("MatMul", shares, by_head(y, 0, 2, 1, 3)), perm=[0, 2, 1, 3])
        x = g.add("Add", x, g.dense(g.reshape(y, 1, patches, size), size))
        x = g.add("Add", x, g.dense(gelu(g, g.dense(norm(x), 4 * size)), size))
    return g.model(height, width, [g.dense(g.add("ReduceMean", norm(x), axes=[1], keepdims=0), 1000)])


def encoder(length: int = 128, size: int = 384, heads: int = 12) -> onnx.ModelProto:
    """Six layers as in MiniLM, from embeddings to embeddings."""
    g = Graph("relu")
    g.channels["images"] = size

    def norm(x: str) -> str:
        return g.add("LayerNormalization", x, g.constant(np.ones(size, "f")), g.weights(size))

    def by_head(x: str, *order: int) -> str:
        return g.add("Transpose", g.reshape(g.dense(x, size), 1, -1, heads, size // heads), perm=order)

    x = "images"
    for _ in range(6):
        scores = g.add("MatMul", by_head(x, 0, 2, 1, 3), by_head(x, 0, 2, 3, 1))
        shares = g.add("Softmax", g.add("Mul", scores, g.constant(np.float32((size / heads) ** -0.5))))
        y = g.add("Transpose", g.add("MatMul", shares, by_head(x, 0, 2, 1, 3)), perm=[0, 2, 1, 3])
        x = norm(g.add("Add", x, g.dense(g.reshape(y, 1, -1, size), size)))
        x = norm(g.add("Add", x, g.dense(g.activate(g.dense(x, 4 * size)), size)))
    return g.model_of([1, length, size], [x])


def crnn(height: int = 32, width: int = 320) -> onnx.ModelProto:
    """A reader of text: depthwise layers, then an LSTM in both directions along the line."""
    g = Graph("hard_swish")
    x, hidden = g.conv("images", 16, 3, 2), 96
    for filters, stride in [(32, 1), (64, 2), (64, 1), (128, 1), (128, 1), (256, 1)]:
        x = g.conv(g.activate(g.depthwise(x, 3, stride)), filters)
    x = g.add("Transpose", g.add("ReduceMean", x, axes=[2], keepdims=0), perm=[2, 0, 1])
    for _ in range(2):
        weights = [g.constant(g.noise.normal(0, 0.1, (2, 4 * hidden, n)).astype("f")) for n in (g.channels[x], hidden)]
        x = g.add("LSTM", x, *weights, channels=2 * hidden, hidden_size=hidden, direction="bidirectional")
        x = g.reshape(g.add("Transpose", x, perm=[0, 2, 1, 3]), -1, 1, 2 * hidden)
    return g.model(height, width, [g.dense(x, 97)])


def yolov5s(height: int = 640, width: int = 640) -> onnx.ModelProto:
    """Release 6, up to the three maps that boxes are decoded from."""
    g = Graph("silu")

    def cross_stage(x: str, filters: int, depth: int = 1, shortcuts: bool = False) -> str:
        y = g.conv(x, filters // 2)
        for _ in range(depth):
            z = g.conv(g.conv(y, filters // 2), filters // 2, 3)
            y = g.add("Add", y, z) if shortcuts else z
        return g.conv(g.concat(y, g.conv(x, filters // 2)), filters)

    levels = [g.conv("images", 32, 6, 2)]
    for filters, depth in [(64, 1), (128, 2), (256, 3), (512, 1)]:
        levels.append(cross_stage(g.conv(levels[-1], filters, 3, 2), filters, depth, shortcuts=True))
    x, narrowed = g.pyramid_pool(levels[-1]), []
    for level in levels[3], levels[2]:
        narrowed.append(g.conv(x, g.channels[level]))
        x = cross_stage(g.concat(g.doubled(narrowed[-1]), level), g.channels[level])
    maps = [x]
    for side in reversed(narrowed):
        maps.append(cross_stage(g.concat(g.conv(maps[-1], g.channels[side], 3, 2), side), 2 * g.channels[side]))
    return g.model(height, width, [g.linear_conv(x, 255) for x in maps])


def yolov8n(height: int = 640, width: int = 640) -> onnx.ModelProto:
    """With its head, which decodes boxes from distributions over 16 distances."""
    g = Graph("silu")

    def cross_stage(x: str, filters: int, depth: int = 1, shortcuts: bool = False) -> str:
        parts = g.split(g.conv(x, filters), filters // 2, filters // 2)
        for _ in range(depth):
            y = g.conv(g.conv(parts[-1], filters // 2, 3), filters // 2, 3)
            parts.append(g.add("Add", parts[-1], y) if shortcuts else y)
        return g.conv(g.concat(*parts), filters)

    levels = [g.conv("images", 16, 3, 2)]
    for filters, depth in [(32, 1), (64, 2), (128, 2), (256, 1)]:
        levels.append(cross_stage(g.conv(levels[-1], filters, 3, 2), filters, depth, shortcuts=True))
    coarse = g.pyramid_pool(levels[-1])
    middle = cross_stage(g.concat(g.doubled(coarse), levels[3]), 128)
    maps = [cross_stage(g.concat(g.doubled(middle), levels[2]), 64)]
    for side in middle, coarse:
        maps.append(cross_stage(g.concat(g.conv(maps[-1], g.channels[maps[-1]], 3, 2), side), g.channels[side]))

    rows, centres, strides = [], [], []
    for x, stride in zip(maps, [8, 16, 32], strict=True):
        branches = [g.linear_conv(g.conv(g.conv(x, size, 3), size, 3), size) for size in (64, 80)]
        rows.append(g.add("Reshape", g.concat(*branches), g.integers(1, 144, -1)))
        ones = g.ones_for_cells(x)
        counts = [g.add("CumSum", ones, g.constant(np.int64(axis))) for axis in (3, 2)]
        centres.append(g.reshape(g.add("Sub", g.concat(*counts), g.constant(np.float32(0.5))), 1, 2, -1))
        strides.append(g.reshape(g.add("Mul", ones, g.constant(np.float32(stride))), 1, 1, -1))
    bins, scores = g.split(g.add("Concat", *rows, axis=2), 64, 80)
    bins = g.add("Transpose", g.add("Reshape", bins, g.integers(1, 4, 16, -1)), perm=[0, 2, 1, 3])
    distances = g.add("Conv", g.add("Softmax", bins, axis=1), g.constant(np.arange(16, dtype="f").reshape(1, 16, 1, 1)))
    before, after = g.split(g.add("Reshape", distances, g.integers(1, 4, -1)), 2, 2)
    anchors = g.add("Concat", *centres, axis=2)
    low, high = g.add("Sub", anchors, before, channels=2), g.add("Add", anchors, after, channels=2)
    boxes = g.concat(g.add("Div", g.add("Add", low, high), g.constant(np.float32(2))), g.add("Sub", high, low))
    boxes = g.add("Mul", boxes, g.add("Concat", *strides, axis=2))
    return g.model(height, width, [g.concat(boxes, g.add("Sigmoid", scores))])


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(globals()[path.stem](), path)
