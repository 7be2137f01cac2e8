import asyncio
import threading

from shadowserve.services.gateway import limits
from shadowserve.services.gateway.lanes import Lane


def test_a_stuck_lane_answers_each_request_once_by_its_deadline_and_then_recovers(monkeypatch):
    monkeypatch.setattr(limits, "WAIT_SECONDS", 0.2)
    release, ran = threading.Event(), []

    def work(name):
        ran.append(name)
        release.wait()
        return 200, b"", name.encode()

    async def scenario():
        lane, replies = Lane(patience=0.5), asyncio.Queue()
        for name in ("first", "second"):
            lane.add(lambda name=name: work(name), lambda reply, name=name: replies.put_nowait((name, reply[0])))
        assert [await replies.get(), await replies.get()] == [("second", 503), ("first", 503)]
        release.set()
        lane.add(lambda: work("third"), lambda reply: replies.put_nowait(("third", reply[0])))
        assert await replies.get() == ("third", 200)

    asyncio.run(scenario())
    assert ran == ["first", "third"]
