from tests.client.test_consumer import *  # noqa: F403
