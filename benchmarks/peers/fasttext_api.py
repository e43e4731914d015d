"""A peer: fastText 0.9.3 behind FastAPI, as fast as we could make it.

The handler is a coroutine, so no request visits the thread pool. It skips FastAPI's validation and
serialization for orjson, and has no limits and no metrics. The clean-up is that of `fasttext_job`.
"""

import os
import re

import fasttext
import orjson
from fastapi import FastAPI, Request, Response

MARKS = re.compile(r"([.!?,'/()])")
model = fasttext.load_model(os.environ["FASTTEXT_MODEL"])
app = FastAPI()


@app.post("/predict")
async def predict(request: Request):
    body = orjson.loads(await request.body())
    texts = [" ".join(MARKS.split(text.lower().replace("\n", " "))) for text in body["texts"]]
    predictions = []
    for labels, probabilities in zip(*model.predict(texts, body.get("top_k", 1)), strict=True):
        choices = zip(labels, probabilities.tolist(), strict=True)
        top = [{"label": x.removeprefix("__label__"), "probability": p} for x, p in choices]
        predictions.append(top[0] | {"top": top})
    return Response(orjson.dumps({"predictions": predictions}), media_type="application/json")
