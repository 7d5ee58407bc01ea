from tests.client.test_transactions import *  # noqa: F403
