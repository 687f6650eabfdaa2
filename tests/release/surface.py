"""Lists the public surface of the `materializer` that is on the path: `python surface.py RELEASE_FOLDER OUTPUT`.

Each line is one thing that a program may rely on, so an addition changes no other line. Only public names are used,
and a class that is not exported goes by the way to it, so that it may be renamed.
"""

import asyncio
import contextlib
import importlib
import inspect
import io
import json
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import typing
from collections.abc import Mapping
from pathlib import Path

import attrs
import fastapi
import httpx
import prometheus_client
from prometheus_client.parser import text_string_to_metric_families

import materializer
from materializer import Config, Materializer
from materializer.fastapi import router

MODULES = ("materializer", "materializer.testing", "materializer.replica", "materializer.fastapi")
SPECIAL_METHODS = ("__aenter__", "__aexit__", "__aiter__", "__getitem__", "__iter__", "__len__", "__call__")
# The syntax tree below these is not public.
OPAQUE = ("materializer.Materializer.parse().views", "materializer.Materializer.parse().handlers")
KEYED_BY_NAME = (".handlers", ".views", ".jobs", ".runners")
PROGRAM = (sys.executable, "-m", "materializer")


def exported():
    modules = map(importlib.import_module, MODULES)
    return {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}


def is_ours(cls):
    return cls.__module__.startswith("materializer")


