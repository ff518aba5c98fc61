"""Every measure of cost beside its target, with its peer measured in the same run. Models are scripted.

The PostgreSQL measures need a server's URL in JUDGMENT_TEST_POSTGRES, and work there in scratch schemas.
"""

import argparse
import logging
import os
import warnings
from importlib.util import find_spec
from pathlib import Path

from benchmarks import capacity, concurrency, cost, evidence, inbox, resuming, workers
from benchmarks.measure import HEADER
from benchmarks.table import print_table
from tests.postgres import VARIABLE


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw checkpoint bytes and throughput")
    plot = parser.parse_args().plot
    if plot and not find_spec("matplotlib"):
        parser.error("--plot needs matplotlib: install judgment-graph[bench].")
    if plot and not (plot.suffix in (".svg", ".png") and plot.parent.is_dir()):
        parser.error("--plot takes an .svg or .png file in a folder that exists.")
    warnings.filterwarnings("ignore", message=".*is in beta")
    logging.getLogger("deepagents").setLevel(logging.ERROR)
    url = os.environ.get(VARIABLE)

    rows = [*cost.cpu_rows(), *cost.byte_rows(stored := cost.byte_curves()), *cost.request_rows()]
    rows += [*evidence.growth_rows(), *concurrency.concurrency_rows(), *inbox.pending_rows(url)]
    rows += inbox.poll_rows(url)
    shared, throughput = workers.worker_rows(url)
    print_table(HEADER, [*rows, *shared, *resuming.resuming_rows(url), *inbox.start_up_rows()])
    print(*capacity.capacity_lines(url), "", *capacity.folder_lines(), sep="\n")
    if plot:
        from benchmarks.plot import draw

        draw(plot, stored, throughput)


if __name__ == "__main__":
    main()
