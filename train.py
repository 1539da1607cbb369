"""Run an experiment from a checkout: the same as `cenas train`."""

import sys

from cenas_pl.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
