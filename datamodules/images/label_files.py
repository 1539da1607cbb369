"""The labels of a folder that is not sorted by class: in tables beside the images, or in names."""

import re
from collections import Counter
from pathlib import Path

from .. import DataError, Skipped
from .catalogue import (
    ANNOTATION_FOLDER,
    IMAGE_FOLDER,
    Catalogue,
    LabelledFile,
    class_name,
    listed,
    split_named,
)
from .finding import list_files
from .label_tables import TABLE_SUFFIXES, Labels, NoLabelsError, catalogue_of, read_labels

_NOT_LABELS = re.compile(r"submission|predict|readme|licen[cs]e|manifest", re.IGNORECASE)
_MOST_TABLES = 20
_LABEL_IN_NAME = re.compile(
    r"(.+)-!-\d+"  # Teachable Machine.
    r"|([^\W\d_][^.]*)\.(?!rf\.).+"
    r"|([^\W\d_]\D*?)[-_ ]*\(?\d+\)?"
)
_CAMERA_NAME = re.compile(
    r"_?(img|image|dsc[fn]?|pxl|mvimg|gopr|dji|pic|pict|picture|photo|frame|scan|screenshot|p|img.e"
    r"|untitled|file|download|images|train|val|test)",
    re.IGNORECASE,
)


def find_tables(root: Path, folders: list[Path]) -> list[Path]:
    """The files that could be label tables, in `root` and its `folders` other than classes."""
    places = [
        folder
        for folder in folders
        if split_named(folder.name)
        or ANNOTATION_FOLDER.fullmatch(folder.name)
        or IMAGE_FOLDER.fullmatch(folder.name)
        or len(folders) == 1
    ]
    found = [list_files(folder, TABLE_SUFFIXES) for folder in (root, *places)]
    tables = [file for files in found if len(files) <= _MOST_TABLES for file in files]
    return [table for table in tables if not _NOT_LABELS.search(table.name)]


def from_tables(root: Path, tables: list[Path]) -> Catalogue:
    """From those of these files that hold labels. Raises a `NoLabelsError` if none does."""
    read: dict[Path, Labels] = {}
    errors: list[DataError] = []
    splits = {table: _split_of(table.relative_to(root)) for table in tables}
    for table, split in splits.items():
        try:
            read[table] = read_labels(table, split or "train")
        except DataError as error:
            # Stray notes and settings are no reason to stop, but a faulty label table is.
            if not isinstance(error, NoLabelsError) and (split or table.suffix != ".txt"):
                raise
            errors.append(error)
    if not read:
        raise NoLabelsError(str(errors[0]))
    if trained := [read[table].classes for table in read if splits[table] == "train"]:
        # This drops a table of all splits together, and a test table that has no labels.
        classes = set().union(*trained)
        read = {t: each for t, each in read.items() if splits[t] and each.classes & classes}
    catalogue = catalogue_of(_without_repeats(read))
    catalogue.notes.append(f"The labels are from {listed(t.relative_to(root) for t in read)}.")
    return catalogue


def from_names(images: dict[str, list[Path]]) -> Catalogue | None:
    """From each split's images, if they are named as cat.1.jpg or cat_1.jpg."""
    files, skipped = [], []
    for split, paths in images.items():
        for path in paths:
            match = _LABEL_IN_NAME.fullmatch(path.stem)
            label = class_name(match[match.lastindex or 0]) if match else ""
            if label and not _CAMERA_NAME.fullmatch(label):
                files.append(LabelledFile(split, label, path))
            else:
                skipped.append(Skipped(path, "no class in its name"))
    counts = Counter(file.label for file in files)
    labelled_splits = {file.split for file in files}
    if len(counts) < 2 or len(files) < 3 * len(counts):
        return None
    if len(files) < 0.9 * sum(len(images[split]) for split in labelled_splits):
        return None
    catalogue = Catalogue.of_files(files)
    catalogue.skipped = skipped
    catalogue.notes.append(f"The classes are from the files' names: {listed(catalogue.classes)}.")
    return catalogue


def _split_of(table: Path) -> str | None:
    """By a word of its name, as in train_labels.csv and trainLabels.csv, or by its folder."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", table.stem)
    return next(filter(None, map(split_named, [*words, *table.parts[:-1]])), None)


def _without_repeats(read: dict[Path, Labels]) -> list[Labels]:
    """An image that several tables list in one split counts once, and they must agree on it."""
    first: dict[tuple[str, Path], tuple[Path, str]] = {}
    kept = []
    for table, labels in read.items():
        files = []
        for file in labels.files:
            source, label = first.setdefault((file.split, file.path), (table, file.label))
            if source == table:
                files.append(file)
            elif label != file.label:
                raise DataError(
                    f"{source} and {table.name} label {file.path.name!r} differently. "
                    "Give the table that you mean in place of the folder."
                )
        kept.append(Labels(files, labels.skipped))
    return kept
