"""Usage: decoder.py WHEEL FOLDER. SmolLM2-135M-Instruct in tern, ONNX Runtime and llama.cpp, on one thread.

What the folder lacks is first made there, from the weights on huggingface.co."""

import importlib
import json
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from runtimes import output_of, process_bytes
from tables import figure, print_table

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGE = Path(__file__).parents[2] / "docs/architecture.md"
CAPACITY, ROUNDS, TIMED_TOKENS, PAGE_TOKENS, GREEDY_TOKENS = 1100, 5, 24, 600, 64
TIMES = {"token_128": "A token at depth 128, ms", "token_1024": "At 1,024", "prompt": "A prompt of 128"}
Logits = NDArray[np.float32]


class Runtime(Protocol):
    def append(self, tokens: Sequence[int]) -> Logits: ...
    def cut_back(self, length: int) -> None: ...


class OnnxRuntime:
    """Each cache is bound as both an input and an output, so that it grows in place, as in ONNX Runtime GenAI."""

    def __init__(self, library: Any, folder: Path) -> None:
        options = library.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = library.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
        self.binding = self.session.io_binding()
        self.length = 0
        sizes = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        shape = 1, sizes["num_key_value_heads"], CAPACITY, sizes["head_size"]
        names = [tensor.name for tensor in self.session.get_inputs() if tensor.name.startswith("past")]
        self.caches = {name: library.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32)) for name in names}
        self.binding.bind_output("logits")
        for name, cache in self.caches.items():
            self.binding.bind_ortvalue_input(name, cache)
            self.binding.bind_ortvalue_output(name.replace("past_key_values", "present"), cache)

    def append(self, tokens: Sequence[int]) -> Logits:
        self.length += len(tokens)
        self.binding.bind_cpu_input("input_ids", np.array([tokens], np.int64))
        self.binding.bind_cpu_input("attention_mask", np.ones((1, self.length), np.int64))
        self.binding.bind_output("logits")
        self.session.run_with_iobinding(self.binding)
        return np.array(self.binding.get_outputs()[0].numpy()[0, -1])

    def cut_back(self, length: int) -> None:
        self.length = length


class LlamaCpp:
    def __init__(self, library: Any, folder: Path) -> None:
        self.library = library
        model = library.llama_model_load_from_file(bytes(folder / "model.gguf"), library.llama_model_default_params())
        options = library.llama_context_default_params()
        options.n_ctx = CAPACITY
        options.n_threads = options.n_threads_batch = 1
        self.context = library.llama_init_from_model(model, options)
        self.vocabulary_size = library.llama_vocab_n_tokens(library.llama_model_get_vocab(model))

    def append(self, tokens: Sequence[int]) -> Logits:
        numbers = (self.library.llama_token * len(tokens))(*tokens)
        if self.library.llama_decode(self.context, self.library.llama_batch_get_one(numbers, len(tokens))) != 0:
            sys.exit("llama.cpp failed to decode")
        logits = self.library.llama_get_logits_ith(self.context, -1)
        return np.ctypeslib.as_array(logits, (self.vocabulary_size,)).copy()

    def cut_back(self, length: int) -> None:
        self.library.llama_memory_seq_rm(self.library.llama_get_memory(self.context), 0, length, -1)


def open_tern(library: Any, folder: Path) -> Runtime:
    decoder: Runtime = library.Decoder(folder / "model.onnx", capacity=CAPACITY, backend="cpu", threads=1)
    return decoder


RUNTIMES: dict[str, tuple[str, Callable[[Any, Path], Runtime]]] = {
    "tern": ("tern_runtime", open_tern),
    "ONNX Runtime": ("onnxruntime", OnnxRuntime),
    "llama.cpp": ("llama_cpp", LlamaCpp),
}


# ---- One runtime, in a process of its own ----


def append_ms(runtime: Runtime, tokens: Sequence[int]) -> float:
    start = time.perf_counter()
    runtime.append(tokens)
    return 1000 * (time.perf_counter() - start)


def token_ms(runtime: Runtime, tokens: Sequence[int]) -> float:
    return median(append_ms(runtime, [token]) for token in tokens[:TIMED_TOKENS])


def measure_speed(runtime: Runtime, tokens: list[int]) -> dict[str, Any]:
    """Memory is read at the end. The cache is filled 128 tokens at a time, so that no peer needs a larger arena."""
    runtime.append(tokens[:128])
    runtime.cut_back(0)
    result = {"prompt": append_ms(runtime, tokens[:128]), "token_128": token_ms(runtime, tokens[128:])}
    runtime.cut_back(128)
    for start in range(128, 1024, 128):
        runtime.append(tokens[start : start + 128])
    return result | {"token_1024": token_ms(runtime, tokens[1024:])}


