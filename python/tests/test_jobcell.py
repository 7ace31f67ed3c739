"""Tests against a real agent. `make test` runs each class in a machine of its own, with `jobcell` on PATH."""

import asyncio
import dataclasses
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import unittest
from collections.abc import Callable
from concurrent.futures import wait
from datetime import timedelta
from pathlib import Path
from typing import get_args
from unittest import mock

import jobcell
import jobcell.follower

SCHEMAS = Path(__file__).parents[2] / "docs/schemas"
GATED = ["sh", "-c", 'echo before; until [ -e "$0" ]; do sleep 0.05; done; echo after']


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 40
    while not holds():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def kill_agent() -> None:
    os.kill(jobcell.Client().status()["pid"], signal.SIGKILL)


def lines(path: str) -> list[str]:
    return Path(path).read_text().split() if Path(path).exists() else []


class Results(unittest.TestCase):
    def test_a_job_has_the_callers_surroundings(self) -> None:
        Path("inner").mkdir()
        self.addCleanup(os.umask, os.umask(0o027))
        with mock.patch.dict(os.environ, OUTER="a"), jobcell.Executor(env={"ALL": "b"}) as executor:
            script = 'echo "$OUTER $ALL $OWN $(umask) $PWD"; echo oops >&2'
            result = executor.submit("sh", "-c", script, env={"OWN": "c"}, workdir=Path("inner")).result()
        self.assertEqual((result.text, result.stderr), (f"a b c 0027 {Path.cwd()}/inner\n", b"oops\n"))

    def test_any_word_arrives_as_it_was_given(self) -> None:
        items: list[jobcell.Argument] = ["a b", "$HOME\n", "", "é", b"\xff", os.fsdecode(b"\xfe"), Path("p"), 7]
        expected = [b"a b", b"$HOME\n", b"", "é".encode(), b"\xff", b"\xfe", b"p", b"7"]
        with jobcell.Executor() as executor:
            self.assertEqual([result.stdout for result in executor.map(["printf", "%s"], items)], expected)
            self.assertEqual(list(executor.map("true", [])), [])
            self.assertRaises(ValueError, executor.submit, "echo", "\x0041")
            self.assertRaises(TypeError, executor.map, "echo", "word")

    def test_inputs_and_outputs_are_relative_to_the_caller(self) -> None:
        Path("in.txt").write_text("b\na\n")
        job = jobcell.Client().submit("sort", "-o", "out.txt", "in.txt", fetch=[Path("in.txt")], output=["out.txt"])
        self.assertTrue(job.wait())
        self.assertEqual(lines("out.txt"), ["a", "b"])

    def test_a_failure_carries_its_report(self) -> None:
        with jobcell.Executor(memory="16M") as executor:
            hog = executor.submit("misbehave", "alloc", 64)
            slow = executor.submit("sleep", 600, timeout=timedelta(milliseconds=50))
            failed = executor.submit("sh", "-c", "echo why >&2; exit 3")
        with self.assertRaisesRegex(jobcell.OutOfMemory, "16 MiB") as caught:
            hog.result()
        report = pickle.loads(pickle.dumps(caught.exception)).report
        self.assertEqual((report.exit_status, report.oom.limit), (137, "job"))
        self.assertIsInstance(slow.exception(), jobcell.TimedOut)
        error = failed.exception()
        assert isinstance(error, jobcell.JobError)
        self.assertEqual((error.report.exit_code, error.result.stderr), (3, b"why\n"))
        unchecked = jobcell.Executor(check=False).submit("no-such-program").result().report
        self.assertEqual((unchecked.outcome, unchecked.succeeded), ("failed_to_start", False))

    def test_a_job_that_grows_is_judged_by_its_last_attempt(self) -> None:
        future = jobcell.Executor().submit("misbehave", "alloc", 24, memory="16M", grow_memory="128M")
        self.assertGreater(future.result().job.show()["attempt"], 1)

    def test_a_refusal_is_raised_by_submit(self) -> None:
        with jobcell.Executor() as executor, self.assertRaisesRegex(jobcell.AgentError, "memory") as caught:
            executor.submit("true", memory="much")
        self.assertEqual(caught.exception.code, "invalid")
        self.assertRaises(RuntimeError, executor.submit, "true")
        with self.assertRaisesRegex(jobcell.AgentError, "cannot run absent"):
            jobcell.Client("elsewhere", program="absent").status()

    def test_asyncio_can_await_a_job(self) -> None:
        async def run() -> str:
            return (await asyncio.wrap_future(jobcell.Executor().submit("echo", "hi"))).text

        self.assertEqual(asyncio.run(run()), "hi\n")

    def test_the_types_agree_with_the_schemas(self) -> None:
        job, report = (json.loads((SCHEMAS / name).read_text()) for name in ("job.json", "report.json"))
        # The client sets these itself, or they are a front end's.
        others = {"command", "array", "each", "inherit", "directory", "umask", "token", "called_from", "delivery"}
        self.assertEqual(set(jobcell.Options.__annotations__), set(job["properties"]) - others)
        self.assertEqual(set(get_args(jobcell.Outcome)), {it["const"] for it in report["$defs"]["Outcome"]["oneOf"]})
        for kind in (jobcell.Usage, jobcell.Oom, jobcell.Cleanup):
            names = {field.name for field in dataclasses.fields(kind)}
            self.assertLessEqual(names, set(report["$defs"][kind.__name__]["properties"]))


