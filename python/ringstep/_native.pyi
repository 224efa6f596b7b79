from collections.abc import Sequence
from typing import Any

__version__: str

def run_command(program: Sequence[str], arguments: Sequence[str]) -> int: ...
def round_trip(value: object) -> Any: ...
