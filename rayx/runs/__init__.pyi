from . import layout as layout
from .record import Record as Record
from .writer import RunWriter as RunWriter
from .writer import check_out as check_out
