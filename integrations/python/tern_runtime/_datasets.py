"""Reads labelled photos: boxes in COCO's or YOLO's form, or folders of classes. Classes are given the model's numbers.

A wrong guess at that numbering would only lower the result, so whatever is in doubt is refused.
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._commands import is_hidden, photos_in

SPLITS = {"train", "val", "valid", "validation", "test"}


@dataclass
class Truth:
    class_index: int
    box: tuple[float, ...]  # Left, top, width and height, as shares of the photo's size.
    is_crowd: bool = False
    area: float | None = None  # Of its mask in pixels, which is what COCO sorts objects by.


@dataclass
class Photo:
    path: Path
    objects: list[Truth] = field(default_factory=list)
    size: tuple[int, int] | None = None  # The width and height that its labels are for, if they say.


# ---- Numbering classes ----


def say_assumption(text: str) -> None:
    print(f"tern-evaluate: note: {text}", file=sys.stderr)


def simplified(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def number_by_name(name: str, labels: Mapping[int, str]) -> int | None:
    """ImageNet's labels list synonyms, as in "tabby, tabby cat". A name that fits two labels fits none."""
    whole = [index for index, label in labels.items() if simplified(label) == simplified(name)]
    fitting = whole or [i for i, label in labels.items() if simplified(name) in map(simplified, label.split(","))]
    return fitting[0] if len(fitting) == 1 else None


def number_classes(names: Sequence[str], labels: Mapping[int, str], class_count: int) -> list[int]:
    """By name; or else by order, if there are just as many and no name says otherwise."""
    numbers = [number_by_name(name, labels) for name in names]
    if None not in numbers:
        return [number for number in numbers if number is not None]
    if len(names) == class_count and all(number in (None, place) for place, number in enumerate(numbers)):
        say_assumption(f"classes are matched by their order, so {names[0]!r} is the model's {labels.get(0, 0)!r}")
        return list(range(class_count))
    raise ValueError(
        f"the data set's class {names[numbers.index(None)]!r} is not one of the model's, and its {len(names)} classes "
        f"are not the model's {class_count} in order; name the model's classes with --labels"
    )


# ---- COCO ----


def find_coco_folder(path: Path, first_name: str) -> Path:
    """COCO itself has annotations/instances_val2017.json and val2017/."""
    split = path.stem.rpartition("_")[2]
    places = [root / part for root in (path.parent, path.resolve().parents[1]) for part in (split, "images", "")]
    places.insert(1, path.resolve().parents[1] / "images" / split)
    for folder in places:
        if (folder / first_name).is_file():
            return folder
    raise ValueError(f"the photo {first_name!r} is not near {str(path)!r}; name its folder with --images")


def parse_coco(data: Any, path: Path, folder: Path | None, labels: Mapping[int, str], class_count: int) -> list[Photo]:
    categories = sorted(data["categories"], key=lambda each: each["id"])
    if len(categories) != class_count:  # Some exporters add a category that nothing is of.
        used = {each["category_id"] for each in data["annotations"]}
        categories = [
            each for each in categories if each["id"] in used or number_by_name(each["name"], labels) is not None
        ]
    numbers = number_classes([each["name"] for each in categories], labels, class_count)
    classes = {each["id"]: number for each, number in zip(categories, numbers)}
    folder = folder or find_coco_folder(path, data["images"][0]["file_name"])
    photos = {
        each["id"]: Photo(folder / each["file_name"], [], (each["width"], each["height"])) for each in data["images"]
    }
    for each in data["annotations"]:
        photo = photos[each["image_id"]]
        width, height = photo.size or (1, 1)
        if len(each["bbox"]) != 4:
            raise ValueError(f"annotation {each.get('id')!r} of {str(path)!r} has no box of four numbers")
        left, top, across, down = each["bbox"]
        box = left / width, top / height, across / width, down / height
        photo.objects.append(
            Truth(classes[each["category_id"]], box, int(each.get("iscrowd") or 0) != 0, each.get("area"))
        )
    return list(photos.values())


def read_coco(path: Path, folder: Path | None, labels: Mapping[int, str], class_count: int) -> list[Photo]:
    try:
        return parse_coco(json.loads(path.read_bytes()), path, folder, labels, class_count)
    except (json.JSONDecodeError, UnicodeDecodeError, LookupError, TypeError, ZeroDivisionError) as problem:
        raise ValueError(f"{str(path)!r} is not a file of COCO's annotations: {problem!r}") from None


# ---- YOLO ----


