"""Makes the mutant of a seed."""

import random
from contextlib import suppress

from attrs import frozen

from tests.fuzz import mutations
from tests.fuzz.damage import damage_field, damaged_file
from tests.fuzz.originals import conformance_families, own_families


@frozen
class Mutant:
    content: bytes
    feeds: dict
    """The original's feeds, which may no longer fit."""
    story: str


def mutant(seed, *, conformance):
    """The same arguments give the same mutant, as long as the originals and mutations stay."""
    rng = random.Random(seed)
    families = conformance_families() if conformance and rng.random() < 0.75 else own_families()
    original = rng.choice(rng.choice(families))
    draft, steps = mutations.Draft(original, rng), []
    mutations.vary(draft)
    damage = rng.choices((None, damage_field, damaged_file), (7, 2, 1))[0]
    wanted = rng.choice((0, 0, 1) if damage else (1, 1, 1, 2, 2, 3))
    while len(steps) < wanted:
        (mutation,) = rng.choices(list(mutations.WEIGHTS), mutations.WEIGHTS.values())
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
