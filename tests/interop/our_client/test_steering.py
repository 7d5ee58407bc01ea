from tests.client.test_steering import *  # noqa: F403
