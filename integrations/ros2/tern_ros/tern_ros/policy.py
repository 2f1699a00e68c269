"""From `observation` to `action`, both std_msgs/Float32MultiArray. Each is the model's tensors, end to end."""

from __future__ import annotations

import numpy as np
from std_msgs.msg import Float32MultiArray
from tern_runtime import Engine

from .model_node import ModelNode, spin


class PolicyNode(ModelNode):
    runner: Engine

    def __init__(self) -> None:
        super().__init__("tern_policy")
        self.runner = Engine(self.model, **self.options)
        self.shapes = self.runner.inputs
        for name, shape in self.shapes.items():
            if -1 in shape[1:]:
                raise ValueError(f"only the batch may be open, but input '{name}' is {shape}")
            self.shapes[name] = tuple(map(abs, shape))  # An open batch is 1.
        self.runner.prepare(self.shapes)
        self.ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        self.publisher = self.create_publisher(Float32MultiArray, "action", 10)
        self.listen(Float32MultiArray, "observation", self.act)

    def act(self, message: Float32MultiArray) -> None:
        values = np.asarray(message.data, np.float32)
        if len(values) != self.ends[-1] or not np.isfinite(values).all():
            raise ValueError(f"the model takes {self.ends[-1]} finite values, which these {len(values)} are not")
        parts = np.split(values, self.ends[:-1])
        outputs = self.runner.run(
            {name: parts[i].reshape(shape) for i, (name, shape) in enumerate(self.shapes.items())}
        )
        action = np.concatenate([output.ravel() for output in outputs.values()]).astype(np.float32)
        if not np.isfinite(action).all():
            raise ValueError("the action is not finite")
        self.publisher.publish(Float32MultiArray(data=action.tolist()))


def main() -> None:
    spin(PolicyNode)
