"""The code interpreter in a microVM."""

from e2b_code_interpreter import Sandbox

# Emulation is slow.
PATIENCE = {"timeout": 900, "request_timeout": 900}


def test_a_fork_keeps_the_kernels_variables():
    with Sandbox.create(**PATIENCE) as parent:
        assert parent.commands.run("echo $HEARTH_ISOLATION").stdout == "MicroVM\n"
        parent.run_code("x = [41]", **PATIENCE)
        [fork] = parent.fork(**PATIENCE)
        with fork:
            assert fork.run_code("x[0] += 1; x", **PATIENCE).text == "[42]"
        assert parent.run_code("x", **PATIENCE).text == "[41]"
