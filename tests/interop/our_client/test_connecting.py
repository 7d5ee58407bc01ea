from tests.client.test_connecting import *  # noqa: F403
