"""Takes memory on a card through the CUDA driver: `take_memory.py CARD GB [PORT]`.

With a port it then serves a scripted model. Without one it ends with status 3 once stdin is closed.
"""

import ctypes
import os
import sys
import threading


def take(card: str, size: int) -> None:
    os.environ |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": card}
    cuda, context, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()

    def call(name: str, *arguments: object) -> None:
        if error := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} failed with CUDA's error {error}{': out of memory' * (error == 2)}.")

    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(size))


if __name__ == "__main__":
    card, gb, *port = sys.argv[1:]
    take(card, round(float(gb) * 1024**3))
    if port:
        from shunter.testing import ScriptedModel

        with ScriptedModel().when("", "Hi.").serve(int(port[0])):
            threading.Event().wait()
    print("taken", flush=True)
    sys.stdin.read()
    sys.exit(3)
