"""Makes the mutant of a seed."""

import random
import warnings
from contextlib import suppress

from attrs import frozen

import irfront
from tests.fuzz import mutations
from tests.fuzz.damage import damage_field, damaged_file
from tests.fuzz.inventions import SCHEMAS, invented
from tests.fuzz.originals import conformance_families, own_families


@frozen
class Mutant:
    content: bytes
    feeds: dict
    """The original's feeds, which may no longer fit."""
    story: str


def mutant(seed, *, conformance, deep=False):
    """The same arguments give the same mutant, as long as the originals and mutations stay.

    A `deep` one has had many mutations, less those after which it would not load.
    """
    rng = random.Random(seed)
    original = _original(rng, conformance, attempts=30 if deep else 1)
    draft, steps = mutations.Draft(original, rng), []
    mutations.vary(draft)
    if deep:
        steps = _valid_mutations(draft, rng.randint(4, 20))
        story = f"{original.name} after {', '.join(step.__name__ for step in steps)}"
        return Mutant(draft.model.SerializeToString(), draft.feeds, story)
    damage = rng.choices((None, damage_field, damaged_file), (7, 2, 1))[0]
    wanted = rng.choice((0, 0, 1) if damage else (1, 1, 1, 2, 2, 3))
    while len(steps) < wanted:
        mutation = _some_mutation(rng)
        with suppress(mutations.NothingToChange):
            mutation(draft)
            steps.append(mutation)
    if damage is damage_field:
        for _ in range(rng.choice((1, 1, 2))):
            damage_field(draft.model, rng)
    is_file = damage is damaged_file
    content = damaged_file(draft.model, rng) if is_file else draft.model.SerializeToString()
    names = ", ".join(step.__name__ for step in (*steps, damage) if step)
    return Mutant(content, draft.feeds, f"{original.name} after {names}")


def _original(rng, conformance, attempts):
    if rng.random() < 0.4:
        schema = rng.choice(SCHEMAS)
        *tries, last = (invented(schema, rng) for _ in range(attempts))
        return next((original for original in tries if _loads(original.model)), last)
    families = conformance_families() if conformance and rng.random() < 0.75 else own_families()
    return rng.choice(rng.choice(families))


def _some_mutation(rng):
    return rng.choices(list(mutations.WEIGHTS), mutations.WEIGHTS.values())[0]


def _valid_mutations(draft, attempts):
    steps = []
    for _ in range(attempts):
        before, mutation = draft.model.SerializeToString(), _some_mutation(draft.rng)
        with suppress(mutations.NothingToChange):
            mutation(draft)
            if _loads(draft.model):
                steps.append(mutation)
                continue
        draft.model.ParseFromString(before)
        draft.graph = draft.model.graph
    return steps


def _loads(model):
    try:
        with warnings.catch_warnings(action="ignore"):
            irfront.load(model)
    except irfront.Error:
        return False
    return True
