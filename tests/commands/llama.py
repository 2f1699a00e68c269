"""A small language model, in the forms that exporters give it, and its logits by ONNX Runtime."""

import numpy as np
from models import ints, model, node, noise, oracle
from onnx import TensorProto, helper

VOCABULARY, WIDTH, HEADS, KEY_HEADS, DEPTH, LAYERS, POSITIONS = 96, 64, 4, 2, 16, 2, 128
MICROSOFT = {"domain": "com.microsoft"}
CACHES = [f"past_key_values.{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
TABLE = noise(VOCABULARY, WIDTH)


class Llama:
    """`form` is "grouped", as ONNX Runtime GenAI writes it; "scatter", with opset 24's operators; or "concat"."""

    def __init__(self, form="grouped", bits=32, takes_embeddings=False, rows="rows"):
        self.form, self.bits, self.nodes, self.layer_count = form, bits, [], 0
        angles = np.outer(np.arange(POSITIONS), 100.0 ** -np.linspace(0, 1, DEPTH // 2)).astype("f")
        self.constants = {"cos": np.cos(angles), "sin": np.sin(angles), "one": ints(1)}
        self.inputs = {name: (TensorProto.FLOAT, [1, KEY_HEADS, rows, DEPTH]) for name in CACHES}
        x = self.embed(takes_embeddings)
        self.add_lengths()
        for layer in range(LAYERS):
            x = self.add("Add", x, self.dense(self.attend(self.norm(x), layer), WIDTH, WIDTH))
            x = self.add("Add", x, self.feed_forward(self.norm(x)))
        self.nodes.append(node("Identity", [self.dense(self.norm(x), WIDTH, VOCABULARY)], ["logits"]))

    def model(self):
        outputs = ["logits", *(name.replace("past_key_values", "present") for name in CACHES)]
        result = model(self.nodes, {}, self.constants, outputs, opset=24)
        result.graph.input.extend(helper.make_tensor_value_info(name, *about) for name, about in self.inputs.items())
        return result

    def add(self, op, *inputs, more_outputs=(), **attributes):
        result = f"t{len(self.nodes)}"
        self.nodes.append(node(op, inputs, [result, *more_outputs], **attributes))
        return result

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def embed(self, takes_embeddings):
        if takes_embeddings:
            self.inputs["inputs_embeds"] = TensorProto.FLOAT, [1, "tokens", WIDTH]
            return "inputs_embeds"
        self.inputs["input_ids"] = TensorProto.INT64, [1, "tokens"]
        return self.add("Gather", self.constant(TABLE), "input_ids")

    def add_lengths(self):
        if self.form == "grouped":
            self.inputs["attention_mask"] = TensorProto.INT64, [1, "total"]
            length = self.add("ReduceSum", "attention_mask", "one", keepdims=0)
            self.last = self.add("Cast", self.add("Sub", length, "one"), to=TensorProto.INT32)
            total = self.add("Gather", self.add("Shape", "attention_mask"), self.constant(np.array(1)))
            self.total = self.add("Cast", total, to=TensorProto.INT32)
            return
        self.inputs["position_ids"] = TensorProto.INT64, [1, "tokens"]
        if self.form == "scatter":
            self.inputs |= dict.fromkeys(["write_indices", "nonpad_kv_seqlen"], (TensorProto.INT64, [1]))
            rows = self.add("Gather", self.add("Shape", CACHES[0]), self.constant(np.array(2)))
            keys = self.add("Range", self.constant(np.array(0)), rows, self.constant(np.array(1)))
            self.mask = self.add("LessOrEqual", keys, self.add("Transpose", "position_ids"))

    def norm(self, x):
        return self.add("RMSNormalization", x, self.constant(np.ones(WIDTH, "f")))

    def dense(self, x, depth, columns):
        """Every form has the same weights, which 4 bits hold exactly."""
        self.layer_count += 1
        draw = np.random.default_rng(self.layer_count)
        levels = draw.integers(1, 16, (columns, depth // 32, 32), "u1")
        scales = (draw.uniform(0.2, 0.4, (columns, depth // 32)) / np.sqrt(depth)).astype("f")
        if self.bits == 4:
            packed = levels[..., 0::2] | levels[..., 1::2] << 4
            sizes = {"K": depth, "N": columns, "bits": 4, "block_size": 32}
            return self.add("MatMulNBits", x, self.constant(packed), self.constant(scales), **sizes, **MICROSOFT)
        weights = ((levels.astype("f") - 8) * scales[..., None]).reshape(columns, depth)
        return self.add("MatMul", x, self.constant(weights.T.copy()))

    def feed_forward(self, x):
        gate = self.dense(x, WIDTH, 2 * WIDTH)
        gated = self.add("Mul", self.add("Mul", gate, self.add("Sigmoid", gate)), self.dense(x, WIDTH, 2 * WIDTH))
        return self.dense(gated, 2 * WIDTH, WIDTH)

    def attend(self, x, layer):
        q, k, v = (self.dense(x, WIDTH, heads * DEPTH) for heads in (HEADS, KEY_HEADS, KEY_HEADS))
        past = CACHES[2 * layer : 2 * layer + 2]
        present = [name.replace("past_key_values", "present") for name in past]
        if self.form == "grouped":
            inputs = q, k, v, *past, self.last, self.total, "cos", "sin"
            sizes = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1}
            return self.add("GroupQueryAttention", *inputs, more_outputs=present, **sizes, **MICROSOFT)
        q, k, v = (self.split_heads(part) for part in (q, k, v))
        q, k = (self.add("RotaryEmbedding", part, "cos", "sin", "position_ids") for part in (q, k))
        for old, rows, new in zip(past, (k, v), present, strict=True):
            if self.form == "scatter":
                self.nodes.append(node("TensorScatter", [old, rows, "write_indices"], [new]))
            else:
                self.nodes.append(node("Concat", [old, rows], [new], axis=2))
        if self.form == "scatter":
            heads = self.add("Attention", q, *present, self.mask, "", "", "nonpad_kv_seqlen")
        else:
            heads = self.add("Attention", q, *present, is_causal=1)
        return self.add("Reshape", self.add("Transpose", heads, perm=[0, 2, 1, 3]), self.constant(ints(0, 0, -1)))

    def split_heads(self, x):
        return self.add("Transpose", self.add("Reshape", x, self.constant(ints(0, 0, -1, DEPTH))), perm=[0, 2, 1, 3])


def logits_after(tokens):
    """From one run on all of the tokens, with no cache."""
    inputs = {name: np.zeros((1, KEY_HEADS, 0, DEPTH), "f") for name in CACHES}
    inputs |= {"input_ids": ints(*tokens)[None], "attention_mask": np.ones((1, len(tokens)), np.int64)}
    return oracle(Llama().model(), inputs)[0][0, -1]
