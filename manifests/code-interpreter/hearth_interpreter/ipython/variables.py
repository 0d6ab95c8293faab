"""The environment variables of one execution, and the values that they hide."""

import os

_hidden: dict[str, str | None] = {}


def override(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        _hidden[name] = os.environ.get(name)
        os.environ[name] = value


def restore() -> None:
    for name, value in _hidden.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    _hidden.clear()
