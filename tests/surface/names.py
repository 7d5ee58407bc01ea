"""The public surface as it is now, one name to a line."""

import ast
import inspect
import re
from pathlib import Path
from unittest.mock import Mock

import typer

import logbroker
from logbroker import blocking
from logbroker.client.queues.job import TARGET
from logbroker.client.users import User
from logbroker.metadata.queue_settings import QUEUE_SETTINGS
from logbroker.metadata.settings import BROKER_SETTINGS, TOPIC_SETTINGS
from logbroker.server import table
from logbroker.server.handlers.own import OWN_ROUTES
from logbroker.tools import commands, pytest_plugin
from logbroker.tools.http.app import MODULES
from logbroker.tools.http.metric_table import METRICS
from logbroker.tools.working.command import _variables
from logbroker.verify.findings import Finding
from tests.support.peers import ROOT

SNAPSHOT = Path(__file__).with_name("names.txt")
_PROTOCOLS = {"__iter__", "__next__", "__aiter__", "__anext__", "__arrow_c_stream__"}
_JSON_MAKERS = {"_as_json", "_facts"}


def kept():
    return set(SNAPSHOT.read_text().splitlines())


def current():
    names = {*_commands("lb", typer.main.get_command(commands.app))}
    for module in (logbroker, blocking):
        for name in module.__all__:
            names.update(_python(f"python {module.__name__}.{name}", getattr(module, name)))
    names.update(_python(f"fixture {pytest_plugin.lb_broker.__name__}", pytest_plugin.RunningBroker))
    names.update(_python("json lb verify", Finding))
    names.update(_python("json lb user", User))
    for path in (ROOT / "tools").glob("*.py"):
        names.update(f"json {path.stem}.py {key}" for key in _json_keys(path.read_text()))
    for path in (ROOT / "tools").rglob("*.py"):
        names.update(f"variable {name}" for name in re.findall(r'"(LB_[A-Z_]*[A-Z])"', path.read_text()))
    job = Mock(topic="t", partition=0, offset=0, raw_key=b"key", headers=[(TARGET, b"target")])
    names.update(f"variable {name}" for name in _variables(job, "queue"))
    for route in (route for module in MODULES for route in module.ROUTES):
        names.update(f"http {method} {route.path}" for method in getattr(route, "methods", None) or ["WEBSOCKET"])
    for module in MODULES:
        names.update(f"http {Path(module.__file__).name} ?{name}" for name in _query_parameters(module))
    for kind, settings in {"topic": TOPIC_SETTINGS, "broker": BROKER_SETTINGS, "queue": QUEUE_SETTINGS}.items():
        names.update(f"setting {kind} {name}" for name in settings)
    for metric in METRICS:
        names.update(f"metric {metric.name} {part}" for part in (metric.kind, *(f"label {x}" for x in metric.labels)))
    for kind in (route.request_type for route in table.ROUTES):
        names.update(f"kafka {kind.__name__} {kind.api.key} v{v}" for v in range(kind.api.oldest, kind.api.newest + 1))
    for name, route in OWN_ROUTES.items():
        names.update([f"call {name}", *(f"call {name} {field}" for field in route.call_type.__struct_fields__)])
    return names


def _json_keys(source):
    """Of the objects that a command builds by hand. The others are public classes."""
    nodes = list(ast.walk(ast.parse(source)))
    printed = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "print_json"]
    used = {node.id for call in printed for node in ast.walk(call) if isinstance(node, ast.Name)}
    printed += [node for node in nodes if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in used]
    printed += [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name in _JSON_MAKERS]
    for found in (node for each in printed for node in ast.walk(each) if isinstance(node, ast.Dict)):
        yield from (key.value for key in found.keys if isinstance(key, ast.Constant))


def _query_parameters(module):
    for call in (node for node in ast.walk(ast.parse(inspect.getsource(module))) if isinstance(node, ast.Call)):
        if ast.unparse(call.func) in ("Query", "request.query_params.get"):
            for argument in call.args:
                if isinstance(argument, ast.Starred):
                    yield from getattr(module, argument.value.id)
                elif isinstance(argument, ast.Constant):
                    yield argument.value


def _commands(path, command):
    yield f"command {path}"
    for number, parameter in enumerate(each for each in command.params if each.param_type_name == "argument"):
        yield f"command {path} argument {number} {parameter.name}"
    for parameter in (each for each in command.params if each.param_type_name == "option"):
        yield from (f"command {path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", subcommand)


def _python(path, value):
    yield path
    if inspect.isclass(value):
        ours = [each for each in value.__mro__ if each.__module__.startswith("logbroker")]
        for name in {name for each in ours for name in (*vars(each), *vars(each).get("__annotations__", ()))}:
            if name in _PROTOCOLS or not name.startswith("_"):
                yield from _python(f"{path}.{name}", inspect.getattr_static(value, name, None))
    elif inspect.isfunction(value):
        for number, parameter in enumerate(inspect.signature(value).parameters.values()):
            if parameter.name != "self":
                yield f"{path}({parameter.name})"
                if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                    yield f"{path}({parameter.name}) at {number}"
                if parameter.default is not parameter.empty:
                    yield f"{path}({parameter.name}) is optional"
