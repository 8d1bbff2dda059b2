"""Times the work that a GPU would do, so that the rest of a call is the host's own."""

import time


class Stopwatch:
    """For one thread at a time."""

    def __init__(self):
        self.seconds = 0.0

    def __enter__(self):
        self.seconds -= time.thread_time()

    def __exit__(self, *exception):
        self.seconds += time.thread_time()


device_work = Stopwatch()
