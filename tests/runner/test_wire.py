import threading
from multiprocessing import Pipe

import numpy as np

from sweep.runner import wire


def test_messages_of_every_size_arrive_whole_and_in_order():
    large = np.arange(3_000_000, dtype=np.float32).reshape(1000, -1)
    frozen = large[::2].copy()
    frozen.flags.writeable = False
    messages = [[large, frozen, large.T], [np.zeros((0, 3))], [np.full(20_000, n) for n in range(700)]]
    ours, theirs = Pipe()
    threading.Thread(target=lambda: [wire.send(theirs, one) for one in messages], daemon=True).start()
    for message in messages:
        for sent, got in zip(message, wire.receive(ours), strict=True):
            assert (np.array_equal(sent, got), got.flags.writeable) == (True, True)
