"""A folder per class, with or without split folders."""

from pathlib import Path

from .. import DataError, Skipped
from .catalogue import Catalogue, class_name, listed, split_named
from .finding import find_images, list_folder


def read_folder(root: Path) -> Catalogue:
    root = _unwrapped(root)
    folders, loose = list_folder(root)
    notes = []
    sources: list[tuple[str, str, Path]] = []
    if splits := _split_folders(folders):
        for folder, split in splits.items():
            classes, unlabelled = list_folder(folder)
            if len(classes) == 1 and classes[0].name == folder.name and not unlabelled:
                classes, unlabelled = list_folder(classes[0])  # Each split had its own archive.
            sources += [(split, class_name(path.name), path) for path in classes]
            loose += unlabelled
        if others := [folder.name for folder in folders if folder not in splits]:
            notes.append(f"Folders beside the splits were left out: {listed(others)}.")
    else:
        for folder in folders:
            parts, images = list_folder(folder)
            if not images and parts and all(split_named(part.name) for part in parts):
                sources += [(str(split_named(p.name)), class_name(folder.name), p) for p in parts]
            else:
                sources.append(("train", class_name(folder.name), folder))

    files = [(split, name, path) for split, name, at in sources for path in find_images([at])]
    if not files:
        raise DataError(
            f"{root} has no images in class folders. Put each class in a folder of its own, "
            "such as cat/ and dog/, or give a CSV of paths and labels."
        )
    catalogue = Catalogue.of_files(files, (name for _, name, _ in sources))
    catalogue.skipped = [Skipped(path, "not in a class folder") for path in loose]
    catalogue.notes = notes
    return catalogue


def _unwrapped(folder: Path) -> Path:
    """Step into a lone folder of folders, as unpacking an archive leaves."""
    for _ in range(3):
        folders, _ = list_folder(folder)
        if len(folders) != 1 or split_named(folders[0].name):
            break
        inner, images = list_folder(folders[0])
        if not inner or images:
            break
        folder = folders[0]
    return folder


def _split_folders(folders: list[Path]) -> dict[Path, str]:
    """The folders that are splits. None are where `train` is a class beside `car`."""
    splits = {folder: split for folder in folders if (split := split_named(folder.name))}
    nested = [folder for folder in splits if _has_subfolders(folder)]
    if len(splits) == len(folders):
        plain = len(set(splits.values())) == len(splits)  # Not steam_train and toy_train.
        return splits if nested or (plain and len(splits) > 1) else {}
    if nested and len(set(splits.values())) > 1:
        return splits
    for folder in nested:
        if folder.name.lower() in ("train", "training") and not list_folder(folder)[1]:
            raise DataError(
                f"{folder} could be a split or a class. If it holds the classes, give that folder "
                "itself. If it is a class, move the images in its subfolders up into it."
            )
    return {}


def _has_subfolders(folder: Path) -> bool:
    return bool(list_folder(folder)[0])
