"""The `authorized_operations` fields of Kafka's replies."""

from logbroker.server.call import Call
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource

_COMMON = Operation.DESCRIBE, Operation.DESCRIBE_CONFIGS, Operation.ALTER_CONFIGS
_OPERATIONS = {
    Resource.TOPIC: (*_COMMON, Operation.READ, Operation.WRITE, Operation.CREATE, Operation.DELETE, Operation.ALTER),
    Resource.GROUP: (*_COMMON, Operation.READ, Operation.DELETE),
    Resource.CLUSTER: (
        *_COMMON,
        Operation.CREATE,
        Operation.ALTER,
        Operation.CLUSTER_ACTION,
        Operation.IDEMPOTENT_WRITE,
    ),
}


def operations_on(call: Call, resource: Resource, name: str) -> int:
    return sum(1 << operation for operation in _OPERATIONS[resource] if call.may(operation, resource, name))


def operations_on_cluster(call: Call) -> int:
    is_shown = call.may(Operation.DESCRIBE, Resource.CLUSTER, CLUSTER_NAME)
    return operations_on(call, Resource.CLUSTER, CLUSTER_NAME) if is_shown else 0
