"""All that differs between Windows and the other systems. The rest of relay does not ask which.

Each function here means the same everywhere. What takes more than a line or two on Windows is in
`windows/`, which no other system imports.
"""
