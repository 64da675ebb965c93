"""Jobs and their tasks inside one memory budget, on threads or on a cluster."""

from .budget import Budget, Resources, format_size
from .checks import Checker
from .engine import Engine
from .executors import on_threads, ordered_map, release_memory
from .folders import scratch_folder
from .jobs import Job, Source, check_outputs, write_file
from .progress import Advance, Progress
from .publishing import Output, ShardsOutput, StoreOutput, check_apart, folder_beside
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
)
from .workspace import Workspace
