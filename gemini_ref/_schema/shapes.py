"""An old name, which goes once nothing imports it."""

from .describer import describe as describe
from .mismatch import Mismatch as Mismatch
