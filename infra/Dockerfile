# From the repository's root: docker build --file infra/Dockerfile --target cpu .   (or --target cuda)
FROM python:3.11-slim-bookworm AS base

# The cluster launcher needs ssh and rsync, KubeRay's probes wget, and DeepSpeed a compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 --shell /bin/bash ray
COPY constraints.txt /opt/constraints.txt
ENV PIP_CONSTRAINT=/opt/constraints.txt PIP_NO_CACHE_DIR=1 RAY_USAGE_STATS_ENABLED=0
# HAProxy takes the place of Serve's Python proxy, and sends requests straight to the replicas.
ENV RAY_SERVE_ENABLE_HA_PROXY=1 RAY_SERVE_THROUGHPUT_OPTIMIZED=1
# Prescribing changes nothing, so HAProxy may repeat a small request whose replica died.
ENV RAY_SERVE_HAPROXY_RETRY_ON="conn-failure empty-response"
# The launcher mounts the tokens in the image's HOME.
ENV HOME=/home/ray
ARG EXTRAS=bart,deepspeed,delta,optuna

FROM base AS cpu
RUN pip install torch --index-url https://download.pytorch.org/whl/cpu
RUN --mount=target=/source,rw pip install "/source[$EXTRAS]"
USER 1000
WORKDIR /home/ray

# PyPI's torch brings the CUDA libraries, and the node's container runtime brings the driver.
FROM base AS cuda
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install torch
RUN --mount=target=/source,rw pip install "/source[$EXTRAS]"
USER 1000
WORKDIR /home/ray
