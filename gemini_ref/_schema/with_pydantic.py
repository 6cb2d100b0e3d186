"""An old name, which goes once nothing imports it."""

from .pydantic_adapter import dumper as dumper
