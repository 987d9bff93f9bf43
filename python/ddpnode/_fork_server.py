"""Only for the fork server of `multiprocessing` to import: a DataLoader's workers would end with it."""

import os

from ddpnode import _core

_core.leave_stop_signals_to(os.getppid())
