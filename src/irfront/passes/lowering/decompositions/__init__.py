"""Rules that express operators through simpler ones, a module for each family.

Every `Rule` at the top level of a module here is a route that `lower` may take. It tries an
operator's rules in the order of their definition, until one leads wholly to kept operators, so
rules may lead in circles (Sub to Add and Neg, Neg to Sub).
"""

import importlib
import pkgutil
from functools import cache

from irfront.passes.driver.rules import Rule, rules_in


@cache
def built_in_rules() -> tuple[Rule, ...]:
    """All decompositions, which are imported on first use."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return rules_in(*(importlib.import_module(f"{__name__}.{name}") for name in names))
