from tests.client.test_other_clients import *  # noqa: F403
