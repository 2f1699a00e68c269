"""Writes a Llama of the hub for llama.cpp, with every matrix in Q4_0. That has as many bits as ONNX's 4-bit file."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.torch import load_file


def with_pairs_side_by_side(matrix: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """The hub's models rotate a head's first half against its second, but llama.cpp rotates neighbours."""
    halves = matrix.reshape(heads, 2, -1, matrix.shape[1])
    return halves.swapaxes(1, 2).reshape(matrix.shape)


def write(name: str, downloads: Path, path: Path) -> None:
    config = json.loads(Path(hf_hub_download(name, "config.json", cache_dir=downloads)).read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    four_bits = gguf.GGMLQuantizationType.Q4_0
    for key, tensor in load_file(hf_hub_download(name, "model.safetensors", cache_dir=downloads)).items():
        values = tensor.float().numpy()
        layer = key.split(".")[-2]
        if layer in heads:
            values = with_pairs_side_by_side(values, heads[layer])
        own_name = names.get_name(key, try_suffixes=[".weight"])
        if values.ndim == 2:
            writer.add_tensor(own_name, gguf.quantize(values, four_bits), raw_dtype=four_bits)
        else:
            writer.add_tensor(own_name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(path)
