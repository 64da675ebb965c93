"""Jobs and their tasks inside one memory budget, on threads or on a cluster."""

from .budget import Budget, Resources, format_size
from .checks import Checker
from .engine import Engine
from .executors import on_threads, ordered_map, release_memory
from .jobs import Job, Source, check_outputs, scratch_for, write_file
from .progress import Advance, Progress
from .publishing import Output, ShardsOutput, StoreOutput, check_apart
from .shuffle import (
    Plan,
    Reduced,
    Shard,
    Shuffle,
    concatenate,
    copy_rows,
    copy_span,
    save_plan,
    scatter_reduce,
    stream_rows,
    take,
    take_from_slice,
    take_into,
)
from .workspace import Workspace
