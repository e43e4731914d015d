import asyncio
import socket

import uvloop

from gramshard.serving.protocol import CoalescingTransport


def test_writes_leave_together_and_closing_loses_none():
    async def talk(ours, theirs):
        loop = asyncio.get_running_loop()
        plain, _ = await loop.create_connection(asyncio.Protocol, sock=ours)
        transport = CoalescingTransport(plain, loop)
        transport.write(b"head ")
        transport.write(b"body")
        assert await loop.sock_recv(theirs, 99) == b"head body"
        transport.write(b"last")
        transport.close()
        transport.write(b"too late")
        assert [await loop.sock_recv(theirs, 99) for _ in range(2)] == [b"last", b""]

    ours, theirs = socket.socketpair()
    with theirs:
        theirs.setblocking(False)
        uvloop.run(talk(ours, theirs))
