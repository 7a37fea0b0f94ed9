"""What equiv knows of each operator: one record, in one file under `families`."""

import importlib
import pkgutil

from equiv.ops import families
from equiv.ops.record import RECORDS, record_of

__all__ = ["RECORDS", "record_of"]

for _family in pkgutil.iter_modules(families.__path__):
    importlib.import_module(f"{families.__name__}.{_family.name}")
