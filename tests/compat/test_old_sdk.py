"""0.1.0's client and host, from its wheel, with today's operator and beside today's host."""

import asyncio
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import urllib3

from testbed.operator import without_settings
from testbed.process import Process, listening, wait_for
from tests.actors.fleet import Fleet, Probe, until
from tests.compat.release import environment_of


def get(pod, path):
    reply = urllib3.request("GET", f"http://{pod.address}/{path}", timeout=60, retries=False)
    assert reply.status == 200, reply.data
    return reply.json()


def start_old_pod(site, pods, stack):
    pod, token_file = pods.add(ready=False), site.directory / "token"
    env = environment_of("0.1.0", site.directory)
    env |= {"POD": pod.name, "REMINDERS_URL": site.operators[-1].url, "REMINDERS_TOKEN_FILE": str(token_file)}
    command = [sys.executable, "-m", "uvicorn", "old_app:app", "--host", pod.ip, "--port", str(pod.port)]
    log = site.directory / f"{pod.name}.log"
    process = stack.enter_context(
        Process(command, log=log, env=without_settings() | env, cwd=Path(__file__).parent)
    )
    process.wait_until(lambda: listening(pod.port, host=pod.ip))
    assert "release-0.1.0" in get(pod, "state")["code"]
    pods.set_ready(pod)
    return pod


def actor_on(site, pod):
    def owner(id):
        return site.call("GET", f"actors/Probe/{id}").json()["pod"]

    return next(id for id in map(str, range(200)) if owner(id) == pod.name)


def use_the_old_sdk(site, caller, owner):
    def phases():
        listed = site.call("GET", f"actors/Probe/{id}/reminders").json()["items"]
        return {each["spec"]["name"]: each["status"]["phase"] for each in listed}

    wait_for(lambda: [get(pod, "state")["members"] for pod in (caller, owner)] == [2, 2])
    id = actor_on(site, owner)
    assert [get(pod, f"call/{id}") for pod in (caller, owner)] == [1, 2]

    get(caller, f"schedule/{id}")
    wait_for(lambda: phases() == {"hopeless": "Failed"})
    assert get(caller, f"steer/{id}") == {
        "made": ["Scheduled", "2530-01-07T08:00:00+00:00", [1], None],
        "kept": [1],
        "suspend": "Suspended",
        "resume": "Scheduled",
        "retry": "Conflict",
        "past its end": "InvalidSpec",
        "listed": ["hopeless", "sale"],
        "pod": owner.name,
    }
    wait_for(lambda: len(get(owner, "state")["fired"]) == 5)
    assert sorted(get(owner, "state")["fired"]) == [
        [id, "hopeless", None, 0, 1],
        [id, "hopeless", None, 0, 1],
        [id, "last", None, 0, 1],
        [id, "sale", [1], -1, 1],
        [id, "soon", {"n": 2**53 + 1}, 0, 1],
    ]
    assert get(caller, f"cancel/{id}") is None
    assert phases().keys() == {"hopeless"}


async def test_the_old_sdk_works_and_its_pool_can_be_rolled(site):
    site.start_operator()
    (token_file := site.directory / "token").write_text(site.token)
    async with AsyncExitStack() as stack:
        fleet = Fleet(site, token_file, stack)
        fleet.pods.apply_pool("Probe")
        old, other = (start_old_pod(site, fleet.pods, stack) for _ in range(2))
        use_the_old_sdk(site, old, other)

        new = await fleet.add(timeout="1h")
        pool = new.host._runtime.placement
        await until(lambda: pool.table and get(old, "state")["members"] == len(pool.table.members) == 3)

        assert await new.host.actor(Probe, actor_on(site, old)).add() == 1
        assert await asyncio.to_thread(get, old, f"call/{fleet.actor_on(new)}") == 1

        for pod in (old, other):
            fleet.pods.terminate(pod)
        await fleet.agree()
        # They take no part in a handover, and a host that waited for them would never answer.
        async with asyncio.timeout(30):
            assert {(await new.host.actor(Probe, str(id)).where())[1] for id in range(20)} == {new.pod.name}
