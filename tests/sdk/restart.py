"""Follows a command while the test restarts Hearth."""

from e2b import Sandbox

sandbox = Sandbox.create()
script = "i=0; until [ -e /tmp/enough ]; do echo $((i += 1)); sleep 0.02; done; echo end"
command = sandbox.commands.run(script, background=True, timeout=0)
print("following", sandbox.sandbox_id, flush=True)
*numbers, last = command.wait().stdout.split()
assert last == "end" and numbers == [str(number + 1) for number in range(len(numbers))], numbers
