"""Scores `verify` on every rewrite, small and real: `python -m tests.verification.mutations`."""

import argparse
import sys
import time
from collections import Counter

from tests.verification.mutations import correct, real, wrong
from tests.verification.mutations.rewrites import differ_in_ort


def outcome_of_wrong(case, seed):
    report = case.verify(seed)
    if report or report.inconclusive:
        return "missed" if case.witness and case.is_shown_by(case.witness) else "missed, no witness"
    if not case.is_blamed_by(report):
        return "caught with the wrong blame"
    if feeds := case.witness or report.feeds:
        is_confirmed = seed or case.is_shown_by(feeds)
    else:  # Only a site showed it.
        small = report.reproducer
        is_confirmed = seed or differ_in_ort(small.graph, small.after, small.feeds)
    return "caught" if is_confirmed else "not confirmed by ONNX Runtime"


def outcome_of_correct(case, seed):
    return "passed" if case.verify(seed) else "false alarm"


def score(title, cases, outcome_of, seeds):
    """Print the count of each outcome and the cases that went wrong; return the counts."""
    counts, slowest = Counter(), 0
    for case in cases:
        for seed in range(seeds):
            start = time.process_time()
            counts[outcome := outcome_of(case, seed)] += 1
            slowest = max(slowest, time.process_time() - start)
            if outcome not in ("caught", "passed"):
                print(f"  {case.name}, seed {seed}: {outcome}", flush=True)
    print(f"{title}: {dict(counts)}; the slowest took {slowest:.1f} s of CPU", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="for small graphs")
    parser.add_argument("--real-seeds", type=int, default=10, help="for real models")
    options = parser.parse_args()
    made = lambda entries: (make() for _, make in entries)  # noqa: E731
    scores = [
        score("small, wrong", wrong.WRONG + wrong.ESCAPES, outcome_of_wrong, options.seeds),
        score("small, correct", correct.CORRECT, outcome_of_correct, options.seeds),
        score("real, wrong", made(real.WRONG), outcome_of_wrong, options.real_seeds),
        score("real, correct", made(real.CORRECT), outcome_of_correct, options.real_seeds),
    ]
    counts = sum(scores, Counter())
    wrong_ones = counts.total() - counts["passed"] - counts["false alarm"]
    return 1 if counts["false alarm"] or counts["caught"] < 0.95 * wrong_ones else 0


if __name__ == "__main__":
    sys.exit(main())
