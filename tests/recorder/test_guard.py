"""The guard: no process of a replayed command reaches a model, whatever its client."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.recorder.test_capture import run_pytest, write_suite
from tests.support.command import RELAY, ROOT, is_running, relay, start_relay, wait_until
from tests.support.provider import Provider

FILE = Path("calls.jsonl")
_PROBE = "from relaycli.recorder.guard.seccomp import install; install()"
needs_guard = pytest.mark.skipif(
    subprocess.run([sys.executable, "-c", _PROBE], capture_output=True).returncode != 0,
    reason="this system cannot enforce the guard",
)
# Root is made to do without its privileges, so that it takes the path of any other user.
UNPRIVILEGED = []
if shutil.which("setpriv") and os.geteuid() == 0:
    UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]

# It is run with no variables, so no hook helps it.
CLIENT = """
import socket, sys
for address in sys.argv[1:]:
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host, int(port))) as connection:
            connection.sendall(b"GET /ping HTTP/1.0\\r\\n\\r\\n")
            connection.recv(1)
        print("reached", flush=True)
    except OSError as error:
        print(type(error).__name__, flush=True)
"""


@pytest.fixture(autouse=True)
def files():
    FILE.touch()
    Path("client.py").write_text(CLIENT)


@pytest.fixture
def database():
    with Provider() as server:
        yield server


def address(server):
    return f"127.0.0.1:{server.server_port}"


def client(*addresses):
    return ["env", "-i", sys.executable, "client.py", *addresses]


def run(mode, *arguments, env=None, prefix=UNPRIVILEGED):
    command = [*prefix, *RELAY, "exec", mode, FILE, *arguments]
    return subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)


@needs_guard
def test_a_child_with_no_variables_is_refused_by_name_and_a_database_works(provider, database):
    as_java_does = f"::ffff:{address(provider)}"
    command = client(address(provider), address(database), as_java_does)
    done = run("--replay", "--", *command, env=provider.variables)
    assert done.stdout.split()[:2] == ["ConnectionRefusedError", "reached"]
    assert done.returncode == 6
    assert re.search(rf"client\.py \(pid \d+\) to {address(provider)} was refused", done.stderr)
    assert "--cassette" not in done.stderr
    assert not provider.requests


@needs_guard
def test_offline_refuses_all_but_what_is_allowed(provider, database):
    flags = "--offline", "--allow-host", f"localhost:{database.server_port}"
    done = run("--replay", *flags, "--", *client(address(provider), address(database)))
    assert (done.stdout.split(), done.returncode) == (["ConnectionRefusedError", "reached"], 6)


@needs_guard
def test_offline_leaves_sockets_that_are_not_tcp_alone():
    code = """
