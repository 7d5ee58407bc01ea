from tests.client.test_patterns import *  # noqa: F403
