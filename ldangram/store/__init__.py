"""The stored format, and arrays on disk."""

from .arrays import ArrayWriter, DiskArray, integer_type
from .chunked import CHUNK_VALUES, ChunkedArray
from .fields import Npy, Root, Stage, is_stage_folder
from .files import StrPath, check_stamp, disk_use, remove, replaced
from .machine import (
    available_cores,
    fits_in_memory,
    machine_limit,
    read_ahead,
    threads_or_cores,
    uncache,
)
from .manifest import (
    MAGIC,
    MANIFEST,
    SAME_AS,
    Manifest,
    Summary,
    check_version,
    file_fault,
    is_packed,
    is_store,
    partial_path,
)
from .opening import Store, open_store
