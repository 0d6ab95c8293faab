"""The formats that a result has beyond IPython's own: `data` for a DataFrame, `chart` for a figure, `json` for a list or dict."""

import datetime
import enum
import math
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

# A larger DataFrame has no `data`, whose copies could use up the sandbox's memory.
MAX_CELLS = 1_000_000


def register(shell: InteractiveShell) -> None:
    formatter: Any = shell.display_formatter
    standard_formats = formatter.format

    def all_formats(value: object, include: Any = None, exclude: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        formats, metadata = standard_formats(value, include=include, exclude=exclude)
        for media_type, extract in EXTRACTORS.items():
            is_wanted = (not include or media_type in include) and media_type not in (exclude or ())
            if not is_wanted or media_type in formats:
                continue
            try:
                extracted = _plain(extract(value))
            except Exception:  # noqa: BLE001, S112
                # The result is still good in its other formats.
                continue
            if extracted is not None:
                formats[media_type] = extracted
        return formats, metadata

    formatter.format = all_formats


def _data(value: Any) -> object:
    if _is_instance(value, "pandas", "DataFrame") and value.size <= MAX_CELLS:
        return value.to_dict(orient="list")
    return None


def _chart(value: Any) -> object:
    if not _is_instance(value, "matplotlib.figure", "Figure"):
        return None
    from e2b_charts import chart_figure_to_dict

    return chart_figure_to_dict(value) or None


def _json(value: Any) -> object:
    return value if isinstance(value, dict | list) else None


EXTRACTORS: dict[str, Callable[[Any], object]] = {
    "application/vnd.hearth.data+json": _data,
    "application/vnd.hearth.chart+json": _chart,
    "application/json": _json,
}


def _is_instance(value: object, module: str, name: str) -> bool:
    """Like `isinstance`, without importing the module."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _plain(value: Any) -> object:
    """The value in the types of strict JSON, which has no NaN."""
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if _is_instance(value, "numpy", "datetime64"):
        return str(value)
    if _is_instance(value, "numpy", "generic") or _is_instance(value, "numpy", "ndarray"):
        return _plain(value.tolist())
    return str(value)
