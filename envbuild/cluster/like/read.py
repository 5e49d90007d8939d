"""From the text of a job script to what envbuild follows of it."""

import re
from collections.abc import Iterable, Iterator

from envbuild.cluster.dialect import Dialect
from envbuild.cluster.like.launcher import read_launcher
from envbuild.cluster.like.setup import Setup
from envbuild.cluster.like.statements import Command, Statement, statements, unquoted
from envbuild.cluster.schedulers import DIALECTS
from envbuild.errors import InputError
from envbuild.model.job import Launcher, Option, SiteScript
from envbuild.redact import holds_secret, printable

MOST_BYTES = 50_000
_FABRIC = re.compile(
    r"\b(?:\w+ENV_)?(?:NCCL_(?!DEBUG|HOME|ROOT)[A-Z_]+|FI_[A-Z_]+)|aws-ofi-nccl|nccl-ofi|libfabric"
)
_PROGRAM = re.compile(r"(.*/)?(i?python[0-9.]*|torchrun|accelerate|deepspeed)|.*\.py")
# An option as web pages and PDFs typeset it: with Unicode's hyphens, dashes or minus sign.
_TYPESET_OPTION = re.compile(r"(?:^|\s)-?[\u2010-\u2015\u2212]{1,2}-?[A-Za-z]")
_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|#.*""")


def read_site_script(text: str, name: str) -> SiteScript:
    """`name` is the file's, for errors. Only what comes before the program counts."""
    text = printable(text).replace("\N{NO-BREAK SPACE}", " ").lstrip()
    text = "\n".join(line.rstrip() for line in text.split("\n"))  # a pasted `\ ` still continues its line
    _refuse_typeset_options(text, name)
    dialect, directives, ignored = _directives(text, name)
    body = list(_with_launchers_spelt_out(statements(_from_csh(text))))
    at, launched = _program(body)
    setup = Setup()
    for statement in body[:at]:
        setup.take(statement)

    launcher: Launcher | None = None
    if launched and (found := read_launcher(launched)):
        launcher, gone = found
        setup.dropped += [(f"{launcher.name} {option}", "it does not suit this job") for option in gone]
        setup.take(Statement("", (Command(("export", *launched.assignments)),), simple=True))
    if launched and (inner := _inner_script(launched)):
        for statement in inner[: _program(inner)[0]]:
            setup.take(statement)
    lines = tuple(setup.needed((launcher.program, *launcher.options) if launcher else ()))
    options = [_without_secrets(option, setup) for option in dialect.read(directives)]
    kept = " ".join((*(line.text for line in lines), *(launcher.options if launcher else ())))
    named = _FABRIC.findall(re.sub(r"(?m)(^|\s)#.*", "", text))
    dropped = [(line, f"{dialect.title} reads no directive after the first command") for line in ignored]
    dropped += setup.dropped
    dropped += [(one.text, "your command takes its place") for one in body[at : at + 1]]
    dropped += [(one.text, "it comes after the program") for one in body[at + 1 :]]
    return SiteScript(
        scheduler=dialect.name,
        options=tuple(filter(None, options)),
        login_shell=bool(re.match(r"#!.*\s(-\w*l\w*|--login)\b", text.partition("\n")[0])),
        setup=lines,
        launcher=launcher,
        lost_fabric=tuple(dict.fromkeys(word for word in named if word not in kept)),
        dropped=tuple(dropped),
    )


def _refuse_typeset_options(text: str, name: str) -> None:
    """Such an option would pass for a comment, and the job would lose its account or queue without a word.

    It is not mended, since one dash may stand for `-` or for `--`.
    """
    for line in map(str.strip, text.split("\n")):
        for prefix in (dialect.prefix for dialect in DIALECTS.values() if line.startswith(dialect.prefix)):
            words = _QUOTED_OR_COMMENT.sub("", line.removeprefix(prefix))
            if found := _TYPESET_OPTION.search(words):
                option = re.split(r"[\s=]", words[found.start() :].lstrip())[0][:60]
                raise InputError(
                    f"{name}: `{prefix} {option}` has a typographic dash, as text from a web page may.",
                    "Type the option again, with plain hyphens.",
                )


def _without_secrets(option: Option, setup: Setup) -> Option | None:
    """Directives such as `--export` set variables too."""
    flag, value = option
    if not value or not holds_secret(value):
        return option
    setup.dropped.append((flag, "part of it looks like a credential"))
    rest = ",".join(item for item in value.split(",") if not holds_secret(item))
    return (flag, rest) if rest else None


