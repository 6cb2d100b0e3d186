"""An old name, which goes once nothing imports it."""

from .digits import EXACT_INTEGERS as EXACT_INTEGERS
from .mismatch import Mismatch as Mismatch
