"""Reading: files, compression and each format. `text.options.INPUT_FORMATS` lists the formats."""

from .compression import COMPRESSION_SUFFIXES, COMPRESSOR_BYTES, decompressed, open_compressed
from .files import STDIN, FileRange, TextFile, check_inputs, open_text, walk
from .parquet import open_parquet
from .reader import Reader, format_of
from .tables import MAX_TITLE_LINES, find_header