def call_facts(path, function):
    inner = inspect.unwrap(function)
    if inspect.isasyncgenfunction(inner):
        yield f"{path} is used with `async with`"
    else:
        yield f"{path} is {'awaited' if inspect.iscoroutinefunction(inner) else 'called'}"
    required = []
    parameters = [
        each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "_tuning")
    ]
    for place, each in enumerate(parameters, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{path} takes {each.kind.description} arguments"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{path} takes {each.name} in place {place}"
        if each.default is each.empty:
            required.append(each.name)
        else:
            yield f"{path} takes {each.name}={each.default!r}"
    yield f"{path} needs only ({', '.join(required)})"


def result_facts(path, annotation):
    """The members of the records that an annotation names, unless they are listed under names of their own."""
    if path in OPAQUE:
        return
    if inspect.isclass(annotation) and is_ours(annotation) and attrs.has(annotation):
        names = [name for name, value in exported().items() if value is annotation]
        yield from [f"{path} gives {names[0]}"] if names else member_facts(path, annotation)
    for argument in typing.get_args(annotation):
        yield from result_facts(path, argument)


def member_facts(path, cls):
    for field in attrs.fields(attrs.resolve_types(cls)) if attrs.has(cls) else ():
        if not field.name.startswith("_"):
            yield f"{path}.{field.name}"
            yield from result_facts(f"{path}.{field.name}", field.type)
    for name in {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}:
        if name.startswith("_") and name not in SPECIAL_METHODS:
            continue
        member = getattr(cls, name)
        if isinstance(member, property):
            yield f"{path}.{name}"
        elif inspect.isfunction(member) or inspect.ismethod(member):
            yield from call_facts(f"{path}.{name}", member)
            yield from result_facts(f"{path}.{name}()", inspect.signature(member).return_annotation)


def python_facts():
    public = exported()
    for path, value in public.items():
        yield path
        if not inspect.isclass(value):
            yield from call_facts(path, value)
            continue
        bases = [base for base in value.__mro__[1:-1] if base in public.values() or not is_ours(base)]
        yield from (f"{path} is a {base.__name__}" for base in bases)
        yield from member_facts(path, value)
        # Programs read the engine's results, and do not make them.
        is_result = attrs.has(value) and value is not Config and value.__name__ in materializer.__all__
        if inspect.isfunction(value.__init__) and not is_result:
            yield from call_facts(path, value.__init__)


def output_of(*arguments):
    """What the command line prints. It runs in this process, because a new one for each command would be slow."""
    sys.argv = ["materializer", *map(str, arguments)]
    stream = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with contextlib.redirect_stdout(stream), contextlib.suppress(SystemExit):
        runpy.run_module("materializer", run_name="__main__")
    return stream.buffer.getvalue().decode()


def command_facts(*words):
    path = " ".join(("materializer", *words))
    text, _, commands = output_of(*words, "--help").partition("\nCommands:\n")
    usage = re.search(r"\[OPTIONS\](.*?)\n\n", text, re.DOTALL)[1]
    yield " ".join((path, *usage.split()))
    for entry in re.split(r"^  (?=-)", text.partition("\nOptions:\n")[2], flags=re.MULTILINE)[1:]:
        flags, value = re.match(r"((?:-[\w-]+(?:, )?)+)( \S)?", entry).groups()
        for flag in flags.split(", "):
            yield f"{path} {flag}{' VALUE' if value else ''}"
            if default := re.search(r"\[default:\s+([^];]+)", entry):
                yield f"{path} {flag} is {default[1]} by default"
    for name in re.findall(r"^  ([a-z][\w-]*)(?:  |$)", commands, re.MULTILINE):
        yield from command_facts(*words, name)


def value_facts(path, value):
    if attrs.has(type(value)):
        for name in attrs.fields_dict(type(value)):
            yield from value_facts(f"{path}.{name}", getattr(value, name))
    elif isinstance(value, Mapping):
        for name, each in value.items():
            yield from value_facts(f"{path}.{name}", each)
    else:
        yield f"{path} = {value.name if isinstance(value, Path) else value}"


def setting_facts(release):
    """What the keys mean, as `Config` shows it. An unknown key would be a warning."""
    given = Config.load(release / "settings.toml")
    for section in "job", "cluster", "metrics":
        yield from value_facts(f"by default, {section}", getattr(Config(), section))
    for name in "job", "cluster", "metrics", "connection", "handlers", "definitions_table", "warnings":
        yield from value_facts(f"with settings.toml, {name}", getattr(given, name))
    yield from value_facts("with settings.toml, destination(far)", given.destination("far"))
    yield from value_facts("with settings.toml, view(v)", given.view("v"))


def problem_facts():
    """From the manual, which another test holds against the source."""
    [page] = [file.read_text() for file in Path("docs").rglob("problems.md")]
    for codes, severity in re.findall(r"^\| (`.*?) \| (\w+) \|", page, re.MULTILINE):
        for code in re.findall(r"`(.*?)`", codes):
            yield f"problem {code}"
            if severity != "error":
                yield f"problem {code} is no error"


def metric_facts():
    metrics = []

    class Registry(prometheus_client.CollectorRegistry):
        def register(self, collector):
            metrics.append(collector)
            super().register(collector)

    Materializer(Config(), registry=Registry())
    for metric in metrics:
        # A metric with no samples yet shows its labels nowhere else.
        labels = sorted(getattr(metric, "_labelnames", ()))
        for family in metric.collect():
            yield f"metric {family.name} is a {family.type} by ({', '.join(labels)})"
            if family.type == "histogram":
                yield f"metric {family.name} has the buckets {' '.join(f'{each:g}' for each in metric._upper_bounds)}"


def json_facts(path, value):
    """The fields, and the types of those that have a value. Entries that are keyed by name are listed as one."""
    match value:
        case dict():
            for name, each in value.items():
                field = f"{path}.{'NAME' if path.endswith(KEYED_BY_NAME) else name}"
                yield field
                yield from json_facts(field, each)
        case list():
            for each in value:
                yield from json_facts(f"{path}[]", each)
        case bool():
            yield f"{path} is a boolean"
        case int() | float():
            yield f"{path} is a number"
        case str():
            yield f"{path} is text"


def printed_facts(command, *arguments):
    return json_facts(f"{command} --json: $", json.loads(output_of(*command.split(), "--json", *arguments)))


async def router_facts(url):
    engine = Materializer(Config(url))
    async with engine.replica("order_list") as replica:
        await replica.caught_up()
        app = fastapi.FastAPI()
        app.include_router(router(engine, replicas={"orders": replica}))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as http:
            replies = {path: await http.get(path) for path in ("/health", "/ready", "/status", "/metrics")}
    facts = []
    for path, methods in app.openapi()["paths"].items():
        for method, route in methods.items():
            facts.append(f"router {method} {path}")
            facts += [f"router {method} {path} takes {each['name']}" for each in route.get("parameters", ())]
    for family in text_string_to_metric_families(replies.pop("/metrics").text):
        facts += [f"metric {family.name} is a {family.type} by ({', '.join(each.labels)})" for each in family.samples]
    return facts + [fact for path, reply in replies.items() for fact in json_facts(f"router {path}: $", reply.json())]


@contextlib.contextmanager
def process(*arguments, **pipes):
    with subprocess.Popen([*PROGRAM, *arguments], text=True, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def jobs_at(url):
    return json.loads(output_of("jobs", "list", "--json", "--url", url))["jobs"].values()


def daemon_facts(url, definitions, scratch):
    config = scratch / "daemon.toml"
    config.write_text('metrics = {enabled = true, host = "127.0.0.1", port = 0}')
    arguments = "run", "--cluster", "--health", "0", "-c", config, "--url", url, "--definitions", definitions
    with process(*arguments, stderr=subprocess.PIPE) as daemon:
        found = (re.search(r"http://127.0.0.1:\d+", line) for line in daemon.stderr)
        addresses = (match[0] for match in found if match)
        metrics = next(addresses)
        health = next(addresses)
        while any(job["should_run"] and job["state"] != "running" for job in jobs_at(url)):
            assert daemon.poll() is None
        yield from printed_facts("jobs list", "--url", url)
        yield from printed_facts("verify", "job_list", "--url", url)
        for address, path in (metrics, "/metrics"), (health, "/livez"), (health, "/readyz"):
            yield f"run serves {path} with status {httpx.get(address + path, trust_env=False).status_code}"


def database_facts(release):
    """What commands and routes answer about a copy of the release's database."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        data = shutil.copytree(release / "data", scratch / "data")
        definitions = release / "views.sql"
        misspelt = scratch / "misspelt.sql"
        misspelt.write_text(definitions.read_text().replace("e.n AS n", "e.m AS n"))
        with process("dev-server", "--port", "0", "--data", data, stdout=subprocess.PIPE) as server:
            url = server.stdout.readline().strip()
            yield from printed_facts("status", "--url", url)
            yield from printed_facts("parked", "--url", url)
            yield from printed_facts("check", "--url", url, "--definitions", misspelt)
            yield from printed_facts("check --migration", "--url", url, "--definitions", misspelt)
            yield from asyncio.run(router_facts(url))
            yield from daemon_facts(url, definitions, scratch)


def main(release, output):
    parts = python_facts(), command_facts(), setting_facts(release), problem_facts(), metric_facts()
    lines = [line for facts in (*parts, database_facts(release)) for line in sorted(set(facts))]
    output.write_text("".join(f"{line}\n" for line in dict.fromkeys(lines)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
