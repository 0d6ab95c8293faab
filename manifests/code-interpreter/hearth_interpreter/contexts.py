"""The set of contexts. Each installed language has a default one, which starts when it is first used."""

import os
from pathlib import Path

from . import languages
from .context import Context

HOME = Path("/home/user")


class NoSuchContext(Exception):
    pass


class NoSuchFolder(Exception):
    pass


class Contexts:
    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._by_id: dict[str, Context] = {}
        self._defaults: dict[str, Context] = {}
        for language in languages.installed():
            self.default(language.name)

    def all(self) -> list[Context]:
        """The oldest comes first."""
        return list(self._by_id.values())

    def find(self, context_id: str) -> Context:
        if context_id not in self._by_id:
            raise NoSuchContext(f"there is no context {context_id}")
        return self._by_id[context_id]

    def default(self, language_name: str) -> Context:
        """The language's default context, or a new one if that was removed."""
        language = languages.find(language_name)
        context = self._defaults.get(language.name)
        if context is None or context.id not in self._by_id:
            context = Context(language, HOME, self._environment)
            self._by_id[context.id] = context
            self._defaults[language.name] = context
        return context

    async def create(self, language_name: str, cwd: str) -> Context:
        language = languages.find(language_name)
        folder = HOME / cwd
        if not os.path.isdir(folder):
            raise NoSuchFolder(f"there is no folder {folder}")
        context = Context(language, folder, self._environment)
        await context.start()
        self._by_id[context.id] = context
        return context

    async def remove(self, context_id: str) -> None:
        context = self.find(context_id)
        del self._by_id[context_id]
        await context.close()

    async def close(self) -> None:
        for context in self.all():
            await context.close()
