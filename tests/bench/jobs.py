"""Measures `client.map` against a thread pool on bare urllib3, and against chatlas. Linux or macOS.

    python3 tests/bench/jobs.py [--quick] [PART ...]

The parts are cpu, looking, rate and growth; all by default. It installs chatlas into
.scratch/bench-jobs, runs this checkout against a server on loopback with a dummy key, and prints
Markdown. Each figure comes from a fresh process. `--quick` runs a fifth of the rows, to check the
script. A figure that is over its limit is named on standard error, and the exit status is then 1.
"""

import asyncio
import concurrent.futures
import json
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCRATCH = ROOT / ".scratch" / "bench-jobs"
PYTHON = SCRATCH / "bin" / "python"
MODEL, KEY, WORKERS, ROUNDS = "gemini-3.8-flash", "dummy", 8, 7
PROMPT_TOKENS = 60
ROW_LIMIT, PLAN_LIMIT, GROWTH_LIMIT = 2, 1, 12
ANSWER = {
    "candidates": [
        {
            "content": {
                "parts": [{"text": '{"topic": "billing", "urgent": false}'}],
                "role": "model",
            },
            "finishReason": "STOP",
            "index": 0,
        }
    ],
    "usageMetadata": {
        "promptTokenCount": PROMPT_TOKENS,
        "candidatesTokenCount": 14,
        "totalTokenCount": PROMPT_TOKENS + 14,
        "promptTokensDetails": [{"modality": "TEXT", "tokenCount": PROMPT_TOKENS}],
        "serviceTier": "standard",
    },
    "modelVersion": MODEL,
    "responseId": "0123456789abcdefghijkl",
}


def prompt(number):
    return f"Classify ticket {number}: " + "I was charged twice for my order. " * 6


# The server


async def serve():
    """Answer every request alike. A path that starts with /slow takes 100 ms."""
    document = json.dumps(ANSWER).encode()

    async def connection(reader, writer):
        while True:
            try:
                head = await reader.readuntil(b"\r\n\r\n")
            except (asyncio.IncompleteReadError, ConnectionError):
                return writer.close()
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            if head.startswith(b"POST /slow"):
                await asyncio.sleep(0.1)
            kind, body = b"application/json", document
            if b"alt=sse" in head:
                kind, body = b"text/event-stream", b"data: %b\r\n\r\n" % document
            writer.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n\r\n"
                b"%x\r\n%b\r\n0\r\n\r\n" % (kind, len(body), body)
            )

    server = await asyncio.start_server(connection, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


def serve_batches():
    from gemini_ref.testing import Simulator

    with Simulator(keep_requests=False) as simulator:
        print(simulator.port, flush=True)
        sys.stdin.read()


# The clients. Each returns a function that answers a range of rows, and returns how many it did.


def floor(url, folder):
    """The least that works: no journal, pacing, retries, checks or prices."""
    import urllib3

    pool = urllib3.PoolManager(maxsize=WORKERS)
    target = f"{url}/v1beta/models/{MODEL}:streamGenerateContent?alt=sse"
    headers = {"x-goog-api-key": KEY, "content-type": "application/json"}

    def ask(number):
        body = json.dumps({"contents": [{"role": "user", "parts": [{"text": prompt(number)}]}]})
        data = pool.request("POST", target, body=body.encode(), headers=headers).data
        chunks = [json.loads(line[6:]) for line in data.split(b"\n") if line.startswith(b"data: ")]
        return "".join(chunk["candidates"][0]["content"]["parts"][0]["text"] for chunk in chunks)

    def run(rows):
        with concurrent.futures.ThreadPoolExecutor(WORKERS) as workers:
            return sum(bool(text) for text in workers.map(ask, rows))

    return run


def ours(url, folder, kept=None, **options):
    """Keep the journals in the folder `kept`, if there is one, for a later process to read."""
    import gemini_ref

    client = gemini_ref.Client(KEY, url)

    def run(rows):
        journal = os.path.join(kept or folder, f"{len(rows)}.db")
        job = client.map(MODEL, rows, prompt, journal, **{"concurrency": WORKERS, **options})
        return sum(result.ok and bool(result.reply.text) for result in job)

    return run


def plan(url, folder, kept=None):
    import gemini_ref

    client = gemini_ref.Client(KEY, url)

    def run(rows):
        found = client.plan(MODEL, rows, prompt, os.path.join(kept or folder, f"{len(rows)}.db"))
        return found.reused if kept else found.to_buy

    return run


def chatlas(url, folder):
    import chatlas

    def run(rows):
        chat = chatlas.ChatGoogle(
            model=MODEL, api_key=KEY, kwargs={"http_options": {"base_url": url}}
        )
        prompts = [prompt(number) for number in rows]
        chats = asyncio.run(chatlas.parallel_chat(chat, prompts, max_active=WORKERS, rpm=10**9))
        return sum(bool(each.get_last_turn().text) for each in chats)

    return run


def measure(name, url, rows, options):
    """Print the CPU and wall seconds for the rows, after a warm-up, and the process's peak MiB."""
    assert url.startswith("http://127.0.0.1:")
    with tempfile.TemporaryDirectory() as folder:
        run = globals()[name](url, folder, **options)
        run(range(-10, 0))
        cpu, wall = time.process_time(), time.monotonic()
        assert run(range(rows)) == rows
        cpu, wall = time.process_time() - cpu, time.monotonic() - wall
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([cpu, wall, peak / (2**20 if sys.platform == "darwin" else 2**10)]))


