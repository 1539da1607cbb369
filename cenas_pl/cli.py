"""The `cenas` command. Each job imports what it needs, so that the light ones start at once."""

import csv
import gc
import json
import os
import signal
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, get_args

from datamodules import DataError, Skipped
from datamodules.disk import existing, expanded
from evolution.space import SearchError

from . import api, printing
from .config import Config
from .config.grid import parse_grid
from .config.parser import Parser, parse_config
from .errors import UserError
from .files import MAX_JSON_BYTES, reading
from .text import cell, one_line


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # As an exception, so that half-written files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    warnings.filterwarnings("ignore", module=r"PIL\.")  # It warns of harmless flaws in tags.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        if list(arguments[:1]) == ["train"]:
            train(arguments[1:])
        elif list(arguments[:1]) == ["compare"]:
            compare(arguments[1:])
        else:
            options = _parser().parse_args(arguments)
            gc.set_threshold(200_000)  # Else a fifth of the time goes to collecting amid imports.
            options.job(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # As after `| head`. Python would flush once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, DataError, SearchError, OSError) as error:
        _tell(f"cenas: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def train(arguments: Sequence[str]) -> None:
    began = time.monotonic()
    config = parse_config(arguments)
    # The imports make millions of lasting objects, which each collection would walk again.
    gc.disable()
    from .pipeline.search_only import pipeline_of

    pipeline = pipeline_of(config)
    gc.freeze()
    gc.enable()
    folder = pipeline(config, began)
    with reading(folder / "result.json", MAX_JSON_BYTES) as content:
        summary = printing.run_summary(json.loads(content))
    print(f"\n{summary}\n\nThe report is {folder / 'report.html'}", file=sys.stderr)
    print(folder)


def compare(arguments: Sequence[str]) -> None:
    grid, configure = parse_grid(arguments)
    from .pipeline import compare as comparing
    from .pipeline.results import summary

    folder, arms = comparing.compare(configure, grid.vary, grid.seeds, grid.jobs)
    tables = "\n\n".join(map(printing.table, summary(arms)))
    print(f"\n{tables}\n\nThe report is {folder / 'report.html'}", file=sys.stderr)
    print(folder)


def predict(options: Namespace) -> None:
    from .deploy.prediction import images_in, open_session, predictions

    session, files = open_session(options.run), images_in(options.paths)
    rows, labelled = csv.writer(sys.stdout, lineterminator="\n"), 0
    for result in predictions(session, files):
        if isinstance(result, Skipped):
            if len(files) == 1:
                raise UserError(f"cannot read {result.path}: {result.reason}")
            _tell(result)
            continue
        if not labelled:
            rows.writerow(["path", "label", "confidence", "familiar"])
        path, label = cell(result.path), cell(result.label)
        familiar = {True: "true", False: "false", None: ""}[result.familiar]
        rows.writerow([path, label, f"{result.confidence:.4f}", familiar])
        labelled += 1
    if not labelled:
        raise UserError(f"none of the {len(files)} files could be read")


def evaluate(options: Namespace) -> None:
    result = api.evaluate(options.run, options.data, **_folders(options))
    _tell(*result.skipped, *result.notes, *(f"Warning: {each}" for each in result.warnings))
    skipped = [file._asdict() for file in result.skipped]
    print(_json(result, skipped=skipped) if options.json else printing.evaluation_summary(result))


def add_class(options: Namespace) -> None:
    from .deploy.prediction import images_in

    # A class may well be named after its folder, but not after a file or a longer path.
    if (path := existing(options.name)) and (path.is_file() or path.name != options.name):
        raise UserError(f"{options.name} is a path; give the class's name before its images")
    files, model = images_in(options.paths), api.load(options.run)
    from .deploy import adding

    lost, skipped = adding.add_class(model, options.name, files, options.out)
    _tell(*skipped, f"The old classes lose an estimated {100 * lost:.1f} points of accuracy.")
    print(options.out)


def export(options: Namespace) -> None:
    result = api.export(
        options.run, options.format, data=options.data, out=options.out, **_folders(options)
    )
    _tell(*result.notes)
    print(_json(result) if options.json else printing.export_summary(result))


def _folders(options: Namespace) -> dict[str, str]:
    return {"data_dir": options.data_dir, "cache_dir": options.cache_dir}


def _json(result: Any, **replaced: object) -> str:
    return json.dumps(asdict(result) | replaced, default=str)


def _tell(*messages: object) -> None:
    for message in messages:
        print(one_line(message), file=sys.stderr)


def _parser() -> Parser:
    parser = Parser(prog="cenas", description=Config.__doc__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    commands.add_parser("train", help="Evolve a model from a folder of photos or from a config.")
    commands.add_parser("compare", help="Run a grid of settings and seeds, and compare them.")

    def command(job: Any, text: str) -> Parser:
        options = commands.add_parser(job.__name__.replace("_", "-"), help=text, description=text)
        options.add_argument("run", metavar="RUN", type=expanded, help="A finished run's folder.")
        options.set_defaults(job=job)
        return options

    paths: Any = {"metavar": "PATH", "nargs": "+", "type": expanded, "help": "Images or folders."}
    data = "A folder per class, a CSV, an .npz or a named set."

    command(predict, "Label images, as CSV on stdout.").add_argument("paths", **paths)

    evaluating = command(evaluate, "Measure accuracy, overall and per class.")
    evaluating.add_argument("data", metavar="DATA", help=data)

    adding = command(add_class, "Make a new run that knows one more class.")
    adding.add_argument("name", metavar="NAME", help="The new class.")
    adding.add_argument("paths", **paths)
    adding.add_argument(
        "--out", metavar="NEW_RUN", type=expanded, required=True, help="A new folder."
    )

    exporting = command(export, "Write the model in another format, and check it.")
    exporting.add_argument("--format", choices=get_args(api.Format), default="onnx")
    exporting.add_argument("--data", help=f"{data} By default the run's own.")
    exporting.add_argument("--out", metavar="FILE", help="By default in the run's folder.")

    for options in (evaluating, exporting):
        options.add_argument("--json", action="store_true", help="Print the figures as JSON.")
        for key, held in (("data_dir", "named sets"), ("cache_dir", "decoded images")):
            names = f"--{key}", f"--{key.replace('_', '-')}"
            options.add_argument(
                *names, metavar="DIR", default=getattr(Config, key), help=f"Holds {held}."
            )
    return parser
