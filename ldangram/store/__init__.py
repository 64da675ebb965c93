"""The stored format, and arrays on disk."""

from .arrays import ArrayWriter, DiskArray, integer_type
from .chunked import CHUNK_VALUES, ChunkedArray
from .fields import Npy, Root, Stage, is_stage_folder
from .files import StrPath, check_stamp, disk_use, replaced
from .machine import available_cores, machine_limit, threads_or_cores, uncache
from .manifest import MANIFEST, Manifest, Summary, is_packed, is_store, partial_path
from .opening import Store, open_store
