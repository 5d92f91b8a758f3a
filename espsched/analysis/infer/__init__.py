"""Find the simplest line of flags that a log followed. `line.infer` is the way in.

Each family of schedules is fitted with its options as real numbers (`fitting`). Those that pass
through the rows have their options pinned to defaults and round numbers (`rounding`). If none
does, the rows are cut into pieces, which become a sequence (`sequences`). Whatever is found is
built as a real plan and checked before it is given out.
"""
