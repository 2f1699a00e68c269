"""Small detectors with the arithmetic of real ones, whose layers say what a test has planted.

The picture is 96x64, in cells of 8. Each network finds a box of class 1 with a score of 0.9 at (12, 20, 36, 36), the
same again in the next cell with 0.7, and one of class 2 with 0.6 at (52, 28, 76, 44).
"""

import numpy as np
from models import floats, ints, model, node
from onnx import TensorProto

WIDTH, HEIGHT, STRIDE, CLASSES = 96, 64, 8, 3
ROWS, COLUMNS = HEIGHT // STRIDE, WIDTH // STRIDE
CELLS = ROWS * COLUMNS
OBJECTS = {(3, 2): ((12, 20, 36, 36), 0.9, 1), (3, 3): ((12, 20, 36, 36), 0.7, 1), (4, 7): ((52, 28, 76, 44), 0.6, 2)}
FOUND = (12, 20, 36, 36, 0.9, 1), (52, 28, 76, 44, 0.6, 2)
GRID = np.stack(np.meshgrid(np.arange(COLUMNS), np.arange(ROWS)), -1).reshape(1, CELLS, 2).astype("f")


def logit(share):
    return np.log(share / (1 - np.asarray(share)))


def centre_and_size(box):
    return np.add(box[:2], box[2:]) / 2, np.subtract(box[2:], box[:2])


