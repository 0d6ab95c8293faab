"""The extension that the Python kernel loads. It imports neither pandas nor matplotlib, which would slow the start."""

from IPython.core.interactiveshell import InteractiveShell

from . import formats, images, variables

__all__ = ["load_ipython_extension", "variables"]


def load_ipython_extension(shell: InteractiveShell) -> None:
    formats.register(shell)
    images.display_when_shown_or_saved()