def _from_csh(text: str) -> str:
    """A csh script's plain lines as bash. Its blocks and the files that it sources have no such form."""
    if not re.match(r"#!(\S*\s+)?\S*csh", text):
        return text
    text = re.sub(r"(?ms)^[ \t]*(if\b[^\n]*then|foreach\b).*?(^[ \t]*(endif|end)\b|\Z)", "csh-block", text)
    text = re.sub(r"(?m)^[ \t]*(source|if)\b.*", "csh-line", text)
    return re.sub(r"(?m)^[ \t]*set\s+(\w+)\s*=\s*", r"\1=", text)


def _with_launchers_spelt_out(body: Iterable[Statement]) -> Iterator[Statement]:
    """Scripts keep a launcher or its options in a variable, as in `srun $OPTIONS $PROGRAM`."""
    values: dict[str, str] = {}
    room = MOST_BYTES  # for the whole script, since a short line can name a long value many times
    for statement in body:
        first = statement.commands[0]
        for text in (*first.assignments, *first.words[1:]):
            if found := re.fullmatch(r"""(?s)(\w+)=(["'])([^"']{1,2000})\2""", text):
                if found[2] == "'" and re.search("[$`;&|<>()]", found[3]):
                    continue  # the shell would not read that again, so it is only text
                values[found[1]] = " ".join(found[3].replace("\\\n", " ").split())
        words = [values.get(word.strip("${}"), word) if word[0] == "$" else word for word in first.words]
        if statement.simple and tuple(words) != first.words and (size := sum(map(len, words))) < room:
            room -= size
            spelt = list(statements(" ".join((*first.assignments, *words))))
            if len(spelt) == 1 and read_launcher(spelt[0].commands[0]):
                statement = spelt[0]
        yield statement


def _inner_script(command: Command) -> list[Statement]:
    """The script of `srun bash -c '...'`. A container's is left alone, as its paths are not the node's."""
    words = [unquoted(word).rpartition("/")[2] for word in command.words]
    if {"apptainer", "singularity", "shifter"}.isdisjoint(words):
        for at, word in enumerate(command.words[2:]):
            if (
                words[at] in ("bash", "sh")
                and re.fullmatch("-l?c", words[at + 1])
                and word[0] == word[-1] == "'"
            ):
                return list(statements(word[1:-1]))
    return []


def _directives(text: str, name: str) -> tuple[Dialect, list[str], list[str]]:
    """The scheduler with the most directives; those that it reads, less their prefix; and the others."""
    lines = [line.strip() for line in text.splitlines()]

    def of(dialect: Dialect, lines: list[str]) -> list[str]:
        return [
            line for line in lines if re.match(rf"{re.escape(dialect.prefix)}(\s*-|\s+(het|pack)job)", line)
        ]

    dialect = max(DIALECTS.values(), key=lambda one: len(of(one, lines)))
    end = next((at for at, line in enumerate(lines) if line and not line.startswith("#")), len(lines))
    if dialect.name == "sge":  # it alone reads the whole file
        end = len(lines)
    if not of(dialect, lines[:end]):
        raise InputError(
            f"{name} has no #SBATCH, #PBS, #$ or #BSUB line before its first command.",
            "Give --like a job script that your site has accepted.",
        )
    return (
        dialect,
        [line.removeprefix(dialect.prefix) for line in of(dialect, lines[:end])],
        of(dialect, lines[end:]),
    )


def _program(body: list[Statement]) -> tuple[int, Command | None]:
    """The statement that runs the file's own program, and the command within it.

    Scripts also use a launcher to copy data, and Python to print a version, so a line with both is best.
    """
    ranked = []
    for at, statement in enumerate(body):
        for command in statement.commands:
            if statement.simple and (
                command is not statement.commands[0] or command.words[:1] in ((), ("export",))
            ):
                continue  # within a `$(...)`
            words = [unquoted(word) for word in command.words]
            runs_python = words[:1] not in (
                ["module"],
                ["ml"],
                ["spack"],
                ["echo"],
                ["which"],
                ["cp"],
            ) and any(map(_PROGRAM.fullmatch, words))
            launches = read_launcher(command) is not None
            if launches or runs_python:
                ranked.append(((launches and runs_python, "-c" not in words or launches, at), command))
    if not ranked:
        return len(body), None
    rank, command = max(ranked, key=lambda pair: pair[0])
    return rank[-1], command


def as_text(script: SiteScript) -> str:
    """What is followed of a script, and nothing of its program or its secrets. It reads back the same."""
    lines = [f"#!/bin/bash{' -l' * script.login_shell}", *DIALECTS[script.scheduler].as_lines(script.options)]
    lines += [line.text for line in script.setup]
    if launcher := script.launcher:
        words = launcher.words(launcher.total, launcher.per_node, launcher.depth)
        lines.append(" ".join([*words, "python"]))
    else:
        lines.append("python")
    if script.lost_fabric:  # so that each job warns of it
        lines.append(f"lost {' '.join(script.lost_fabric)}")
    return "\n".join(lines) + "\n"