def yolo_labels_of(photo: Path) -> Path:
    """They lie beside the photo, or in a folder `labels` that mirrors `images`."""
    parts = list(photo.absolute().with_suffix(".txt").parts)
    beside = Path(*parts)
    places = [place for place, part in enumerate(parts) if part.lower() == "images"]
    if places and not beside.exists():
        parts[places[-1]] = "Labels" if parts[places[-1]] == "Images" else "labels"
    return Path(*parts)


def read_yaml_names(path: Path) -> dict[int, str]:
    import yaml

    try:
        names = yaml.safe_load(path.read_bytes()).get("names") or []
        return {int(i): str(name) for i, name in (names.items() if isinstance(names, dict) else enumerate(names))}
    except (yaml.YAMLError, AttributeError, TypeError, ValueError) as problem:
        raise ValueError(f"the names of the classes in {str(path)!r} cannot be read: {problem}") from None


def find_yolo_names(photo: Path) -> dict[int, str]:
    """They are beside the labels, or at the root of the data set, which is at most two folders above them."""
    for folder in list(yolo_labels_of(photo).parents)[:3]:
        for path in (folder / name for name in ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")):
            if path.is_file() and path.suffix == ".yaml":
                return read_yaml_names(path)
            if path.is_file():
                return dict(enumerate(line for line in path.read_text("utf-8-sig").splitlines() if line.strip()))
    return {}


def parse_yolo_line(line: str, class_count: int, key_point_count: int) -> Truth:
    """A class, and then a centre and a size, perhaps with key points; or else the points of an outline."""
    class_index, *numbers = map(float, line.split())
    if len(numbers) in (4 + 2 * key_point_count, 4 + 3 * key_point_count):
        numbers = numbers[:4]
    if not class_index.is_integer() or not 0 <= class_index < (class_count or math.inf):
        raise ValueError(f"there is no class {class_index:g}")
    is_outline = len(numbers) >= 6 and len(numbers) % 2 == 0
    if not (len(numbers) == 4 or is_outline) or not all(-0.1 <= number <= 1.1 for number in numbers):
        raise ValueError("it needs a class, and then a centre and a size or an outline, from 0 to 1, and no key points")
    if is_outline:
        xs, ys = numbers[0::2], numbers[1::2]
        return Truth(int(class_index), (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))
    x, y, width, height = numbers
    return Truth(int(class_index), (x - width / 2, y - height / 2, width, height))


def read_yolo(folder: Path, labels: Mapping[int, str], class_count: int, key_point_count: int) -> list[Photo]:
    """A photo with no file of labels has nothing in it."""
    photos = [Photo(path) for path in photos_in(folder)]
    splits = SPLITS.intersection(part.lower() for photo in photos for part in photo.path.relative_to(folder).parts)
    if len(splits) > 1:
        raise ValueError(f"{str(folder)!r} holds {sorted(splits)}; give the folder of the photos of just one")
    names = find_yolo_names(photos[0].path)
    if not names:
        say_assumption(
            "no classes.txt or data.yaml names the labels' classes, so their numbers are taken as the model's"
        )
    numbers = number_classes([names[index] for index in sorted(names)], labels, class_count)
    for photo in photos:
        path = yolo_labels_of(photo.path)
        text = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
        for number, line in enumerate(text.splitlines(), 1):
            try:
                photo.objects += (
                    [parse_yolo_line(line, len(names) or class_count, key_point_count)] if line.strip() else []
                )
            except ValueError as problem:
                raise ValueError(f"line {number} of {str(path)!r} is not one of YOLO's labels: {problem}") from None
        for truth in photo.objects if names else []:
            truth.class_index = numbers[truth.class_index]
    return photos


def has_yolo_labels(folder: Path) -> bool:
    return any(yolo_labels_of(photo).exists() for photo in photos_in(folder))


# ---- Folders of classes ----


def read_class_folders(root: Path, labels: Mapping[int, str], class_count: int) -> list[tuple[Path, int]]:
    folders = [path for path in sorted(root.iterdir()) if path.is_dir() and not is_hidden(Path(path.name))]
    names = [folder.name for folder in folders]
    are_known = all(number_by_name(name, labels) is not None for name in names)
    if not are_known and SPLITS.intersection(map(simplified, names)):
        raise ValueError(f"{str(root)!r} holds {names}; give just one, which has a folder for each class")
    if not are_known and all(name.isdecimal() for name in names):
        numbers = [int(name) for name in names]
        if max(numbers) >= class_count:
            raise ValueError(f"the model has no class {max(numbers)}, since it counts from 0; name them with --labels")
    else:
        numbers = number_classes(names, labels, class_count)
    return [(photo, number) for folder, number in zip(folders, numbers) for photo in photos_in(folder)]
