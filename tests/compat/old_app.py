"""An application as 0.1.0's docs would have it. The tests run it on that release's code."""

import os
from datetime import datetime, timedelta

from fastapi import FastAPI

import reminders
from reminders.actors import Actor, ActorHost, Conflict, GiveUp, InvalidSpec, Unavailable, remote

fired_here = []


class Probe(Actor):
    count = 0

    async def on_reminder(self, fired):
        fired_here.append([self.id, fired.name, fired.payload, fired.tick, fired.attempt])
        if fired.name == "hopeless":
            raise GiveUp
        if fired.name == "last":
            fired.cancel()

    @remote
    async def add(self) -> int:
        self.count += 1
        return self.count


host = ActorHost(Probe, pool="actors", pod=os.environ["POD"])
app = FastAPI(lifespan=host.lifespan)
app.add_route("/reminders", host)


@app.get("/state")
async def state():
    table = host._pod.pool.table
    return {"code": reminders.__file__, "members": len(table.members) if table else 0, "fired": fired_here}


@app.get("/call/{id}")
async def call(id: str):
    try:
        return await host.actor(Probe, id).add()
    except Unavailable as error:
        return {"cause": error.cause, "in_doubt": error.in_doubt}


@app.get("/schedule/{id}")
async def schedule(id: str):
    await host.reminders.schedule((Probe, id), "soon", timedelta(milliseconds=10), payload={"n": 2**53 + 1})
    await host.reminders.schedule((Probe, id), "hopeless", "0s")
    await host.reminders.schedule((Probe, id), "last", "1s", period="1h")


@app.get("/steer/{id}")
async def steer(id: str):
    client, actor, seen = host.reminders, (Probe, id), {}
    nine = datetime.fromisoformat("2530-01-07 09:00")
    made = await client.schedule(
        actor, "sale", due_at=nine, time_zone="Europe/Berlin", period="1y", payload=[1]
    )
    seen["made"] = made.phase, made.next_fire_time.isoformat(), made.payload, made.problem
    seen["kept"] = (await client.schedule(actor, "sale", "1h", only_if_absent=True)).payload
    for action in (client.suspend, client.resume):
        await action(actor, "sale")
        seen[action.__name__] = (await client.get(actor, "sale")).phase
    try:
        await client.retry(actor, "sale")
    except Conflict:
        seen["retry"] = "Conflict"
    try:
        await client.schedule(actor, "renew", "30d", end_at="2020-01-01T00:00Z")
    except InvalidSpec:
        seen["past its end"] = "InvalidSpec"
    await client.fire(actor, "sale")
    await client.retry(actor, "hopeless")
    seen["listed"] = sorted([each.name async for each in client.list(actor)])
    seen["pod"] = (await client.locate(actor)).pod
    return seen


@app.get("/cancel/{id}")
async def cancel(id: str):
    await host.reminders.cancel((Probe, id), "sale")
    return await host.reminders.get((Probe, id), "sale")