def measure_perplexity(runtime: Runtime, tokens: list[int]) -> dict[str, Any]:
    surprises = []
    for token, following in pairwise(tokens[: PAGE_TOKENS + 1]):
        logits = runtime.append([token]).astype(np.float64)
        surprises.append(np.logaddexp.reduce(logits) - logits[following])
    return {"perplexity": float(np.exp(np.mean(surprises)))}


def decode_greedily(runtime: Runtime, tokens: list[int]) -> dict[str, Any]:
    chosen = [int(runtime.append(tokens[:100]).argmax())]
    while len(chosen) < GREEDY_TOKENS:
        chosen.append(int(runtime.append(chosen[-1:]).argmax()))
    return {"tokens": chosen}


TASKS = {"speed": measure_speed, "perplexity": measure_perplexity, "greedy": decode_greedily}


def work(name: str, task: str, folder: Path) -> dict[str, Any]:
    """Memory is counted from after the import, so nothing is charged for Python."""
    module, create = RUNTIMES[name]
    library = importlib.import_module(module)
    tokens = json.loads((folder.parent / "page.json").read_text())
    resident, start = process_bytes("VmRSS:"), time.perf_counter()
    runtime = create(library, folder)
    result = {"load_s": time.perf_counter() - start} | TASKS[task](runtime, tokens)
    return result | {"peak_mib": (process_bytes("VmHWM:") - resident) / 2**20}


# ---- The comparison ----


def prepare(folder: Path) -> None:
    """The files in ONNX are made by the recipe of docs/language-models.md."""
    for precision in "int4", "fp32":
        if not (folder / precision / "tokenizer.json").exists():
            options = ["-m", NAME, "-o", folder / precision, "-p", precision, "-e", "cpu", "-c", folder / "downloads"]
            output_of(
                [
                    sys.executable,
                    "-m",
                    "onnxruntime_genai.models.builder",
                    *options,
                    "--extra_options",
                    "hf_token=false",
                ]
            )
    if not (folder / "int4/model.gguf").exists():
        importlib.import_module("gguf_file").write(NAME, folder / "downloads", folder / "int4/model.gguf")
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(str(folder / "int4/tokenizer.json"))
    (folder / "page.json").write_text(json.dumps(tokenizer.encode(PAGE.read_text()).ids[:CAPACITY]))


def compare(site: str, folder: Path) -> None:
    def run(name: str, task: str, precision: str = "int4") -> Any:
        return json.loads(output_of([sys.executable, __file__, "--work", site, name, task, folder / precision]))

    rounds = [{name: run(name, "speed") for name in RUNTIMES} for _ in range(ROUNDS)]
    perplexities = {name: run(name, "perplexity")["perplexity"] for name in RUNTIMES}
    columns = TIMES | {"load_s": "Load, s", "peak_mib": "Peak MiB"}
    rows = [
        [name, *(figure(median(one[name][key] for one in rounds)) for key in columns), f"{perplexities[name]:.2f}"]
        for name in RUNTIMES
    ]
    peers = [name for name in RUNTIMES if name != "tern"]
    leads = [min(median(one[peer][key] / one["tern"][key] for one in rounds) for peer in peers) for key in columns]
    rows.append(["The better peer over tern", *(f"{lead:.2f}" for lead in leads), ""])
    print_table("In 4 bits", ["", *columns.values(), "Perplexity"], rows)

    ours, theirs = (run(name, "greedy", "fp32")["tokens"] for name in ("tern", "ONNX Runtime"))
    drift = perplexities["tern"] / perplexities["ONNX Runtime"] - 1
    print(f"\nIn 4 bits, tern's perplexity differs from ONNX Runtime's by {drift:+.2%}.")
    print(f"In FP32, their {GREEDY_TOKENS} greedy tokens {'are the same' if ours == theirs else 'DIFFER'}.")
    if ours != theirs or abs(drift) > 0.02:
        sys.exit("tern does not agree with ONNX Runtime")


def main() -> None:
    if sys.argv[1] == "--work":
        site, name, task, folder = sys.argv[2:]
        sys.path.insert(0, site)
        print(json.dumps(work(name, task, Path(folder))))
        return
    prepare(Path(sys.argv[2]))
    with tempfile.TemporaryDirectory() as site:
        zipfile.ZipFile(sys.argv[1]).extractall(site)
        compare(site, Path(sys.argv[2]))


if __name__ == "__main__":
    main()
