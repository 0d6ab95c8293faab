"""The template of manifests/code-interpreter, with the interpreter's SDK."""

import base64
import os
import sys

import pytest
from conftest import run
from e2b_code_interpreter import Sandbox

# Emulation is slow.
PATIENCE = {"timeout": 900, "request_timeout": 900}


@pytest.fixture(scope="module")
def sandbox():
    build = "manifests/code-interpreter/build.py"
    run(sys.executable, build, "--from", os.environ["HEARTH_TEST_IMAGE"], "--languages", "python,bash")
    with Sandbox.create(envs={"GREETING": "hello"}, **PATIENCE) as made:
        yield made


def test_a_kernel_keeps_its_state_and_contexts_are_apart(sandbox):
    sandbox.run_code("import os; x = os.environ['GREETING']")
    assert sandbox.run_code("x").text == "hello"
    assert sandbox.run_code("x", context=sandbox.create_code_context()).error.name == "NameError"
    assert sandbox.run_code("echo $GREETING", language="bash").logs.stdout == ["hello\n"]


def test_a_plot_comes_as_an_image_and_a_chart(sandbox):
    code = "import matplotlib.pyplot as plt; plt.bar(['a', 'b'], [1, 2]); plt.title('T'); plt.show()"
    [result] = sandbox.run_code(code).results
    assert base64.b64decode(result.png).startswith(b"\x89PNG")
    assert (result.chart.title, [bar.value for bar in result.chart.elements]) == ("T", [1, 2])
