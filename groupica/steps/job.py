"""What the steps of one job share."""

from dataclasses import dataclass

from groupica.config import Config
from groupica.io.cache import Cache
from groupica.io.space import Space
from groupica.steps.budget import Plan
from groupica.steps.load import Loader


@dataclass(frozen=True)
class Job:
    config: Config
    cache: Cache
    plan: Plan

    def loader(self, space: Space) -> Loader:
        return Loader(space, self.config.preprocess, self.cache.scratch, self.plan.run_memory)
