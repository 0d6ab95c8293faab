"""Makes a PIL image a result when code shows it, or saves it under a file name."""

import functools
import os
from collections.abc import Callable
from typing import Any

import IPython.display
from PIL.Image import Image

_display: Callable[[object], object] = IPython.display.display


def display_when_shown_or_saved() -> None:
    save_only = Image.save

    @functools.wraps(Image.show)
    def show(image: Image, title: str | None = None) -> None:
        _display(image)

    @functools.wraps(save_only)
    def save(image: Image, fp: Any, *arguments: Any, **options: Any) -> None:
        save_only(image, fp, *arguments, **options)
        # Not for a buffer: displaying an image saves it to one.
        if isinstance(fp, str | os.PathLike):
            _display(image)

    Image.show = show  # type: ignore[method-assign, assignment]
    Image.save = save  # type: ignore[method-assign, assignment]
