"""Run a job that makes a store, with the resources that the user gave."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..store.files import check_writable, in_the_way
from ..store.manifest import Manifest
from .engine import Engine
from .publishing import Source, build_store
from .resources import Resources
from .warmup import compile_kernels
from .workspace import Workspace


class Job(NamedTuple):
    wanted: Manifest
    source: Source
    build: Callable[[Workspace], object]
    rehearsal: str | None  # the tiny job that compiles its kernels
    task_needs: int = 0
    reserve: int = 0  # bytes that it holds outside its tasks
    disk: tuple[int | None, float] | None = None  # the tokens expected, and the bytes for each

    def run(self, output: Path, resources: Resources | None, force: bool) -> Path:
        resources = resources or Resources()
        engine = Engine.start(resources, self.task_needs, self.reserve)
        profile = Path(resources.profile) if resources.profile else None
        scratch = Path(resources.scratch) if resources.scratch else None

        def stages(workspace: Workspace) -> None:
            if profile:
                check_writable(profile, [output, *self.source.paths])
                if profile.exists() and not force:
                    raise in_the_way(profile)
            if self.disk:
                workspace.announce_disk(*self.disk)
            if self.rehearsal:
                compile_kernels(self.rehearsal, engine.progress)
            self.build(workspace)

        wanted, source = self.wanted, self.source
        build_store(
            output, wanted, source, engine, stages, force=force, scratch=scratch, profile=profile
        )
        return output
