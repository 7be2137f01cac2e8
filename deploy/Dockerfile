# Builds an image from a Bento, which has the project, Shadowserve itself and the versions to install:
#   docker build -f deploy/Dockerfile --target cpu -t shadowserve "$(bentoml get shadowserve:latest -o path)"
FROM python:3.14-slim AS installed
WORKDIR /project
COPY env/python/requirements.txt /tmp/requirements.txt
COPY src/wheels wheels
RUN pip install --no-cache-dir -r /tmp/requirements.txt \
    && useradd --uid 10001 shadowserve \
    && install -d -o 10001 -g 10001 /data
ENV SHADOWSERVE_DATA=/data/shadowserve NUMBA_CACHE_DIR=/data/numba HOME=/tmp
VOLUME /data
EXPOSE 3000
CMD ["shadowserve", "serve", "--host", "0.0.0.0"]

# The CUDA libraries come as wheels. The driver is the host's, which NVIDIA's container runtime brings in.
FROM installed AS gpu
RUN pip install --no-cache-dir "$(echo wheels/shadowserve-*.whl)[gpu]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY src .
USER 10001:10001

FROM installed AS cpu
COPY src .
USER 10001:10001
