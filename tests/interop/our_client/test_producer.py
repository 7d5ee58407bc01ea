from tests.client.test_producer import *  # noqa: F403
