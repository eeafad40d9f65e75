"""The requirements of one graph, kept as few and as plain as they can be."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping
from math import lcm
from typing import NamedTuple

from attrs import evolve

from irfront.symbolic.algebra.prover import direction
from irfront.symbolic.requirements import Requirement, Status, as_condition, as_requirement
from irfront.symbolic.solver.conditions import Condition, Multiple, NonNegative, Zero, as_multiple
from irfront.symbolic.solver.constraints import Constraints
from irfront.symbolic.solver.normalize import decide, normalize

_STEPS_PER_DEMAND = 200


class RequirementSet(NamedTuple):
    """All that is known, and the requirements of this graph, keyed by `_topic`. It is immutable."""

    known: Constraints
    recorded: Mapping[Hashable, Requirement]
    assumed: tuple[Hashable, ...] = ()  # The keys of those that may still be only assumed.

    def including(self, requirements: Iterable[Requirement]) -> RequirementSet:
        """This set with requirements exactly as they are given."""
        known, recorded, assumed = self.known, dict(self.recorded), list(self.assumed)
        for requirement in dict.fromkeys(requirements):
            condition = as_condition(requirement)
            known = known.assuming(condition)
            topic = _topic(condition)
            key = requirement if topic in recorded else topic
            recorded[key] = requirement
            if requirement.status is Status.ASSUMED:
                assumed.append(key)
        return RequirementSet(known, recorded, tuple(assumed))

    def demanding(self, condition: Condition, reason: str, status: Status) -> RequirementSet | None:
        """This set with whatever `condition` adds to it, or `None` if it cannot hold."""
        required, pending = self, [condition]
        steps = 0
        while pending:
            part = pending.pop()
            holds = decide(required.known, part)
            if holds is False:
                return None
            if holds:
                continue
            steps += 1
            parts = normalize(required.known, part) if steps < _STEPS_PER_DEMAND else None
            if parts is None:
                required = required._recording(part, reason, status)
            else:
                pending += reversed(parts)
        return required

    def relying(self, needed: Container[Requirement]) -> RequirementSet:
        """This set with each assumption marked as relied on, or else as `needed`."""
        recorded = dict(self.recorded)
        for topic in self.assumed:
            if (need := recorded.get(topic)) and need.status is Status.ASSUMED:
                status = Status.NEEDED if need in needed else Status.RELIED_ON
                recorded[topic] = evolve(need, status=status)
        return RequirementSet(self.known, recorded)

    def relying_on(self, bound: Condition) -> RequirementSet:
        """This set with an assumed bound on the same size as `bound` marked as relied on."""
        need = self.recorded.get(topic := _topic(bound))
        if need is None or need.status is not Status.ASSUMED:
            return self
        relied_on = evolve(need, status=Status.RELIED_ON)
        return self._replace(recorded={**self.recorded, topic: relied_on})

    def _recording(self, condition: Condition, reason: str, status: Status) -> RequirementSet:
        known, recorded = self.known, dict(self.recorded)
        if isinstance(condition, NonNegative) and known.is_nonnegative(-condition.poly):
            condition = Zero(condition.poly)
        if isinstance(condition, Zero):
            poly = condition.poly if condition.poly.leading < 0 else -condition.poly
            for bound in (poly, -poly):
                if replaced := recorded.pop(_topic(NonNegative(bound)), None):
                    status = max(status, replaced.status)
            condition = Zero(poly, known.unknown_of(poly))
            if multiple := as_multiple(poly):
                known = known.assuming(condition)
                condition = Zero(_merge_multiples(multiple, known, recorded).remainder)
        topic = _topic(condition)
        if status is Status.ASSUMED and (looser := recorded.get(topic)):
            status = max(status, looser.status)  # Its guard must not go with it.
        recorded[topic] = evolve(as_requirement(condition, reason), status=status)
        assumed = (*self.assumed, topic) if status is Status.ASSUMED else self.assumed
        return RequirementSet(known.assuming(condition), recorded, assumed)


def _merge_multiples(
    new: Multiple, known: Constraints, recorded: dict[Hashable, Requirement]
) -> Multiple:
    """Remove from `recorded` the multiples that combine with `new`, and return the combination.

    A U-Net needs `(n // 2) % 2 == 0` and `n % 2 == 0`, which is to say `n % 4 == 0`.
    """
    topics = dict.fromkeys(map(_topic, known.conditions[new.name]))
    older = [topic for topic in topics if isinstance(topic, Multiple) and topic in recorded]
    divisor, merged = 1, []
    for multiple in sorted([new, *older], key=lambda multiple: multiple.step):
        if divisor % multiple.step == 0:
            divisor = lcm(divisor, multiple.step * multiple.divisor)
            merged.append(multiple)
    if new not in merged:
        return new
    for multiple in merged:
        recorded.pop(multiple, None)
    return Multiple(new.name, 1, divisor)


def _topic(condition: Condition) -> Hashable:
    """A key that is equal for bounds on the same size, so that the tighter replaces the other."""
    match condition:
        case NonNegative(poly) if not poly.is_constant:
            base, scale = direction(poly)
            return base, scale > 0
        case Zero(poly):
            return as_multiple(poly) or condition
    return condition