class Network:
    """A subclass sets `centres`, `sizes` and `scores`, with a row for each cell."""

    def __init__(self, batch=1, before=lambda net, x: x, input_type="f"):
        self.nodes, self.constants, self.batch = [], {}, batch
        self.inputs = {"x": np.zeros((batch, 3, HEIGHT, WIDTH), input_type)}
        stem = self.op("Conv", before(self, "x"), np.ones((1, 3, STRIDE, 4), "f"), strides=[4, 4], pads=[2, 0, 2, 0])
        self.nothing = self.op("Mul", self.op("MaxPool", stem, kernel_shape=[2, 2], strides=[2, 2]), floats(0))

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        results = [f"t{len(self.nodes)}.{i}" for i in range(outputs)]
        self.nodes.append(node(kind, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def constant(self, value):
        self.constants[f"c{len(self.constants)}"] = np.asarray(value)
        return f"c{len(self.constants) - 1}"

    def layer(self, channels, say, elsewhere=0.0):
        """A convolution that gives `say(cell, box, score, class)` at each object, as [batch, cells, channels]."""
        planted = np.full((1, channels, ROWS, COLUMNS), elsewhere, "f")
        for (row, column), about in OBJECTS.items():
            planted[0, :, row, column] = say(floats(column, row), *about)
        result = self.op("Conv", self.op("Add", self.nothing, planted), np.eye(channels, dtype="f")[..., None, None])
        return self.transposed(self.op("Reshape", result, ints(0, channels, CELLS)))

    def class_logits(self):
        return self.layer(
            CLASSES, lambda _, __, score, kind: np.where(np.arange(CLASSES) == kind, logit(score), -9), -9
        )

    def transposed(self, table):
        return self.op("Transpose", table, perm=[0, 2, 1])

    def columns(self, table, start, end):
        return self.op("Slice", table, ints(start), ints(end), ints(-1))

    def join(self, *parts):
        return self.op("Concat", *parts, axis=-1)

    def real(self, value):
        return self.op("Cast", value, to=TensorProto.FLOAT)

    def corners(self):
        reach = self.op("Mul", self.sizes, floats(0.5))
        return self.join(self.op("Sub", self.centres, reach), self.op("Add", self.centres, reach))

    def best(self):
        """Each row's score and class."""
        return self.op("ReduceMax", self.scores, axes=[2]), self.real(self.op("ArgMax", self.scores, axis=2))

    def after_nms(self):
        """Flat tables of the image, the corners, the score and the class."""
        corners = self.corners()
        kept = self.op("NonMaxSuppression", corners, self.transposed(self.scores), ints(9), floats(0.5), floats(0.3))
        boxes = self.op("GatherND", corners, self.op("Gather", kept, ints(0, 2), axis=1))
        scores = self.op("GatherND", self.scores, self.op("Gather", kept, ints(0, 2, 1), axis=1))
        image, kind = (self.real(self.columns(kept, i, i + 1)) for i in range(2))
        return image, boxes, self.op("Unsqueeze", scores, ints(1)), kind

    def giving(self, metadata=None, **outputs):
        nodes = [*self.nodes, *(node("Identity", [source], [name]) for name, source in outputs.items())]
        graph = model(nodes, self.inputs, self.constants, list(outputs))
        for key, value in (metadata or {}).items():
            graph.metadata_props.add(key=key, value=value)
        return graph


class Distances(Network):
    """Distances from each cell to a box's sides: as DFL with 16 bins for YOLOv8, or plainly as RTMDet has them."""

    def __init__(self, bins=16, **options):
        super().__init__(**options)
        anchors = GRID + np.float32(0.5)

        def sides(cell, box, *_):
            return np.abs(np.divide(box, STRIDE) - np.tile(cell + 0.5, 2))

        if bins:
            peaks = self.layer(4 * bins, lambda *about: -50 * np.abs(np.arange(bins) - sides(*about)[:, None]).ravel())
            shares = self.op("Softmax", self.op("Reshape", peaks, ints(0, CELLS, 4, bins)))
            distances = self.op("MatMul", shares, np.arange(bins, dtype="f")[:, None])
            distances = self.op("Reshape", distances, ints(0, CELLS, 4))
        else:
            distances = self.layer(4, sides)
        near = self.op("Sub", anchors, self.columns(distances, 0, 2))
        far = self.op("Add", anchors, self.columns(distances, 2, 4))
        self.centres = self.op("Mul", self.op("Add", near, far), floats(STRIDE / 2))
        self.sizes = self.op("Mul", self.op("Sub", far, near), floats(STRIDE))
        self.scores = self.op("Sigmoid", self.class_logits())


class Anchors(Network):
    """YOLOv5's one layer, with sigmoids for the box, the objectness and the classes."""

    def __init__(self, **options):
        super().__init__(**options)

        def say(cell, box, score, kind):
            centre, size = centre_and_size(box)
            place = np.clip((centre / STRIDE - cell + 0.5) / 2, 0.01, 0.99)
            return logit([*place, *np.sqrt(size / 20) / 2, score, *np.where(np.arange(CLASSES) == kind, 0.9999, 0.01)])

        self.shares = self.op("Sigmoid", self.layer(5 + CLASSES, say, -9))
        doubled = self.op("Mul", self.shares, floats(2))
        self.centres = self.op("Mul", self.op("Add", self.columns(doubled, 0, 2), GRID - 0.5), floats(STRIDE))
        self.sizes = self.op("Mul", self.op("Pow", self.columns(doubled, 2, 4), floats(2)), floats(20))
        self.objectness, self.classes = self.columns(self.shares, 4, 5), self.columns(self.shares, 5, 5 + CLASSES)
        self.scores = self.op("Mul", self.objectness, self.classes)


class Offsets(Network):
    """YOLOX's three layers."""

    def __init__(self, **options):
        super().__init__(**options)

        def say(cell, box, *_):
            centre, size = centre_and_size(box)
            return [*(centre / STRIDE - cell), *np.log(size / STRIDE)]

        self.raw = self.layer(4, say)
        self.objectness = self.op("Sigmoid", self.layer(1, lambda *_: 20))
        self.classes = self.op("Sigmoid", self.class_logits())
        self.centres = self.op("Mul", self.op("Add", self.columns(self.raw, 0, 2), GRID), floats(STRIDE))
        self.sizes = self.op("Mul", self.op("Exp", self.columns(self.raw, 2, 4)), floats(STRIDE))
        self.scores = self.op("Mul", self.objectness, self.classes)


class Queries(Network):
    """RT-DETR's best cells, whose anchors a matrix product refines. Its boxes are from 0 to 1."""

    def __init__(self, **options):
        super().__init__(**options)
        anchors = logit(np.concatenate([(GRID + 0.5) / (COLUMNS, ROWS), np.full_like(GRID, 0.1)], -1)).astype("f")

        def say(cell, box, *_):
            shares = np.concatenate(centre_and_size(box)) / (WIDTH, HEIGHT, WIDTH, HEIGHT)
            return logit(shares) - anchors[0, int(cell[1] * COLUMNS + cell[0])]

        logits = self.op("MatMul", self.class_logits(), np.eye(CLASSES, dtype="f"))
        _, best = self.op("TopK", self.op("ReduceMax", logits, axes=[2]), ints(10), axis=1, outputs=2)
        changes = self.op("MatMul", self.layer(4, say), np.eye(4, dtype="f"))
        self.boxes = self.op("Sigmoid", self.op("GatherND", self.op("Add", changes, anchors), best, batch_dims=1))
        self.centres, self.sizes = self.columns(self.boxes, 0, 2), self.columns(self.boxes, 2, 4)
        self.logits = self.op("GatherND", logits, best, batch_dims=1)

    def scaled_by(self, size):
        """RT-DETR's ending: the labels, the boxes and the scores of the best pairs of a query and a class."""
        flat = self.op("Flatten", self.op("Sigmoid", self.logits))
        scores, pairs = self.op("TopK", flat, ints(5), outputs=2)
        queries = self.op("Div", pairs, ints(CLASSES))
        boxes = self.op(
            "Mul", self.corners(), self.op("Unsqueeze", self.op("Tile", self.real(size), ints(1, 2)), ints(1))
        )
        return {
            "labels": self.op("Sub", pairs, self.op("Mul", queries, ints(CLASSES))),
            "boxes": self.op("GatherND", boxes, self.op("Unsqueeze", queries, ints(2)), batch_dims=1),
            "scores": scores,
        }


def yolov8(**options):
    net = Distances(**options)
    return net.giving(y=net.transposed(net.join(net.centres, net.sizes, net.scores)))
