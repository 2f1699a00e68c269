"""From `observation` to `action`, both std_msgs/Float32MultiArray. Each is the model's tensors, end to end."""

from __future__ import annotations

import numpy as np
from std_msgs.msg import Empty, Float32MultiArray
from tern_runtime import Engine

from .model_node import ModelNode, spin


def states_of(text: str) -> dict[str, str]:
    """From INPUT=OUTPUT, with commas between several."""
    links = [link.split("=") for link in text.split(",") if link.strip()]
    if any(len(link) != 2 for link in links):
        raise ValueError(f"states must be like h_in=h_out,c_in=c_out, not {text!r}")
    return {name.strip(): source.strip() for name, source in links}


class PolicyNode(ModelNode):
    runner: Engine

    def __init__(self) -> None:
        super().__init__("tern_policy")
        self.states = states_of(self.setting("states", ""))
        self.runner = Engine(self.model, states=self.states, **self.options)
        self.shapes = self.runner.inputs
        for name, shape in self.shapes.items():
            if -1 in shape[1:]:
                raise ValueError(f"only the batch may be open, but input '{name}' is {shape}")
            self.shapes[name] = tuple(map(abs, shape))  # An open batch is 1.
        self.runner.prepare(self.shapes)
        self.ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        self.publisher = self.create_publisher(Float32MultiArray, "action", 10)
        self.create_subscription(Empty, "reset", lambda _: self.runner.reset_state(), 10)
        self.listen(Float32MultiArray, "observation", self.act)

    def act(self, message: Float32MultiArray) -> None:
        values = np.asarray(message.data, np.float32)
        if len(values) != self.ends[-1] or not np.isfinite(values).all():
            raise ValueError(f"the model takes {self.ends[-1]} finite values, which these {len(values)} are not")
        parts = np.split(values, self.ends[:-1])
        outputs = self.runner.run(
            {name: parts[i].reshape(shape) for i, (name, shape) in enumerate(self.shapes.items())}
        )
        # The first output is the action even if it is also a state, as it is where a policy sees its last action.
        first, *others = outputs
        names = [first, *(name for name in others if name not in self.states.values())]
        action = np.concatenate([outputs[name].ravel() for name in names]).astype(np.float32)
        if not np.isfinite(action).all():
            self.runner.reset_state()  # It is likely spoilt too.
            raise ValueError("the action is not finite")
        self.publisher.publish(Float32MultiArray(data=action.tolist()))


def main() -> None:
    spin(PolicyNode)