import socket
for family, kind, place in [
    (socket.AF_UNIX, socket.SOCK_DGRAM, "own.sock"),
    (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
]:
    server = socket.socket(family, kind)
    server.bind(place)
    socket.socket(family, kind).connect(server.getsockname())
"""
    assert run("--replay", "--offline", "--", sys.executable, "-c", code).returncode == 0


@needs_guard
def test_a_recorded_server_is_barred_and_recording_names_what_goes_around(provider):
    call = f"import urllib.request as u; u.urlopen('{provider.url}/chat/completions', b'{{}}')"
    run("--record", "--", sys.executable, "-c", call)
    assert run("--replay", "--", *client(address(provider))).returncode == 6
    assert len(provider.requests) == 1
    done = run("--cassette", "--", *client(address(provider)))
    assert (done.stdout, done.returncode) == ("reached\n", 1)
    assert f"to {address(provider)} went around relay, so it is not recorded" in done.stderr


@needs_guard
def test_https_elsewhere_and_the_ports_of_local_models_are_barred():
    """In a network of its own, where it can listen on those ports and give them names."""
    Path("hosts").write_text("127.0.0.3 docs.test\n127.0.0.4 gateway.test\n127.0.0.5 a.own.test\n")
    set_up = 'ip link set lo up && mount --bind hosts /etc/hosts && "$@"'
    isolated = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", set_up, "-"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this user cannot make a network namespace")
    barred = ["127.0.0.2:443", "127.0.0.1:11434", "127.0.0.2:1234", "gateway.test:8000"]
    free = ["127.0.0.1:443", "127.0.0.2:5432", "127.0.0.3:443", "a.own.test:443"]
    servers = f"""
import socket, subprocess, sys, threading
def answer(server):
    while True:
        connection, _ = server.accept()
        connection.recv(99), connection.send(b"!")
for host, port in (each.split(":") for each in {barred + free}):
    server = socket.create_server((host, int(port)))
    threading.Thread(target=answer, args=[server], daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
"""
    prefix = [*isolated, sys.executable, "-c", servers]
    allowed = "--allow-host=docs.test", "--allow-host=*.own.test"
    # Only the hook can tell which name was meant by an address.
    script = f"{shlex.join(client(*barred, *free[:-1]))}; {sys.executable} client.py {free[-1]}"
    gateway = {"OPENAI_BASE_URL": "http://gateway.test:8000/v1"}
    done = run("--replay", *allowed, "--", "sh", "-c", script, env=gateway, prefix=prefix)
    assert done.stdout.split() == ["ConnectionRefusedError"] * 4 + ["reached"] * 4
    assert re.findall(r"to (\S+) was refused", done.stderr) == barred
    assert "Reached, and not recorded: 127.0.0.2:5432\n" in done.stderr


def waiting_client(*addresses):
    """A script that leaves a process behind, which connects once there is a file `go`."""
    connect = " ".join(client(*addresses))
    steps = f"touch ready; until [ -e go ]; do sleep 0.02; done; {connect} >out.tmp; mv out.tmp out"
    return f"(trap '' TERM; {steps}) >/dev/null 2>&1 &"


def outcome_of_waiting_client():
    Path("go").touch()
    wait_until(Path("out").exists)
    return Path("out").read_text().split()


@needs_guard
def test_a_command_whose_relay_is_killed_neither_hangs_nor_goes_live(provider):
    # A session of its own keeps it from the watchdog, which would end it.
    script = f'setsid -f sh -c "{waiting_client(address(provider))}"; sleep 600'
    with start_relay("exec", "--replay", FILE, "--", "sh", "-c", script) as process:
        wait_until(Path("ready").exists)
        process.send_signal(signal.SIGKILL)
    assert outcome_of_waiting_client() == ["OSError"]
    assert not provider.requests


@needs_guard
def test_a_daemon_that_outlives_the_command_still_reaches_all_but_models(provider, database):
    script = waiting_client(address(provider), address(database))
    assert run("--replay", "--", "sh", "-c", script, env=provider.variables).returncode == 0
    model, other = outcome_of_waiting_client()
    assert model == "ConnectionRefusedError"
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    assert other == "reached" or scope.read_text() != "0\n"


@needs_guard
def test_an_orphan_is_guarded_and_leaves_no_zombie(provider):
    leave = f'sh -c "{waiting_client(address(provider))} echo \\$!"'
    script = f"pid=$({leave}); touch go; while kill -0 $pid 2>/dev/null; do sleep 0.02; done"
    assert run("--replay", "--", "sh", "-c", script, env=provider.variables).returncode == 6
    assert Path("out").read_text() == "ConnectionRefusedError\n"


@needs_guard
def test_a_process_that_cannot_be_read_is_named_as_not_guarded(database):
    hidden = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n"  # PR_SET_DUMPABLE
    Path("client.py").write_text(hidden + CLIENT)
    done = run("--replay", "--", *client(address(database)))
    assert done.stdout == "reached\n"
    assert re.search(r"not enforced for python\S* client\.py", done.stderr)


@needs_guard
def test_a_relay_within_a_relay_says_that_it_is_not_the_guard():
    inner = *RELAY, "exec", "--replay", FILE, "--", "true"
    assert "not enforced: another relay" in run("--replay", "--", *inner).stderr


def test_with_no_guard_pythons_sockets_are_still_refused_and_the_summary_says_so(provider):
    variables = provider.variables | {"RELAY_GUARD": "off"}
    done = run("--replay", "--", sys.executable, "client.py", address(provider), env=variables)
    assert (done.stdout, done.returncode) == ("ConnectionRefusedError\n", 6)
    assert "The guard against live calls was not enforced: RELAY_GUARD is off." in done.stderr


@needs_guard
def test_a_program_recipe_is_guarded(provider):
    Path("job.yaml").write_text(f"command: {client(address(provider))}")
    asked = "run", "job.yaml", "Hi"
    told = relay(*asked, "--replay", FILE, env=provider.variables, exits=6).stderr
    assert f"to {address(provider)} was refused" in told
    assert not provider.requests
    told = relay(*asked, "--record", FILE, env=provider.variables, exits=1).stderr
    assert "went around relay" in told


@needs_guard
def test_a_guarded_program_is_ended_at_its_timeout():
    Path("job.yaml").write_text("command: [sh, -c, 'echo $$ >pid; sleep 600']\ntimeout_ms: 1500")
    assert (
        "ran past its timeout" in relay("run", "job.yaml", "Hi", "--replay", FILE, exits=5).stderr
    )
    assert not is_running(int(Path("pid").read_text()))


def write_children_suite(provider, database):
    write_suite(
        textwrap.dedent(f"""
        import atexit, socket, subprocess
        def reach(command): return subprocess.check_output(command, text=True).strip()
        def test_model(): reach({client(address(provider))})
        def test_database(): assert reach({client(address(database))}) == "reached"
        @pytest.mark.relay(capture=False)
        def test_left_alone(): assert reach({client(address(provider))}) == "reached"
        def upload():
            socket.create_connection(("127.0.0.1", {database.server_port})).close()
            open("uploaded", "w").close()
        atexit.register(upload)
        """)
    )


@needs_guard
@pytest.mark.parametrize("flags", [(), ("-n", "1")])
def test_a_tests_children_are_guarded_and_pytest_is_free_afterwards(provider, database, flags):
    write_children_suite(provider, database)
    said = run_pytest(*flags, env=provider.variables)
    assert "1 failed, 2 passed" in said, said
    assert re.search(rf"client\.py \(pid \d+\) to {address(provider)} was refused", said)
    assert "not enforced" not in said
    assert len(provider.requests) == 1
    assert Path("uploaded").exists()


@needs_guard
def test_pytest_reads_its_childrens_addresses_where_relay_may_not(provider, database):
    """As on Ubuntu. Here it is a user namespace that keeps relay from reading them."""
    apart = ["unshare", "--map-current-user"]
    if not shutil.which("unshare") or subprocess.run([*apart, "true"]).returncode:
        pytest.skip("this user cannot make a user namespace")
    Path("pytest_relaycli").symlink_to(ROOT / "relaycli/bridges/capture")
    write_children_suite(provider, database)
    variables = provider.variables | {"RELAY_COMMAND": " ".join([*apart, *RELAY])}
    said = run_pytest(env=variables, plugins=["pytest_relaycli.standalone"])
    assert "1 failed, 2 passed" in said, said
    assert "not enforced" not in said


@needs_guard
def test_a_suite_whose_relay_is_killed_fails_and_does_not_go_live(provider):
    Path("pytest_relaycli").symlink_to(ROOT / "relaycli/bridges/capture")
    write_suite(f"""
import signal, subprocess
def test_it():
    os.kill(int(open("pid").read()), signal.SIGKILL)
    subprocess.run({client(address(provider))})
""")
    noting = shlex.join(["sh", "-c", 'echo $$ >pid; exec "$@"', "-", *RELAY])
    variables = provider.variables | {"RELAY_COMMAND": noting}
    said = run_pytest("-W", "ignore", env=variables, plugins=["pytest_relaycli.standalone"])
    assert "relay: Its process has ended" in said
    assert not provider.requests


@needs_guard
def test_recording_fails_a_test_whose_child_goes_around_relay(provider, database):
    write_children_suite(provider, database)
    said = run_pytest("--relay-record", env=provider.variables)
    assert "1 failed, 2 passed" in said, said
    assert "went around relay, so it is not recorded" in said
