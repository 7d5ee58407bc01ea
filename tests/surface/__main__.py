"""`make surface`: adds the new public names to the snapshot. It removes none, except with `--afresh`."""

import sys

from tests.surface.names import SNAPSHOT, current, kept

names = current() if sys.argv[1:] == ["--afresh"] else current() | kept()
SNAPSHOT.write_text("".join(f"{name}\n" for name in sorted(names)))
