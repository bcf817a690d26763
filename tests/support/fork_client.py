"""Has `fork_server.py` run `relay` on this process's streams, folder and environment.

It starts once for each command, so it imports only modules that are written in C.
"""

import _signal
import _socket
import _struct
import marshal
import posix
import sys

server = _socket.socket(_socket.AF_UNIX)
server.connect(sys.argv[1])
server.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _struct.pack("3i", 0, 1, 2))])
variables = {name.decode(): value.decode() for name, value in posix.environ.items()}
server.sendall(marshal.dumps((sys.argv[2:], posix.getcwd(), variables)))
server.recv(1)
for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
    _signal.signal(number, lambda number, _: server.send(bytes([number])))
if (code := int(server.recv(4))) < 0:
    if -code != _signal.SIGKILL:
        _signal.signal(-code, _signal.SIG_DFL)
    _signal.raise_signal(-code)
posix._exit(code)
