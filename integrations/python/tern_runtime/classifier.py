"""From a picture to its likeliest classes."""

from __future__ import annotations

import os
from ctypes import addressof, byref, c_float
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._frames import USUAL_HEIGHT, USUAL_WIDTH, FramedSession, checked_picture
from ._library import HeadInfo, Preparation, c
from ._ports import Port

if TYPE_CHECKING:
    from numpy.typing import NDArray

FIT_CROP, ANTIALIASED, BASIS_USUAL = 3, 2, 5


@dataclass
class Guess:
    class_index: int
    score: float
    label: str


def probabilities_of(scores: NDArray[Any], are_known_to_be: bool) -> NDArray[Any]:
    """Applies a softmax, unless the graph or their sum shows that the model has done so."""
    if not np.isfinite(scores).all():
        raise ValueError("the model's scores are not finite")
    if are_known_to_be or (scores.min() >= 0 and abs(scores.sum() - 1) < 0.01):
        return scores
    exponentials: NDArray[Any] = np.exp(scores - scores.max())
    exponentials /= exponentials.sum()
    return exponentials


class Classifier(FramedSession):
    """Prepares pictures as `tern classify` does: as the model's description or metadata says, or else for ImageNet."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        pixels: str = "rgb",
        size: int | tuple[int, int] | None = None,
        labels: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(path, pixels, size, **options)
        self._choose_preparation()
        self._make_room(USUAL_HEIGHT, USUAL_WIDTH, pixels)
        scores = Port(c.tern_engine_output(self._engine, 0).contents)
        self.class_count = max(scores.shape, default=0)
        if scores.dtype.kind != "f" or self.class_count < 2 or self.class_count != np.prod(scores.shape):
            raise ValueError(f"the model's first output is {scores.dtype} {scores.shape}, and not a list of scores")
        self.labels = self._read_labels(self._model, labels, self.class_count)

    def _choose_preparation(self) -> None:
        found = HeadInfo()
        self._layout.height, self._layout.width = USUAL_HEIGHT, USUAL_WIDTH
        self._check(c.tern_model_head(self._model, byref(self._options), byref(found), self._error))
        if found.preparation_basis != BASIS_USUAL:
            return
        self._preparation: Preparation = found.preparation
        self._preparation.fit = FIT_CROP
        self._preparation.crop_share = 0.875
        self._preparation.shrinking = ANTIALIASED
        if self._model_inputs()[0].dtype.kind == "f":  # A model that takes integers does its own scaling.
            self._preparation.mean = (c_float * 3)(0.485, 0.456, 0.406)
            self._preparation.deviation = (c_float * 3)(0.229, 0.224, 0.225)
        self._frame.preparation = addressof(self._preparation)

    def __call__(self, rgb: Any, pixels: str | None = None, top: int = 5) -> list[Guess]:
        """Takes a picture as a Detector does. The best comes first."""
        pixels = pixels or self.pixels
        picture = checked_picture(rgb, pixels)
        with self._turn():
            self._run_on(picture, pixels)
            are_probabilities = c.tern_engine_head(self._engine).contents.gives_probabilities
            scores = probabilities_of(self._read_first_output().astype(float).ravel(), are_probabilities)
        best = np.argsort(-scores, kind="stable")[:top].tolist()
        return [Guess(index, float(scores[index]), self.labels.get(index, f"class {index}")) for index in best]
