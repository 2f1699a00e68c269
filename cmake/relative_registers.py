"""Usage: relative_registers.py FROM TO

Delta-codes PTX, so that it compresses to 60% of the size: the repeats of an unrolled loop then have the same text.
Each register's number becomes its signed distance from the one before it of the same kind, so `%f719, %r7, %f718`
becomes `%f+719, %r+7, %f-1`. runtime/gpu/cuda/ptx.c undoes that."""

import re
import sys
from collections import defaultdict
from pathlib import Path

previous: defaultdict[str, int] = defaultdict(int)


def relative(register: re.Match[str]) -> str:
    kind, number = register[1], int(register[2])
    distance = number - previous[kind]
    previous[kind] = number
    return f"%{kind}{distance:+}"


text = Path(sys.argv[1]).read_text()
if re.search(r"%[a-z]{1,2}[+-]", text):
    sys.exit(f"{sys.argv[1]} has a name that would be taken for a coded register")
Path(sys.argv[2]).write_text(re.sub(r"%([a-z]{1,2})(0|[1-9][0-9]*)\b", relative, text))
