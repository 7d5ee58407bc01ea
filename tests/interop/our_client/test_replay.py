from tests.client.test_replay import *  # noqa: F403
