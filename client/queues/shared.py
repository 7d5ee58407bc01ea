"""What all of one client's queues share."""

from logbroker.client.background import Backstage
from logbroker.client.cluster import Cluster
from logbroker.client.pool import Pool
from logbroker.client.queues.calling import Replies
from logbroker.client.queues.directory import Directory
from logbroker.client.queues.post import Post


class Shared:
    def __init__(self, cluster: Cluster, pool: Pool, backstage: Backstage) -> None:
        self.cluster = cluster
        self.pool = pool
        """Only opens the connections that workers keep to themselves."""
        self.directory = Directory(cluster)
        self.post = Post(cluster, backstage)
        self.replies = Replies(cluster, backstage, self.post)
