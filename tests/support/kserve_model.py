"""Serve a model with KServe on the inherited socket that the argument names. It runs in KServe's own environment."""

import signal
import socket
import sys

import kserve
import numpy as np
import uvicorn
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.model_repository_extension import ModelRepositoryExtension
from kserve.protocol.rest.server import RESTServer


class PolarityCounter(kserve.Model):
    def predict(self, payload, headers=None):
        scores = payload.inputs[0].as_numpy().sum(axis=(1, 3, 4), dtype=np.float32)
        output = kserve.InferOutput("scores", list(scores.shape), "FP32")
        output.set_data_from_numpy(scores, binary_data=payload.use_binary_outputs)
        return kserve.InferResponse("1", self.name, [output], use_binary_outputs=payload.use_binary_outputs)


if __name__ == "__main__":
    signal.alarm(120)
    model, repository = PolarityCounter("counter"), kserve.ModelRepository()
    model.ready = True
    repository.update(model)
    # KServe's ModelServer would bind every interface, so only its application is used.
    RESTServer("", DataPlane(repository), ModelRepositoryExtension(repository), 0).create_application()
    uvicorn.Server(uvicorn.Config(kserve.model_server.app, log_level="warning")).run(
        [socket.socket(fileno=int(sys.argv[1]))]
    )
