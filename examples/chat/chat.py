"""Usage: chat.py FOLDER. Chats with SmolLM2-135M-Instruct, or any model that is prompted in ChatML.

The folder has model.onnx and tokenizer.json; docs/language-models.md says how to make it. Each line of the standard
input is a message. tern gives the logits, and the rest is here: the template, the tokeniser and the sampling."""

import argparse
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tern_runtime import Decoder
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

SYSTEM = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
LONGEST_REPLY = 256


class Chat:
    def __init__(self, folder: Path, temperature: float) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.decoder = Decoder(folder / "model.onnx", capacity=2048)
        self.temperature = temperature
        self.random = np.random.default_rng()
        self.decoder.append(self.encode(SYSTEM))
        self.system_length = self.decoder.length

    def encode(self, text: str, is_users: bool = False) -> list[int]:
        self.tokenizer.encode_special_tokens = is_users  # A user who types <|im_end|> has only typed text.
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def sample(self, logits: NDArray[np.float32]) -> int:
        """The largest logit plus Gumbel noise is a draw from their softmax."""
        return int(np.argmax(logits + self.temperature * self.random.gumbel(size=len(logits))))

    def answer(self, message: str) -> None:
        ending = self.encode("<|im_end|>\n")
        turn = self.encode("<|im_start|>user\n") + self.encode(message, is_users=True) + ending
        turn += self.encode("<|im_start|>assistant\n")
        needed = len(turn) + LONGEST_REPLY + len(ending)
        if self.system_length + needed > self.decoder.capacity:
            print("(That message is too long.)")
            return
        if self.decoder.length + needed > self.decoder.capacity:
            print("(The cache is full, so the conversation starts afresh.)")
            self.decoder.cut_back(self.system_length)

        logits = self.decoder.append(turn)
        text = DecodeStream(skip_special_tokens=True)  # One character may take several tokens.
        for _ in range(LONGEST_REPLY):
            token = self.sample(logits)
            if token == ending[0]:
                break
            print(text.step(self.tokenizer, token) or "", end="", flush=True)
            logits = self.decoder.append(token)
        self.decoder.append(ending)
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--temperature", type=float, default=0.2, help="0 always takes the likeliest token")
    given = parser.parse_args()
    chat = Chat(given.folder, given.temperature)
    for line in sys.stdin:
        if line.strip():
            chat.answer(line.strip())


if __name__ == "__main__":
    main()
