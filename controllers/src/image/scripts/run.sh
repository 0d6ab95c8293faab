#!/bin/sh
# Runs each argument as a shell command, until one fails. The last line then says which.
number=0
for step; do
    number=$((number + 1))
    printf '==> run %s: %s\n' $number "$step"
    /bin/sh -ec "$step" || {
        code=$?
        printf '\n==> run %s: failed\n' $number
        exit $code
    }
done
