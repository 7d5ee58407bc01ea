"""Reading and changing the settings of topics, brokers and groups."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import trio
from msgspec.structs import replace

from logbroker.metadata import settings, topics
from logbroker.metadata.cluster import Edit
from logbroker.metadata.model import BrokerSettings, Topic, settings_key, topic_key
from logbroker.metadata.queue_settings import QUEUE_SETTINGS
from logbroker.metadata.setting import Kind, Layers, Setting, Source, check_all, list_items, look_up
from logbroker.server.access import rules
from logbroker.server.call import Call, Route
from logbroker.server.handlers import group_settings
from logbroker.server.handlers.topics import carry_out, refuse_repeat, shown_layers
from logbroker.server.network import Address
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.configs import (
    AlterConfigsRequest,
    AlterConfigsResponse,
    DescribeConfigsRequest,
    DescribeConfigsResponse,
    IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
    ListConfigResourcesRequest,
    ListConfigResourcesResponse,
)

_TOPIC, _BROKER, _LOGGER, _CLIENT_METRICS, _GROUP = 2, 4, 8, 16, 32
_SET_FOR_GROUP = 8
_RESOURCES = {_TOPIC: Resource.TOPIC, _GROUP: Resource.GROUP}


class _Operation(IntEnum):
    SET = 0
    DELETE = 1
    APPEND = 2
    SUBTRACT = 3


class _Resource(NamedTuple):
    """A topic, this broker, a group, or with none of these, all brokers."""

    known: Mapping[str, Setting]
    own: Mapping[str, str]
    layers: Layers
    topic: Topic | None = None
    node_id: int | None = None
    is_group: bool = False


def _resource(call: Call, resource_type: int, name: str) -> _Resource:
    cluster = call.cluster
    if resource_type == _TOPIC:
        topics.check_name(name)
        topic = cluster.topic(name)
        return _Resource(settings.TOPIC_SETTINGS, topic.settings, shown_layers(call, topic), topic=topic)
    if resource_type == _GROUP:
        layers = group_settings.layers_of(call, name)
        return _Resource(QUEUE_SETTINGS, layers.topic, layers, is_group=True)
    if resource_type != _BROKER:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "only topics, brokers and groups have settings here")
    if name not in ("", str(cluster.node_id)):
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"this is broker {cluster.node_id}, not {name[:100]!r}")
    node_id = cluster.node_id if name else None
    layers = shown_layers(call, None) if name else shown_layers(call, None)._replace(broker={})
    return _Resource(settings.BROKER_SETTINGS, cluster.broker_settings(node_id), layers, node_id=node_id)


def _require(call: Call, operation: Operation, resource_type: int, name: str) -> None:
    resource = _RESOURCES.get(resource_type, Resource.CLUSTER)
    call.require(operation, resource, CLUSTER_NAME if resource == Resource.CLUSTER else name)


def _audit(call: Call, resource_type: int, name: str, old: Mapping[str, str]) -> None:
    with suppress(KafkaError):  # It has been deleted since, which has its own line.
        new = _resource(call, resource_type, name).own
        kind = {_TOPIC: "topic", _GROUP: "queue"}.get(resource_type, "broker")
        whose = f"{kind} {name!r}" if name else "all brokers"
        for key in sorted({*old, *new}):  # A line each, so that a long value cannot push another off the end.
            if old.get(key) != new.get(key):
                call.audit(f"set {key} of {whose} to {new[key]!r}" if key in new else f"reset {key} of {whose}")


async def describe_configs(call: Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse:
    response = DescribeConfigsResponse()
    for (resource_type, name), asked in {(r.resource_type, r.resource_name): r for r in request.resources}.items():
        await trio.lowlevel.checkpoint()
        response.results.append(answer := response.Result(0, "", resource_type, name))
        try:
            _require(call, Operation.DESCRIBE_CONFIGS, resource_type, name)
            resource = _resource(call, resource_type, name)
        except KafkaError as error:
            answer.error_code, answer.error_message = error.code, error.message
            continue
        # For all brokers at once, Kafka lists only what has been set.
        names = resource.known if name else resource.own
        answer.configs = [_describe(resource.known[name], resource, request) for name in sorted(names)]
        if resource.node_id is not None:
            answer.configs += _fixed_at_start(call, request.include_synonyms)
        if asked.configuration_keys:
            answer.configs = [config for config in answer.configs if config.name in asked.configuration_keys]
    return response


def _describe(setting: Setting, resource: _Resource, request: DescribeConfigsRequest) -> DescribeConfigsResponse.Config:
    values = [DescribeConfigsResponse.Synonym(*layer) for layer in resource.layers.of(setting)]
    if resource.is_group and setting.name in resource.own:
        values[0].source = _SET_FOR_GROUP
    # The last is the default, which counts as a synonym only where this broker has a setting for it.
    has_default = resource.node_id is not None or resource.is_group or setting.broker_name
    synonyms = values if has_default else values[:-1]
    meaning = setting.meaning or "Accepted for Kafka's sake; it has no effect here."
    return DescribeConfigsResponse.Config(
        setting.name,
        values[0].value,
        config_source=values[0].source,
        synonyms=synonyms if request.include_synonyms else [],
        config_type=setting.kind,
        documentation=meaning if request.include_documentation else None,
    )


def _fixed_at_start(call: Call, with_synonyms: bool) -> list[DescribeConfigsResponse.Config]:
    broker = call.cluster.this_broker
    facts = (
        ("advertised.listeners", f"{call.login.protocol}://{Address(broker.host, broker.port)}", Kind.LIST),
        ("broker.id", str(broker.id), Kind.INT),
        ("log.dirs", str(call.replicas.storage.folder.path.absolute()), Kind.LIST),
        ("node.id", str(broker.id), Kind.INT),
    )
    configs = []
    for name, value, kind in facts:
        synonyms = [DescribeConfigsResponse.Synonym(name, value, Source.COMMAND_LINE)] if with_synonyms else []
        configs.append(DescribeConfigsResponse.Config(name, value, True, Source.COMMAND_LINE, False, synonyms, kind))
    return configs


async def alter_configs(call: Call, request: AlterConfigsRequest) -> AlterConfigsResponse:
    results = await _alter_each(call, request, _replaced)
    return AlterConfigsResponse(responses=[AlterConfigsResponse.Result(*result) for result in results])


async def incremental_alter_configs(
    call: Call, request: IncrementalAlterConfigsRequest
) -> IncrementalAlterConfigsResponse:
    results = await _alter_each(call, request, _amended)
    return IncrementalAlterConfigsResponse(
        responses=[IncrementalAlterConfigsResponse.Result(*result) for result in results]
    )


async def _alter_each(
    call: Call,
    request: AlterConfigsRequest | IncrementalAlterConfigsRequest,
    alter: Callable[[_Resource, Any], dict[str, str]],
) -> list[tuple[int, str | None, int, str]]:
    times_named = Counter((asked.resource_type, asked.resource_name) for asked in request.resources)
    results: list[tuple[int, str | None, int, str]] = []
    for asked in request.resources:
        await trio.lowlevel.checkpoint()
        named = asked.resource_type, asked.resource_name
        try:
            refuse_repeat(times_named[named])
            refuse_repeat(max(Counter(config.name for config in asked.configs).values(), default=0))
            _require(call, Operation.ALTER_CONFIGS, *named)
            old: Mapping[str, str] = {}
            with suppress(KafkaError):
                old = _resource(call, *named).own
            if asked.resource_type == _GROUP:
                altered = alter(_resource(call, *named), asked.configs)
                await group_settings.change(call, asked.resource_name, altered, request.validate_only)
            else:
                await carry_out(call, partial(_plan, call, *named, alter, asked.configs), request.validate_only)
            if not request.validate_only:
                _audit(call, *named, old)
            results.append((ErrorCode.NONE, None, *named))
        except KafkaError as error:
            results.append((error.code, error.message, *named))
    return results


def _plan(
    call: Call, resource_type: int, name: str, alter: Callable[[_Resource, Any], dict[str, str]], configs: object
) -> Edit:
    if (resource_type, name) == (_TOPIC, ""):
        raise KafkaError(ErrorCode.INVALID_REQUEST, "the defaults of topics are settings of the brokers")
    resource = _resource(call, resource_type, name)
    if resource.topic is None:
        try:
            return {settings_key(resource.node_id): BrokerSettings(alter(resource, configs))}
        except KafkaError as error:  # Kafka keeps INVALID_CONFIG for topics.
            raise KafkaError(ErrorCode.INVALID_REQUEST, error.message) from None
    altered = alter(resource, configs)
    # Kafka's reassignment tool sets and clears its throttles on the internal topics too.
    if any(key not in settings.THROTTLED_REPLICAS for key, _ in altered.items() ^ resource.own.items()):
        topics.refuse_internal(resource.topic)
    settings.check_together(altered)
    return {topic_key(name): replace(resource.topic, settings=altered)}


def _replaced(resource: _Resource, configs: list[AlterConfigsRequest.Config]) -> dict[str, str]:
    if any(config.value is None for config in configs):
        raise KafkaError(ErrorCode.INVALID_REQUEST, "each setting needs a value; leave one out to reset it")
    return check_all(resource.known, ((config.name, config.value) for config in configs))


def _amended(resource: _Resource, configs: list[IncrementalAlterConfigsRequest.Config]) -> dict[str, str]:
    values = dict(resource.own)
    for config in configs:
        setting, operation = look_up(resource.known, config.name), config.config_operation
        if operation == _Operation.DELETE:
            values.pop(config.name, None)
        elif config.value is None or operation not in list(_Operation):
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"{config.name} needs a value and a known operation")
        elif operation == _Operation.SET:
            values[config.name] = setting.check(config.value)
        elif setting.kind != Kind.LIST:
            raise KafkaError(ErrorCode.INVALID_CONFIG, f"{config.name} is not a list")
        else:
            old, given = list_items(resource.layers.value(setting)), list_items(config.value)
            items = old + given if operation == _Operation.APPEND else [item for item in old if item not in given]
            values[config.name] = setting.check(",".join(items))
    return values


async def list_config_resources(call: Call, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse:
    names: dict[int, list[str]] = {
        _GROUP: [name for name, queue in call.cluster.queues.items() if queue.settings],
        _CLIENT_METRICS: [],
        _LOGGER: [],
        _BROKER: [str(node) for node in call.cluster.known_brokers()],
        _TOPIC: list(call.cluster.topics),
    }
    asked = set(request.resource_types or names) if call.version else {_CLIENT_METRICS}
    if not asked <= names.keys():
        raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
    resources = [
        ListConfigResourcesResponse.Resource(name, kind) for kind in names if kind in asked for name in names[kind]
    ]
    return ListConfigResourcesResponse(config_resources=resources)


ROUTES = [
    Route(DescribeConfigsRequest, describe_configs, rules.IN_HANDLER),
    Route(AlterConfigsRequest, alter_configs, rules.IN_HANDLER),
    Route(IncrementalAlterConfigsRequest, incremental_alter_configs, rules.IN_HANDLER),
    Route(ListConfigResourcesRequest, list_config_resources, rules.cluster(Operation.DESCRIBE_CONFIGS)),
]
