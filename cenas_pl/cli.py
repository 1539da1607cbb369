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

from datamodules import DataError
from datamodules.disk import expanded
from evolution.space import SearchError

from . import api, printing
from .config import Config
from .config.parser import Parser, parse_config
from .deploy.results import Skipped
from .errors import UserError
from .files import MAX_JSON_BYTES, reading


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Lightning would turn SIGTERM into exit status 0.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        if list(arguments[:1]) == ["train"]:
            train(arguments[1:])
        else:
            options = _parser().parse_args(arguments)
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
    from .pipeline import run_pipeline

    gc.freeze()
    gc.enable()
    try:
        folder = run_pipeline(config, began)
    except SystemExit as stop:
        sys.exit(stop.code or 128 + signal.SIGTERM)
    with reading(folder / "result.json", MAX_JSON_BYTES) as content:
        summary = printing.run_summary(json.loads(content))
    print(f"\n{summary}\n\nThe report is {folder / 'report.html'}", file=sys.stderr)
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
            rows.writerow(["path", "label", "confidence"])
        path, label = printing.cell(result.path), printing.cell(result.label)
        rows.writerow([path, label, f"{result.confidence:.4f}"])
        labelled += 1
    if not labelled:
        raise UserError(f"none of the {len(files)} files could be read")


def evaluate(options: Namespace) -> None:
    result = api.evaluate(options.run, options.data, **_folders(options))
    _tell(*result.skipped, *result.notes)
    print(_json(result) if options.json else printing.evaluation_summary(result))


def add_class(options: Namespace) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "skipped ")
        folder = api.add_class(options.run, options.name, options.paths, out=options.out)
    _tell(*(warning.message for warning in caught))
    print(folder)


def export(options: Namespace) -> None:
    result = api.export(
        options.run, options.format, data=options.data, out=options.out, **_folders(options)
    )
    _tell(*result.notes)
    print(_json(result) if options.json else f"{result.path}\n{printing.export_summary(result)}")


def _folders(options: Namespace) -> dict[str, str]:
    return {"data_dir": options.data_dir, "cache_dir": options.cache_dir}


def _json(result: Any) -> str:
    return json.dumps(asdict(result), default=str)


def _tell(*messages: object) -> None:
    for message in messages:
        print(printing.one_line(message), file=sys.stderr)


def _parser() -> Parser:
    parser = Parser(prog="cenas", description=Config.__doc__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    commands.add_parser("train", help="Evolve a model from a folder of photos or from a config.")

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
    adding.add_argument("--out", metavar="NEW_RUN", required=True, help="A new folder.")

    exporting = command(export, "Write the model in another format, and check it.")
    exporting.add_argument("--format", choices=get_args(api.Format), default="onnx")
    exporting.add_argument("--data", help=f"{data} By default the run's own.")
    exporting.add_argument("--out", metavar="FILE", help="By default in the run's folder.")

    for options in (evaluating, exporting):
        options.add_argument("--json", action="store_true", help="Print the figures as JSON.")
        options.add_argument("--data_dir", default=Config.data_dir, help="Holds named sets.")
        options.add_argument("--cache_dir", default=Config.cache_dir, help="Holds decoded images.")
    return parser
