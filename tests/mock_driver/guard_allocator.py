"""Overruns buffers of the guard library that is named, on the mock driver. Device memory is host memory there."""

import ctypes
import sys

from warpfuzz.worker.torch_memory import Settings

FULL, NARROW = 16 << 30, 32 << 20
SETUPS = {
    "full guards": (FULL, {}),
    "narrow guards": (NARROW, {}),
    "narrow sinks": (NARROW, {"has_sinks": True}),
    "slack by choice": (FULL, {"only_slack": True}),
    "no guards": (0, {}),
}

ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
guard = ctypes.CDLL(sys.argv[1])
guard.guard_allocate.restype = ctypes.c_uint64
guard.guard_damage.restype = guard.guard_has_lapsed.restype = ctypes.c_bool
word = ctypes.c_uint64


def damage():
    found = (word * 3)()
    assert guard.guard_check(True) == 0
    return list(found) if guard.guard_damage(found) else None


def free_bytes():
    free = word()
    assert ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(word())) == 0
    return free.value


# A program starts no heap, and may hold more buffers than a case may. Only those that an op touches are checked.
held = [guard.guard_allocate(word(100), 0, word(0)) for _ in range(300)]
found = (word * 3)()
assert guard.guard_check_touched() == 0 and not guard.guard_damage(found)
ctypes.memset(held[-1] + 100, 1, 1)
guard.guard_touch(word(held[0]))
assert guard.guard_check_touched() == 0 and not guard.guard_damage(found)
guard.guard_touch(word(held[-1]))
assert guard.guard_check_touched() == 0 and guard.guard_damage(found) and found[1] == held[-1]
workspace = guard.guard_allocate(word(5 << 20 | 4), 0, word(0))
ctypes.memset(workspace - 1, 1, 1)
guard.guard_free(word(workspace), word(0), 0, word(0))
assert guard.guard_check_touched() == 0 and guard.guard_damage(found) and found[1] == workspace
assert not guard.guard_has_lapsed()
print("a program")

for name, (width, choices) in SETUPS.items():
    assert guard.guard_start(0, word(width)) == 0
    # The second round gets the first one's slots back, and the large size needs tiles.
    for flush_end in [False, True]:
        settings = Settings(limit=1 << 30, flush_end=flush_end, input_poison=0x7FFF, output_poison=0x7FFE, **choices)
        assert guard.guard_begin(ctypes.byref(settings)) == 0
        for size in [100, (33 << 20) + 100]:
            address = guard.guard_allocate(word(size), 0, word(0))
            ctypes.memset(address, 1, size)
            assert address % 512 == 0
            assert damage() is None
            ctypes.memset(address + size, 1, 1)
            assert damage() == [address + size, address, size]
            if width == 0 or choices:
                ctypes.memset(address - 100_000, 1, 1)
                assert damage()
            guard.guard_free(word(address), word(size), 0, word(0))
    # What stays are the heads of the slots, and the sinks.
    before = free_bytes()
    assert guard.guard_release() == 0
    assert free_bytes() > before or width == 0 or "only_slack" in choices
    print(name)
