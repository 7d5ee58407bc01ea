from tests.support.outside import *  # noqa: F403
