"""Calls the built program as a user would."""

import json
import re
import subprocess

import numpy as np

DEADLINE_SECONDS = 900  # Turns a hang into a failure.
CROSS_ENTROPY = "sparse_categorical_crossentropy"


def flags(options):
    """`batch_size=8, json=True, seed=None` as `--batch-size 8 --json`. A list repeats its option."""
    for name, value in options.items():
        if isinstance(value, list):
            yield from (flag for each in value for flag in flags({name: each}))
        elif value is not None and value is not False:
            yield "--" + name.replace("_", "-")
            if value is not True:
                yield str(value)


def contents(folder):
    """Every path under `folder`, with its bytes if it is a file."""
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


class Program:
    """Runs in `folder`, which belongs to one test."""

    def __init__(self, path, folder, prefix=()):
        self.path, self.folder, self.prefix = path, folder, prefix

    def launched(self, processes):
        """The same program, run as a job of several processes."""
        return Program(self.path, self.folder, ("launch", "-n", str(processes), "--"))

    def command(self, *arguments, **options):
        return [str(self.path), *self.prefix, *map(str, arguments), *flags(options)]

    def exits(self, code, *arguments, **options):
        command = self.command(*arguments, **options)
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
        assert result.returncode == code, f"exit {result.returncode} from {' '.join(command)}\n{result.stderr}"
        assert "panicked" not in result.stderr, result.stderr
        return result

    def succeeds(self, *arguments, **options):
        return self.exits(0, *arguments, **options)

    def json_lines(self, *arguments, **options):
        return [json.loads(line) for line in self.succeeds(*arguments, json=True, **options).stdout.splitlines()]

    def refuses(self, *arguments, naming, code=1, **options):
        """Checks that the call fails with a message that matches each pattern of `naming`, and changes no file."""
        before = contents(self.folder)
        message = self.exits(code, *arguments, **options).stderr
        for pattern in naming:
            assert re.search(pattern, message, re.IGNORECASE), f"no {pattern!r} in: {message}"
        after = contents(self.folder)
        assert after.keys() == before.keys()
        assert after == before

    def npz(self, name, /, **arrays):
        np.savez(self.folder / name, **arrays)
        return self.folder / name

    def run(self, model, inputs, **options):
        """The outputs of `ringstep run`, by name."""
        output = self.folder / "outputs.npz"
        output.unlink(missing_ok=True)
        self.succeeds("run", model, input=self.npz("inputs.npz", **inputs), output=output, **options)
        with np.load(output) as arrays:
            return dict(arrays)
