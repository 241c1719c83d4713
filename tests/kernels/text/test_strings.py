import numpy as np
import pytest

from bucketing_kernels.text import strings


@pytest.mark.parametrize("collide", [False, True])
def test_strings_are_numbered_by_first_appearance(collide, random, monkeypatch):
    if collide:
        hashed = strings._hash
        monkeypatch.setattr(strings, "_hash", lambda *arguments: hashed(*arguments) & np.uint64(3))
    pool = [bytes(random.choice([0, 1, 255], length).tolist()) for length in [*range(26)] * 9]
    table, expected = strings.StringTable(), {}
    for count in (1, 7, 300, 0, 900):
        batch, known = (
            [pool[index] for index in random.integers(len(pool), size=count)],
            len(expected),
        )
        offsets = np.cumsum([0, *map(len, batch)])
        codes, new = table.add(offsets, np.frombuffer(b"".join(batch), np.uint8))
        assert codes.tolist() == [expected.setdefault(name, len(expected)) for name in batch]
        assert [batch[index] for index in new] == list(expected)[known:]
