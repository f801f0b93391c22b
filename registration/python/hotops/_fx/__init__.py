"""The rewrites for FX graphs, which `torch.export` and `torch.compile` make. Not public.

`rules/` says what is matched, a file to a pass, and `engine` applies that. `program` and `inductor`
are the two ways in.
"""

from .engine import Rewrite
from .inductor import inductor_options
from .program import rewrite_program
from .rules import PASSES, chosen_passes

__all__ = ["PASSES", "Rewrite", "chosen_passes", "inductor_options", "rewrite_program"]