# The report


def start(*arguments):
    keep = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ}
    return subprocess.Popen(
        [PYTHON, __file__, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**keep, "PYTHONPATH": str(ROOT)},  # No real key or proxy reaches a client.
    )


def once(name, url, rows, **options):
    output, _ = start("measure", json.dumps([name, url, rows, options])).communicate()
    return json.loads(output.splitlines()[-1])


misses = []


def check(title, ratio, limit):
    if ratio > limit:
        misses.append(f"{title}: {ratio:.2f}x is over the limit of {limit}x")


def cpu(url, scale):
    rows = {"floor": 5000 // scale, "ours": 5000 // scale, "chatlas": 500 // scale}
    rounds = [{name: once(name, url, n)[0] / n for name, n in rows.items()} for _ in range(ROUNDS)]
    print(
        "\n| Client CPU for a row | Time | Against the floor | Against chatlas |\n|---|---|---|---|"
    )
    titles = {
        "floor": f"A pool of {WORKERS} threads on bare urllib3",
        "ours": "`client.map`, with its journal",
        "chatlas": "chatlas's `parallel_chat`",
    }
    for name, title in titles.items():
        milliseconds = statistics.median(each[name] for each in rounds) * 1000
        to_floor = statistics.median(each[name] / each["floor"] for each in rounds)
        if name == "ours":
            check(title, to_floor, ROW_LIMIT)
        to_chatlas = statistics.median(each[name] / each["chatlas"] for each in rounds)
        print(
            f"| {title} | {milliseconds:.2f} ms | {to_floor:.2f}x | {to_chatlas:.2f}x |", flush=True
        )


def looking(url, scale):
    rows = 100_000 // scale
    print(f"\n| {rows:,} rows | Client CPU | Against reading them |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as kept:
        once("ours", url, rows, kept=kept)
        work = {
            "`client.map` reads them from the journal": ("ours", kept),
            "`client.plan`, with that journal": ("plan", kept),
            "`client.plan`, with none": ("plan", None),
        }
        rounds = [[once(how, url, rows, kept=at)[0] for how, at in work.values()] for _ in range(3)]
    for column, title in enumerate(work):
        seconds = statistics.median(each[column] for each in rounds)
        ratio = statistics.median(each[column] / each[0] for each in rounds)
        check(title, ratio, PLAN_LIMIT)
        print(f"| {title} | {seconds:.1f} s | {ratio:.2f}x |", flush=True)


def rate(url, scale):
    print("\n| Limit, with answers that take 100 ms | Rate reached |\n|---|---|")
    for title, per_minute, options in [
        ("900 requests a minute", 900, {"requests_per_minute": 900}),
        ("12,000 requests a minute", 12_000, {"requests_per_minute": 12_000, "concurrency": 40}),
        ("200,000 tokens a minute", 200_000 / PROMPT_TOKENS, {"tokens_per_minute": 200_000}),
        (f"{WORKERS} rows at once", WORKERS * 600, {}),
    ]:
        rows = round(per_minute / 3 / scale)  # Twenty seconds' worth.
        seconds = once("ours", url + "/slow", rows, **options)[1]
        print(f"| {title} | {rows / seconds * 60 / per_minute:.1%} |", flush=True)


def growth(url, scale):
    small, large = 10_000 // scale, 100_000 // scale
    print(f"\n| From {small:,} to {large:,} rows | Client CPU | Peak memory |\n|---|---|---|")
    with start("serve_batches") as simulator:
        batches = f"http://127.0.0.1:{int(simulator.stdout.readline())}"
        for title, name, target, options in [
            ("A job", "ours", url, {}),
            ("A job with a cap", "ours", url, {"max_cost": 1000}),
            ("A batch", "ours", batches, {"batch": True}),
            ("A plan", "plan", url, {}),
        ]:
            few, many = (once(name, target, rows, **options) for rows in (small, large))
            check(title, many[0] / few[0], GROWTH_LIMIT)
            memory = f"{many[2] / few[2]:.2f}x, to {many[2]:.0f} MiB"
            print(f"| {title} | {many[0] / few[0]:.1f}x | {memory} |", flush=True)


def main(arguments):
    if not PYTHON.exists():
        venv.create(SCRATCH, with_pip=True)
    pip = [PYTHON, "-m", "pip"]
    subprocess.run([*pip, "install", "-q", "chatlas", "google-genai", "urllib3"], check=True)
    frozen = subprocess.check_output([*pip, "freeze"], text=True).split()
    versions = [
        line for line in frozen if line.startswith(("chatlas=", "google-genai=", "urllib3="))
    ]
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"Python {platform.python_version()}, {', '.join(versions)}, {machine}")
    parts = [part for part in (cpu, looking, rate, growth) if part.__name__ in arguments]
    with start("serve") as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            for part in parts or (cpu, looking, rate, growth):
                part(url, 5 if "--quick" in arguments else 1)
        finally:
            server.kill()


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        asyncio.run(serve())
    elif sys.argv[1:2] == ["serve_batches"]:
        serve_batches()
    elif sys.argv[1:2] == ["measure"]:
        measure(*json.loads(sys.argv[2]))
    else:
        main(sys.argv[1:])
        sys.exit("\n".join(misses) or None)