class Cancels(unittest.TestCase):
    def test_cancel_ends_a_job_that_is_queued_or_runs(self) -> None:
        with jobcell.Executor() as executor:
            held, running = executor.submit("true", hold=True), executor.submit("sleep", 600)
            wait_until(running.running)
            self.assertEqual((held.running(), held.cancel(), running.cancel()), (False, True, True))
            self.assertEqual(wait([held, running]).done, {held, running})
            self.assertEqual([it.job.show()["report"]["outcome"] for it in (held, running)], ["canceled"] * 2)
            self.assertRaises(jobcell.CancelledError, running.result)
            ended = executor.submit("true")
            ended.job.wait()
            self.assertFalse(ended.cancel())
            self.assertTrue(ended.result().report.succeeded)

    def test_a_failure_in_map_cancels_the_rest(self) -> None:
        with jobcell.Executor() as executor, self.assertRaises(jobcell.JobError) as caught:
            list(executor.map(["sh", "-c", "{}"], ["false"] + ["sleep 600"] * 500))
        array = executor.client.job(caught.exception.job.id.split(":")[0])
        self.assertEqual(array.show()["tally"]["failed"], 501)

    def test_ctrl_c_spares_only_jobs_with_an_id(self) -> None:
        with self.assertRaises(KeyboardInterrupt), jobcell.Executor(hold=True) as executor:
            plain, named = executor.submit("true"), executor.submit("true", id="spared")
            raise KeyboardInterrupt
        self.assertRaises(jobcell.CancelledError, plain.result)
        named.job.release()
        self.assertTrue(named.result().report.succeeded)

    def test_thousands_of_futures_take_one_thread_and_few_requests(self) -> None:
        executor = jobcell.Executor()
        before = set(threading.enumerate())
        with mock.patch.object(executor.client, "request", wraps=executor.client.request) as request:
            futures = executor.submit_each("true", range(20_000), hold=True)
            self.assertEqual(len(set(threading.enumerate()) - before), 1)
            executor.shutdown(cancel_futures=True)
        self.assertTrue(all(future.cancelled() for future in futures))
        self.assertLess(request.call_count, 20)


class Crashes(unittest.TestCase):
    def test_each_job_runs_once_while_the_agent_is_killed(self) -> None:
        record = ["sh", "-c", 'echo "$0" >>ran; echo "$0"']
        with jobcell.Executor() as executor:
            futures = dict(zip(executor.submit_each(record, range(150)), range(150), strict=True))
            for number in range(150, 200):
                futures[executor.submit(record, number)] = number
            for count, future in enumerate(jobcell.as_completed(futures)):
                if count % 40 == 0:
                    kill_agent()
                self.assertEqual(future.result().text, f"{futures[future]}\n")
        self.assertEqual(sorted(map(int, lines("ran"))), list(range(200)))

    def test_a_submit_whose_answer_is_lost_runs_once(self) -> None:
        client, load, answers = jobcell.Client(), json.load, []

        def lose_the_first(response: socket.SocketIO) -> object:
            answer = load(response)
            if "created" in answer:
                answers.append(answer["created"])
                if len(answers) == 1:
                    client.job(answer["id"]).wait()
                    kill_agent()
                    raise ConnectionResetError
            return answer

        with mock.patch("json.load", lose_the_first), jobcell.Executor(client) as executor:
            future = executor.submit("sh", "-c", "echo once >>once")
        self.assertTrue(future.result().report.succeeded)
        self.assertEqual((answers, lines("once")), ([True, False], ["once"]))

    def test_a_script_with_ids_can_be_run_again(self) -> None:
        script = """import jobcell
print([it.text for it in jobcell.Executor().map(["sh", "-c", 'echo $0 | tee -a twice'], ["a", "b"], id="sweep")])"""
        outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
        self.assertEqual((outputs, sorted(lines("twice"))), (["['a\\n', 'b\\n']\n"] * 2, ["a", "b"]))

    def test_an_id_that_is_used_again_is_a_new_job(self) -> None:
        with jobcell.Executor() as executor:
            other = executor.submit("true", hold=True)
            for code in range(5):
                job = executor.client.submit("false", id="again")
                job.wait()
                job.remove()
                self.assertEqual(executor.submit("echo", code, id="again").result().text, f"{code}\n")
                job.remove()
            other.cancel()

    def test_a_log_is_followed_through_a_restart(self) -> None:
        job = jobcell.Client().submit(GATED, "open")
        pieces = job.follow()
        self.assertEqual(next(pieces), b"before\n")
        self.assertRaises(TimeoutError, job.wait, 0)
        kill_agent()
        Path("open").touch()
        self.assertEqual((b"".join(pieces), job.log(last=3)), (b"after\n", b"er\n"))

    def test_a_log_that_is_cut_short_comes_whole(self) -> None:
        job = jobcell.Client().submit("seq", 2_000_000)
        job.wait()
        pieces = job.follow()
        first = next(pieces)
        kill_agent()
        self.assertTrue(first + b"".join(pieces) == subprocess.check_output(["seq", "2000000"]))

    def test_an_end_is_found_without_its_event(self) -> None:
        deaf = mock.patch.object(jobcell.follower.Follower, "_hear")
        with deaf, mock.patch("jobcell.follower.LONG_POLL", 0.05), jobcell.Executor() as executor:
            self.assertEqual(executor.submit("echo", "found").result().text, "found\n")
