def fill(lb, topic, values):
    with lb.producer() as producer:
        for value in values:
            producer.send(topic, value)


def values_of(lb, topic):
    with lb.replay(topic) as records:
        return [record.value for record in records]


def committed(lb, group):
    return [offset.committed for offset in lb.describe_group(group).offsets]
