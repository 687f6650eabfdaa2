"""A TCP proxy on loopback whose connections can go silent, as those to a host that has lost power do."""

import asyncio
import contextlib


class Proxy:
    def __init__(self, target_port):
        self.port = None
        self._target_port = target_port
        self._writers = set()
        self._silenced = set()

    def silence_open_connections(self):
        """They stay open and carry nothing more. New ones work."""
        self._silenced |= self._writers

    async def serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target_port)
        self._writers |= {to_client, to_server}
        await asyncio.gather(self._copy(from_client, to_server), self._copy(from_server, to_client))

    async def _copy(self, reader, writer):
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                if writer not in self._silenced:
                    writer.write(data)
        if writer not in self._silenced:
            writer.close()

    def close(self):
        for writer in self._writers:
            writer.close()


@contextlib.asynccontextmanager
async def open_proxy(target_port):
    proxy = Proxy(target_port)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as listener:
        proxy.port = listener.sockets[0].getsockname()[1]
        try:
            yield proxy
        finally:
            proxy.close()
