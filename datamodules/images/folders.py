"""A folder of images: sorted by class, with or without split folders, or labelled otherwise."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from .. import DataError, Skipped
from .catalogue import (
    ANNOTATION_FOLDER,
    IMAGE_FOLDER,
    Catalogue,
    LabelledFile,
    class_name,
    listed,
    split_named,
    split_prefix,
)
from .detection import DetectionError, refuse_boxes
from .finding import find_images, list_folder
from .label_files import find_tables, from_names, from_tables
from .label_tables import NoLabelsError
from .masks import without_masks

_LABELS_NAME = re.compile(r"metadata|labels|_classes|train", re.IGNORECASE)


def read_folder(root: Path) -> Catalogue:
    levels = _levels(root)
    by_folder = _from_class_folders(levels[-1])
    present = [by_folder.classes[label] for label in np.unique(by_folder.everything.labels)]
    sorted_by_class = len(present) > 1 and not _are_containers(present)
    if not sorted_by_class:
        refuse_boxes(root)
    hint = ""
    for level in levels:
        tables = find_tables(level, list_folder(level)[0])
        if sorted_by_class:
            with suppress(DataError):
                tables = [table for table in tables if _LABELS_NAME.search(table.stem)]
                if tables and _cuts_across(by_table := from_tables(level, tables), by_folder):
                    return by_table
        elif tables:
            try:
                return from_tables(level, tables)
            except NoLabelsError as error:
                hint = f" {error}"
    if sorted_by_class:
        return by_folder
    if len(present) > 1:
        raise DetectionError(f"{root} has only {listed(present)}: {DetectionError()}")
    if by_name := from_names(_images_by_split(levels[-1])):
        return by_name
    if not present:
        raise DataError(
            f"{root} has no images in class folders. Put each class in a folder of its own, "
            f"such as cat/ and dog/, or give a CSV of paths and labels.{hint}"
        )
    return by_folder


def _from_class_folders(root: Path) -> Catalogue:
    folders, loose = list_folder(root)
    notes = []
    sources: list[tuple[str, str, Path]] = []
    if splits := _split_folders(folders):
        for folder, split in splits.items():
            classes, unlabelled = list_folder(folder)
            if inner := _inner_folder(folder, classes, unlabelled):
                classes, unlabelled = list_folder(inner)
            sources += [(split, class_name(path.name), path) for path in classes]
            loose += unlabelled
        if others := [folder.name for folder in folders if folder not in splits]:
            notes.append(f"Folders beside the splits were left out: {listed(others)}.")
    else:
        for folder in folders:
            parts, images = list_folder(folder)
            if not images and all(split_named(p.name) for p in parts) and _name_splits(parts):
                sources += [(str(split_named(p.name)), class_name(folder.name), p) for p in parts]
            else:
                sources.append(("train", class_name(folder.name), folder))

    files, masks = [], 0
    for split, name, folder in sources:
        photos = without_masks(images := find_images([folder]), folder)
        files += [LabelledFile(split, name, path) for path in photos]
        masks += len(images) - len(photos)
    catalogue = Catalogue.of_files(files, (name for _, name, _ in sources))
    catalogue.skipped = [Skipped(path, "not in a class folder") for path in loose]
    catalogue.notes = notes + [f"Left out {masks:,} masks that lie beside the photos."] * (
        masks > 0
    )
    return catalogue


def _levels(folder: Path) -> list[Path]:
    """The folder, and those below it that only wrap the data, as unpacking an archive leaves."""
    levels = [folder]
    for _ in range(5):
        folders, _ = list_folder(levels[-1])
        if _are_containers([each.name for each in folders]):
            folders = [each for each in folders if IMAGE_FOLDER.fullmatch(each.name)]
        if len(folders) != 1 or split_named(folders[0].name):
            break
        inner, images = list_folder(folders[0])
        if not inner or len(images) > 1:  # One may be a cover picture.
            break
        levels.append(folders[0])
    return levels


def _inner_folder(split: Path, folders: list[Path], images: list[Path]) -> Path | None:
    """Where a split's classes lie if not in it: train/train/ from an archive, or train/images/."""
    if not images and [folder.name for folder in folders] == [split.name]:
        return folders[0]
    if not images and _are_containers([folder.name for folder in folders]):
        return next(folder for folder in folders if IMAGE_FOLDER.fullmatch(folder.name))
    return None


def _are_containers(names: list[str]) -> bool:
    """Whether folders are such as images/ and masks/, which say nothing of classes."""
    rest = [name for name in names if not IMAGE_FOLDER.fullmatch(name)]
    return len(rest) == len(names) - 1 and all(map(ANNOTATION_FOLDER.fullmatch, rest))


def _cuts_across(by_table: Catalogue, by_folder: Catalogue) -> bool:
    """Whether the folders are batches or parts: some hold several of the table's other classes."""
    if set(by_table.classes) & set(by_folder.classes):
        return False
    folders, labelled = by_folder.everything, by_table.everything
    folder_of = dict(zip(folders.images, folders.labels, strict=True))
    pairs = zip(labelled.images, labelled.labels, strict=True)
    seen = {(folder_of[path], label) for path, label in pairs if path in folder_of}
    return len(seen) > len({folder for folder, _ in seen})


def _images_by_split(root: Path) -> dict[str, list[Path]]:
    images: dict[str, list[Path]] = {}
    for folder, split in (_split_folders(list_folder(root)[0]) or {root: "train"}).items():
        images.setdefault(split, []).extend(find_images([folder]))
    return images


def _split_folders(folders: list[Path]) -> dict[Path, str]:
    """The folders that are splits. None are where `train` is a class beside `car`."""
    splits = {folder: split for folder in folders if (split := split_named(folder.name))}
    nested = [folder for folder in splits if list_folder(folder)[0]]
    if len(splits) == len(folders) == 1:
        return splits if nested else {}
    if _name_splits(list(splits)) and (nested or len(splits) == len(folders)):
        return splits
    for folder in nested:
        if folder.name.lower() in ("train", "training") and not list_folder(folder)[1]:
            raise DataError(
                f"{folder} could be a split or a class. If it holds the classes, give that folder "
                "itself. If it is a class, move the images in its subfolders up into it."
            )
    return {}


def _name_splits(folders: list[Path]) -> bool:
    """Whether these name different splits of one thing, unlike freight_train and crash_test."""
    kinds = {(split_prefix(folder.name), split_named(folder.name)) for folder in folders}
    several = len({split for _, split in kinds}) > 1
    return several and (("", "train") in kinds or len({prefix for prefix, _ in kinds}) < len(kinds))
