"""An app that starts as the example shop does, with one view, and a route that tells which worker has answered."""

import os

from fastapi import FastAPI

from materializer import Config, Materializer
from materializer.fastapi import lifespan, router

VIEW = "CREATE MATERIALIZED VIEW cards AS SELECT id, title FROM products;"
engine = Materializer(Config(os.environ["MATERIALIZER_URL"], definitions=VIEW))
cards = engine.replica("cards", until_filled=True)


async def export(changes):
    """Takes every change."""


app = FastAPI(lifespan=lifespan(engine, engine.delivering("cards", export, name="export"), cards, apply=True))
app.include_router(router(engine, replicas={"products": cards}), prefix="/views")
app.get("/worker")(os.getpid)


@app.get("/products/{id}")
async def product_just_written(id: int):
    await engine.sync_rows("products", [(id,)])
    await cards.sync_rows([(id,)])
    return cards[id]
