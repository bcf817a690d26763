"""Numbering equal rows and steps, in memory that does not grow with their number."""

import sqlite3


class Occurrences:
    """Counts keys in a temporary database, which moves to a file once it is large."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE seen (key INTEGER PRIMARY KEY, times INTEGER)")

    def note(self, key: int) -> int:
        """Count a key, and return how often it has come before."""
        if self._db.execute("INSERT OR IGNORE INTO seen VALUES (?, 0)", (key,)).rowcount:
            return 0
        self._db.execute("UPDATE seen SET times = times + 1 WHERE key = ?", (key,))
        times: int = self._db.execute("SELECT times FROM seen WHERE key = ?", (key,)).fetchone()[0]
        return times

    def close(self) -> None:
        self._db.close()
