"""The server that E2B's code interpreter SDKs call on port 49999.

`api` speaks HTTP. It finds a `context`, which runs code in a `kernel` of one of the `languages`, and `lines` turns what the
kernel says into what the SDKs read. `ipython` runs inside the Python kernel, and `bash` is the Bash kernel.
"""
