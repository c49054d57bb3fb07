"""The portable tests again, with this folder's `rig`."""

from portable.test_profiling import *  # noqa: F403
