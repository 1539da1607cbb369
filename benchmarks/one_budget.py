"""The time of `cenas train PHOTOS --budget.macs 5e6` over that of one plain fine-tune.

Each is a process of its own, with an empty cache. The fine-tune is MobileNetV3-Small at 160 px for
300 steps of 50 images, in our training loop.
"""

import argparse
import json
import tempfile

from .timing import timed_python

PLAIN = "import sys; from benchmarks.peers import one_fine_tune; one_fine_tune(sys.argv[1:])"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("photos", help="a folder per class")
    options, overrides = parser.parse_known_args()
    shared = [options.photos, "--budget.macs=5e6", "--wandb.mode=disabled", *overrides]
    with tempfile.TemporaryDirectory() as scratch:
        ours = timed_python("train.py", *shared, f"--out={scratch}/run", f"--cache_dir={scratch}/a")
        plain = timed_python("-c", PLAIN, *shared, f"--cache_dir={scratch}/b")
    print(json.dumps({"ours": ours, "plain": plain, "ratio": ours["seconds"] / plain["seconds"]}))


if __name__ == "__main__":
    main()
