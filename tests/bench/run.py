"""Measures the client's CPU time and memory against the floor and google-genai. Linux or macOS.

    python3 tests/bench/run.py [WORD ...]

It installs this checkout and the latest google-genai into .scratch/bench, and prints Markdown.
With words, it measures only the rows whose titles hold one of them. The aim is 1.2 times the floor.
Each row that is over its limit is named on standard error, and the exit status is then 1.
"""

import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRATCH = HERE.parents[1] / ".scratch" / "bench"
PYTHON = SCRATCH / "bin" / "python"
CLIENTS = ("Floor", "Ours", "GoogleGenai")
ROUNDS = 15
SLOW_ROUNDS = 3  # For google-genai, whose ratios are large enough to need fewer.
EVENT_LIMIT = 1.6
# A title, and the model that streams those events.
EVENTS = [
    ("One event of 459 bytes in a stream of 5,000", "events-5000"),
    ("The same when they are all waiting, 150 bytes each", "packed150-5000"),
    ("All waiting, 330 bytes each", "packed330-5000"),
    ("All waiting, 600 bytes each", "packed600-5000"),
    ("All waiting, 1 KB each", "packed1000-5000"),
    ("All waiting, 4 KB each", "packed4000-5000"),
    ("All waiting, 100 KB each", "packed100000-200"),
]
# A title; the limit, as a multiple of the floor; how many times the action is repeated; and its job
# in work.py, with the arguments.
WORK = [
    ("One 20 MB event", EVENT_LIMIT, 1, "stream", "bytes-20000000"),
    ("A small request on a kept connection", 1.5, 100, "stream", "events-1"),
    ("A small request over TLS", 1.5, 100, "stream", "events-1"),
    ("A request with 400 messages", 1.8, 20, "stream", "events-1", 400),
    ("A request with 20 Python functions as tools", 1.6, 50, "tools", 20),
    ("A request with a pydantic `response_schema`", 1.6, 50, "schema"),
    ("Load a history of 400 messages, send, save", 1.8, 10, "saved_chat", 400),
    ("The same, when half of the history is calls and results", 1.8, 10, "saved_chat", 400, True),
    ("A new chat, with one round of tools", None, 50, "chat_round"),
    ("`reply.json(list[Row])`, 10,000 dataclasses", 3, 2, "parse", "Row", 10_000),
    ("`reply.json(list[Row])`, 10,000 pydantic models", 1.5, 2, "parse", "ModelRow", 10_000),
    ("An upload of 50 MB", None, 1, "upload", 50_000_000),
    ("A request with 10 MB of inline media", None, 1, "media", 10_000_000),
    ("The simulator, answering a small request", None, 100, "simulator", 1),
    ("The simulator, answering 400 messages", None, 20, "simulator", 400),
]
# Every other job must also take at most half of google-genai's time. In these it is near the floor.
NEED_NO_LEAD = ("parse", "upload", "media", "simulator")
# A title, a job, and its arguments at the smaller size and at the larger.
GROWTH = [
    ("Events, 5,000 to 50,000", "stream", ["events-5000"], ["events-50000"]),
    ("One event, 4 to 40 MB", "stream", ["bytes-4000000"], ["bytes-40000000"]),
    ("History, 4,000 to 40,000 messages", "stream", ["events-1", 4000], ["events-1", 40_000]),
    ("Hops, 16 to 160", "stream", ["hops-16"], ["hops-160"]),
    ("Manual hops in a chat, 16 to 160", "manual_hops", [16], [160]),
    ("Parallel calls, 300 to 3,000", "chat_round", [300], [3000]),
    ("Approved calls, 300 to 3,000", "approvals", [300], [3000]),
    ("Manual results, 300 to 3,000", "manual_results", [300], [3000]),
    ("Citations whose quote is absent, 1,000 to 10,000", "absent_quotes", [1000], [10_000]),
    ("Values of a `Literal`, 1,000 to 10,000", "large_literal", [1000], [10_000]),
    ("A replay in reverse order, 100 to 1,000", "reversed_replay", [100], [1000]),
]

misses = []


def wanted(title):
    return not sys.argv[1:] or any(word in title for word in sys.argv[1:])


@contextlib.contextmanager
def running(*commands):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([PYTHON, HERE / name, *rest], **pipes) for name, *rest in commands
    ]
    try:
        yield processes
    finally:
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=2)  # A client ends with its input, and tidies up.
            process.kill()
            process.wait()


