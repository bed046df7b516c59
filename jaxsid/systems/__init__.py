"""Test signals and simulated plants."""

from jaxsid.systems.examples import EXAMPLES, Example, example
from jaxsid.systems.papers import chong_plant, chong_test, chong_training, kondo_records
from jaxsid.systems.signals import aprbs, chirp, multisine, prbs

__all__ = [
    "EXAMPLES",
    "Example",
    "aprbs",
    "chirp",
    "chong_plant",
    "chong_test",
    "chong_training",
    "example",
    "kondo_records",
    "multisine",
    "prbs",
]
