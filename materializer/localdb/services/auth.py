"""The Auth service: a token for a user name and password."""

from materializer.localdb.access import Access
from materializer.localdb.protos import auth_pb
from materializer.localdb.rpc import Caller


class AuthService:
    """The methods of `Ydb.Auth.V1.AuthService`."""

    def __init__(self, access: Access) -> None:
        self._access = access

    async def login(self, request: auth_pb.LoginRequest, caller: Caller) -> auth_pb.LoginResult:
        return auth_pb.LoginResult(token=self._access.login(request.user, request.password))
