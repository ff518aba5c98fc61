import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests import crashes, postgres
from tests.crashes import audit, rounds
from tests.crashes.jobs import PHASES
from tests.crashes.killing import Killer

_KILLS_A_ROUND = 50


def _positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return number


def _options(arguments):
    parser = argparse.ArgumentParser("python -m tests.crashes", description=crashes.__doc__)
    parser.add_argument("--kills", type=_positive, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--back-end", choices=["folder", "postgres"], default="folder")
    parser.add_argument("--workers", type=_positive, default=4, help="how many run at once")
    parser.add_argument("--keep", type=Path, help="a new folder, for each round's files, journal and evidence")
    options = parser.parse_args(arguments)
    if options.back_end == "postgres" and not os.environ.get(postgres.VARIABLE):
        parser.error(f"set {postgres.VARIABLE}, or put `python -m tests.postgres` before this command")
    return options


def main(arguments=None):
    options, began = _options(arguments), time.monotonic()
    killer, totals, objections = Killer(options.seed, options.workers), Counter(), []
    rounds.warm_up(options.back_end)
    with tempfile.TemporaryDirectory() as scratch:
        for number, done in enumerate(range(0, options.kills, _KILLS_A_ROUND)):
            folder, kills = Path(options.keep or scratch, str(number)), min(options.kills - done, _KILLS_A_ROUND)
            evidence = rounds.play(folder.absolute(), f"{options.seed}.{number}", options.back_end, killer, kills)
            totals.update(audit.totals(evidence))
            objections += [f"{rule}: round {number}: {what}" for rule, what in audit.objections(evidence)]
    seconds = time.monotonic() - began
    print(f"{killer.landed.total()} kills, {options.back_end}, seed {options.seed}, {seconds:.0f} s")
    print("Kills by phase:", ", ".join(f"{phase} {killer.landed[phase]}" for phase in (*PHASES, "between")))
    print("Audited:", ", ".join(f"{name} {count}" for name, count in totals.items()))
    print(f"Objections: {len(objections)}", *objections, sep="\n")
    return int(bool(objections))


if __name__ == "__main__":
    sys.exit(main())
