# One image for the server and the worker. Build it from the project's root:
#   docker build -f deployments/Dockerfile -t evoshard .
ARG BASE=python:3.11-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends git patch \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=mini
COPY . /opt/evoshard
RUN pip install --no-cache-dir -c /opt/evoshard/constraints.txt "/opt/evoshard[${EXTRAS}]"

ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    EVOSHARD_WORKDIR=/data \
    EVOSHARD_HOME=/cache
WORKDIR /data
CMD ["evoshard", "--help"]
