"""Append-only files as a log. A partition is a file's content, under whatever name; a line's number is its offset.

`listing` says which files there are, and `contents` what they hold. `placing` matches them to the partitions that the
store knows, `admission` decides on the rotated files that nobody named, and `losses` on the partitions that are left
without a file. `doubts` marks files that are unread, rejected or repeated, by the `evidence` of their lines. `deciding`
puts all that together, and `locating` writes the result to the store. `reading` then
reads the lines, and `log` is what the daemon sees of it all.
"""

from streambird.online.files.log import FileLog

__all__ = ["FileLog"]
