"""What a long job may use."""

import os
from dataclasses import dataclass
from typing import Any

from ..errors import LdangramError


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a long job may use, and what it shows. None of it changes the result.

    Attributes:
        memory: Peak RSS, such as "2G" or a number of bytes. It does not cover what the calling
            program already holds. The default is 2G, or less in a small container.
        threads: The default is every core that the process may run on.
        scratch: A folder for temporary files. The default is beside the output.
        client: A `distributed.Client`, whose workers then run the tasks.
        profile: A file to record time, memory and disk use in.
        progress: Whether to show progress on stderr.
    """

    memory: str | int | None = None
    threads: int | None = None
    scratch: str | os.PathLike[str] | None = None
    client: Any = None
    profile: str | os.PathLike[str] | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise LdangramError("--threads must be 1 or more")
