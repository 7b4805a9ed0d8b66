"""Sends many requests at once to a `peernode api` on this machine, and counts the replies.

With --pid, on Linux, it also prints that process's peak resident memory.
"""

import argparse
import collections
import http.client
import json
import pathlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

LIMIT = (8 << 20) - 200
HELLO = '"messages":[{"role":"user","content":"Hello"}]'


def fill(before: str, unit: str, after: str, size: int = LIMIT) -> str:
    return before + unit * ((size - len(before + after)) // len(unit.encode())) + after


def said(unit: str, size: int = LIMIT) -> str:
    return fill('"messages":[{"role":"user","content":"', unit, '"}]', size)


def tool(unit: str, size: int = LIMIT) -> str:
    before = ',"tools":[{"type":"function","function":{"name":"f","parameters":{"a":['
    return fill(HELLO + before, unit, "0]}}}]", size)


def turns(size: int) -> str:
    turn = '{"role":"user","content":"a"}'
    return fill('"messages":[', turn + ",", turn + "]", size)


SHAPES: dict[str, Callable[[], str]] = {
    "hello": lambda: HELLO,
    "fits": lambda: said("word ", 1500),
    "words": lambda: said("word "),
    "one-word": lambda: said("a"),
    "spaces": lambda: said(" "),
    "digits": lambda: said("1"),
    "markers": lambda: said("<|im_end|>"),
    "middling": lambda: said("1 ", 60_000),
    "messages": lambda: turns(LIMIT),
    "fewer-messages": lambda: turns(LIMIT // 4),
    "tools": lambda: tool("{},"),
    "fewer-tools": lambda: tool('{"a":0},', 1_000_000),
    "deep": lambda: tool("[" * 9000 + "]" * 9000 + ",", 500_000),
    "schema": lambda: fill(
        HELLO
        + ',"response_format":{"type":"json_schema","json_schema":{"schema":{"title":"',
        "a",
        '"}}}',
    ),
    "patterns": lambda: (
        HELLO
        + ',"response_format":{"type":"json_schema","json_schema":{"schema":{"pattern":"'
        + "a{1000}" * 1100
        + '"}}}'
    ),
    "arguments": lambda: fill(
        '"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"[',
        "{},",
        '0]"}}]}]',
    ),
    "options": lambda: "".join(f'"{i}":0,' for i in range(700_000)) + HELLO,
    "prompt": lambda: fill('"prompt":"', "word ", '"'),
    "prompt-ids": lambda: fill('"prompt":[', "1,", "1]"),
    "prompts": lambda: fill('"prompt":[', '"a",', '"a"]'),
}


def post(port: int, path: str, body: bytes, chunked: bool) -> str:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    try:
        connection.request("POST", path, iter([body]) if chunked else body)
        response = connection.getresponse()
        reply = response.read().decode()
    except OSError as error:
        return repr(error)
    finally:
        connection.close()
    if response.status == 200:
        return "200, then an error" if 'data: {"error"' in reply else "200"
    hint = " with Retry-After" if response.getheader("Retry-After") else ""
    return f"{response.status} {json.loads(reply)['error']['code']}{hint}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("count", type=int)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--pid", type=int)
    parser.add_argument("--model", default="any")
    parser.add_argument("--stream", action="store_true")
    parser.add_argument("--chunked", action="store_true")
    args = parser.parse_args()
    options = json.dumps({"model": args.model, "stream": args.stream, "max_tokens": 8})
    body = f"{options[:-1]},{SHAPES[args.shape]()}}}".encode()
    path = "/v1/completions" if "prompt" in args.shape else "/v1/chat/completions"
    with ThreadPoolExecutor(args.count) as pool:
        replies = [
            pool.submit(post, args.port, path, body, args.chunked)
            for _ in range(args.count)
        ]
    print(args.shape, dict(collections.Counter(reply.result() for reply in replies)))
    if args.pid:
        status = pathlib.Path(f"/proc/{args.pid}/status").read_text().splitlines()
        print(*(line for line in status if line.startswith("VmHWM")))


if __name__ == "__main__":
    main()
