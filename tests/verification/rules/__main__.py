"""Scores `verify_rule` on wrong, right and built-in rules: `python -m tests.verification.rules`."""

import argparse
import sys

import irfront
from tests.verification.mutations.__main__ import score
from tests.verification.rules import built_in, held_out, right, wrong


def outcome_of_wrong(case, seed):
    report = irfront.verify_rule(case.rule, case.example, seed=seed)
    if report.reproducer is None:
        return "missed"
    return "caught" if case.is_shown_by(report.reproducer) else "not confirmed by ONNX Runtime"


def outcome_of_right(case, seed):
    return "passed" if irfront.verify_rule(case.rule, case.example, seed=seed) else "false alarm"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument(
        "--effort", type=float, default=0.2, help="for built-in rules; 0 skips them"
    )
    options = parser.parse_args()

    def outcome_of_built_in(rule, seed):
        subject, examples = built_in.subject(rule.name), built_in.examples(rule.name)
        report = irfront.verify_rule(subject, *examples, seed=seed, effort=options.effort)
        return "passed" if report else "failed"

    cases = wrong.CASES + held_out.CASES
    found = score("wrong rules", cases, outcome_of_wrong, options.seeds)
    others = score("right rules", right.CASES, outcome_of_right, options.seeds)
    if options.effort:
        rules = built_in.RULES.values()
        others += score("built-in rules", rules, outcome_of_built_in, options.seeds)
    return 1 if found["caught"] < 0.9 * found.total() or others["passed"] < others.total() else 0


if __name__ == "__main__":
    sys.exit(main())
