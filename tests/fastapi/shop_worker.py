"""The example shop, with a route that tells which worker has answered."""

import os

import api
from app import from_environment

api.PATIENCE = 120
app = from_environment()
app.get("/worker")(os.getpid)
