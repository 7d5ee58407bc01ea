from tests.client.test_admin import *  # noqa: F403
