from tests.client.test_quotas import *  # noqa: F403
