"""Builds the template `code-interpreter-v1`, in which E2B's code interpreter SDKs run code.

It needs the Python package `e2b`, and finds the server by that package's variables, such as E2B_API_URL and E2B_API_KEY.
"""

import argparse
from pathlib import Path

from e2b import Template, default_build_logger
from e2b.template.main import TemplateFinal

# JavaScript's kernel also runs TypeScript.
LANGUAGES = ("python", "bash", "javascript", "r", "java")
ALIASES = {"js": "javascript", "ts": "javascript", "typescript": "javascript"}
FOLDER = "/opt/code-interpreter"
PATH = f"{FOLDER}/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
READY = "curl --fail --silent --noproxy '*' --max-time 10 --output /dev/null http://127.0.0.1:49999/health"
MEMORY_MB = 2048


def parse_languages(text: str) -> list[str]:
    """The languages in a fixed order, so that equal choices share their cached steps. Python is always among them."""
    wanted = {"python"}
    for name in text.split(","):
        language = ALIASES.get(name, name)
        if language == "all":
            wanted.update(LANGUAGES)
        elif language in LANGUAGES:
            wanted.add(language)
        else:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(LANGUAGES)}")
    return [language for language in LANGUAGES if language in wanted]


def define(image: str, languages: list[str]) -> TemplateFinal:
    names = " ".join(languages)
    template = Template(
        file_context_path=Path(__file__).resolve().parent, file_ignore_patterns=["**/__pycache__", "**/*.pyc"]
    )
    steps = template.from_image(image)
    steps.set_user("root")
    steps.copy("install", f"{FOLDER}/install", mode=0o755)
    steps.copy("packages", f"{FOLDER}/packages")
    steps.run_cmd(f"{FOLDER}/install packages {names}")
    steps.copy("requirements", f"{FOLDER}/requirements")
    steps.run_cmd(f"{FOLDER}/install libraries {names}")
    steps.copy("hearth_interpreter", f"{FOLDER}/hearth_interpreter")
    steps.copy("start", f"{FOLDER}/start", mode=0o755)
    steps.run_cmd(f"{FOLDER}/install server")
    steps.set_envs({"PATH": PATH, "LANG": "C.UTF-8"})
    steps.set_user("user")
    steps.set_workdir("/home/user")
    return steps.set_start_cmd(f"{FOLDER}/start", READY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--from",
        dest="image",
        default="python:3.13-slim",
        help="a Debian image with Python 3.11 or later, and its venv module (default: %(default)s)",
    )
    parser.add_argument(
        "--languages",
        type=parse_languages,
        default="all",
        help=f"some of {','.join(LANGUAGES)}, with commas between them (default: %(default)s)",
    )
    parser.add_argument("--name", default="code-interpreter-v1", help="the template's name (default: %(default)s)")
    arguments = parser.parse_args()
    template = define(arguments.image, arguments.languages)
    Template.build(template, arguments.name, memory_mb=MEMORY_MB, on_build_logs=default_build_logger())


if __name__ == "__main__":
    main()