def ask(worker, *job):
    print(json.dumps(job), file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def cold_start(*command):
    """Return the CPU milliseconds and peak MiB of a process."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, **quiet) as process:
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    mebibyte = 2**20 if sys.platform == "darwin" else 2**10
    return (used.ru_utime + used.ru_stime) * 1000, used.ru_maxrss / mebibyte


def row(title, rounds, unit, limit, needs_lead=True):
    """Each round holds one figure for each client. A ratio is the median of the rounds' ratios."""
    floor = statistics.median(each[0] for each in rounds)
    ours = statistics.median(each[1] / each[0] for each in rounds)
    theirs = [each[2] / each[0] for each in rounds if len(each) > 2]
    if limit and ours > limit:
        misses.append(f"{title}: {ours:.2f}x is over the limit of {limit}x")
    if needs_lead and theirs and statistics.median(theirs) < 2 * ours:
        misses.append(f"{title}: more than half of what google-genai takes")
    theirs = f"{statistics.median(theirs):.1f}x" if theirs else "has none"
    print(f"| {title} | {floor:.3g} {unit} | {ours:.2f}x | {theirs} |", flush=True)


def compare(workers, title, limit, job, scale, unit):
    if job[1] == "simulator":
        workers = workers[:2]
    rounds = []
    for number in range(ROUNDS + 1):
        taking_part = workers if number <= SLOW_ROUNDS else workers[:2]
        rounds.append([ask(worker, "time", *job) * scale for worker in taking_part])
    # The first round loads what is loaded late.
    row(title, rounds[1:], unit, limit, job[1] not in NEED_NO_LEAD)


def compare_starts(url):
    scripts = [(PYTHON, HERE / "clients.py", name, url) for name in CLIENTS]
    command = (SCRATCH / "bin" / "gemini-ref", "ask", "Hello", "-m", "events-1", "--base-url", url)
    rounds = [[cold_start(*each) for each in (*scripts, command)] for _ in range(ROUNDS)]
    row("Start Python, import, first request", [[c[0] for c in r[:3]] for r in rounds], "ms", 1.3)
    row("Peak memory of that process", [[c[1] for c in r[:3]] for r in rounds], "MiB", 1.2)
    with_command = [[r[0][0], r[3][0], r[2][0]] for r in rounds]
    row("`gemini-ref ask`, against that script", with_command, "ms", None)


def grow(floor, ours):
    print("\n| Ten times the | Time | Peak memory |\n|---|---|---|")
    for title, job, small, large in GROWTH:
        if wanted(title):
            times = [
                ask(ours, "time", 1, job, *large) / ask(ours, "time", 3, job, *small)
                for _ in range(7)
            ]
            memory = ask(ours, "memory", 1, job, *large) / ask(ours, "memory", 1, job, *small)
            print(f"| {title} | {statistics.median(times):.1f}x | {memory:.1f}x |", flush=True)
    if wanted("inline media"):
        size = 30_000_000
        least = ask(floor, "memory", 1, "media", size) / size
        peak = ask(ours, "memory", 1, "media", size, "hops-4") / size
        print(f"\nOver four hops, inline media peaks at {peak:.1f} times the file.")
        print(f"One request of the floor peaks at {least:.1f} times.")
    if wanted("delay"):
        delay = ask(ours, "delay", 1, "paced-50") * 1000
        print(f"\nOf 50 events sent 20 ms apart, the slowest reached the caller in {delay:.1f} ms.")


def install():
    if not PYTHON.exists():
        venv.create(SCRATCH, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "-q"]
    if not sys.argv[1:] or not (SCRATCH / "bin" / "gemini-ref").exists():
        subprocess.run([*pip, "--upgrade", "google-genai", "urllib3", "trustme"], check=True)
    subprocess.run([*pip, "--force-reinstall", "--no-deps", HERE.parents[1]], check=True)
    frozen = subprocess.check_output([PYTHON, "-m", "pip", "freeze"], text=True).split()
    versions = [
        line for line in frozen if line.startswith(("google-genai=", "urllib3=", "pydantic="))
    ]
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"Python {platform.python_version()}, {', '.join(versions)}, {machine}\n")


def main():
    install()
    authority = SCRATCH / "authority.pem"
    with running(("server.py", authority)) as (server,):
        plain, secure = server.stdout.readline().split()
        url = f"http://127.0.0.1:{plain}"
        os.environ["GEMINI_API_KEY"] = "dummy"
        print("| Work | Floor | gemini_ref | google-genai |\n|---|---|---|---|")
        if wanted("Start"):
            compare_starts(url)
        os.environ["SSL_CERT_FILE"] = str(authority)
        urls = (url, f"https://127.0.0.1:{secure}")
        with running(*[("clients.py", name, each) for each in urls for name in CLIENTS]) as workers:
            for title, model in EVENTS:
                if wanted(title):
                    job, count = (1, "stream", model), int(model.partition("-")[2])
                    compare(workers[:3], title, EVENT_LIMIT, job, 1e6 / count, "µs")
            for title, limit, *job in WORK:
                if wanted(title):
                    taking_part = workers[3:] if "TLS" in title else workers[:3]
                    compare(taking_part, title, limit, job, 1e3, "ms")
        # By default glibc reuses small blocks and maps large ones afresh, so only the larger job
        # would pay for page faults. With these settings neither does.
        os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**31))
        with running(*[("clients.py", name, url) for name in CLIENTS[:2]]) as workers:
            grow(*workers)


if __name__ == "__main__":
    main()
    sys.exit("\n".join(misses) or None)
