"""Command lines for the user to copy, in which file names stay file names."""

import os
import shlex
import subprocess
from pathlib import Path


def command_line(*words: str | Path) -> str:
    """The words, quoted for this system's shell. No path can pass for an option."""
    texts = list(map(unlike_an_option, words))
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)


def unlike_an_option(word: str | Path) -> str:
    dashed = isinstance(word, Path) and str(word).startswith("-")
    return f"./{word}" if dashed else str(word)
