"""The program finds no handler of the recorder's, and a handler that calls the earlier one lives to checkpoint."""

import asyncio
import os
import signal

import torch

print(signal.getsignal(signal.SIGTERM), signal.set_wakeup_fd(-1))
stopping = []


def on_signal(number, frame):
    stopping.append(number)
    if callable(earlier):
        earlier(number, frame)


earlier = signal.signal(signal.SIGTERM, on_signal)
weight = torch.ones(3, requires_grad=True)
for step in range(5):
    if step == 2:
        os.kill(os.getpid(), signal.SIGTERM)
    weight.square().sum().backward()
    if stopping:
        print("checkpoint at", step, earlier)
        break


async def wait_for_signal():
    arrived = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, arrived.set)
    os.kill(os.getpid(), signal.SIGTERM)
    await arrived.wait()


asyncio.run(wait_for_signal())
print(signal.getsignal(signal.SIGTERM), flush=True)
os.kill(os.getpid(), signal.SIGTERM)
print("not reached")
