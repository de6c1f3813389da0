"""Time meta-training and online evaluation beside the floor and beside plain implementations.

Run it on a quiet machine. docs/performance.md explains the figures.
"""

import argparse
import json
import resource
import sys

import torch

from oml_runner.nn import devices
from speed import episodes, field_learners, launches, meta_steps, split_streams, streams

PARTS = {
    part.__name__: part
    for part in (
        meta_steps.over_floor,
        meta_steps.against_higher,
        meta_steps.longer_trajectories,
        episodes.episodes,
        streams.sgd_streams,
        streams.other_streams,
        field_learners.field_learners,
        streams.paper_evaluation,
        streams.more_streams,
        split_streams.streams,
        launches.launches,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", action="append", choices=PARTS, help="run only this part")
    parser.add_argument("--graphs", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    device = devices.prepare(options.device, graphs=options.graphs)
    figures = {"device": devices.name(device), "threads": torch.get_num_threads()}
    print(f"{figures['device']}, {figures['threads']} threads", file=sys.stderr)
    for name in options.only or PARTS:
        for key, value in PARTS[name](device):
            figures[key] = round(value, 3)
            print(f"{key:40}{value:10.2f}", file=sys.stderr if options.json else None, flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    figures["process_peak_mib"] = peak // (2**20 if sys.platform == "darwin" else 2**10)
    last_line = f"{'process_peak_mib':40}{figures['process_peak_mib']:10}"
    print(json.dumps(figures, indent=2) if options.json else last_line)


if __name__ == "__main__":
    main()
