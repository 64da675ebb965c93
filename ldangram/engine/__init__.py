"""Jobs and their tasks inside one memory budget, on threads or on a cluster."""

from .budget import Budget, Resources, format_size
from .engine import Engine
from .executors import on_threads, ordered_map, release_memory
from .jobs import Job, Source, check_outputs, file_job
from .progress import Advance, Progress
from .publishing import Output, ShardsOutput, StoreOutput, check_apart
from .shuffle import concatenate, copy_rows, copy_span, stream_rows, take, take_into
from .workspace import Workspace
