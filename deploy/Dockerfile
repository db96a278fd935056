# From the repository's root: docker build -f deploy/Dockerfile --build-arg FLAVOUR=cpu .
# FLAVOUR is text (no torch), cpu or cuda.
ARG FLAVOUR=cpu

FROM python:3.11.13-slim-bookworm AS text
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
ENV EXTRAS=server,postgres
WORKDIR /source
COPY constraints.txt ./

FROM text AS cpu
ENV EXTRAS=server,postgres,models
RUN pip install -c constraints.txt --index-url https://download.pytorch.org/whl/cpu torch

# PyPI's torch brings CUDA's libraries, and the host brings the driver.
FROM text AS cuda
ENV EXTRAS=server,postgres,models NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Triton compiles a launcher for its kernels at run time.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -r /var/lib/apt/lists/*
RUN pip install -c constraints.txt torch

FROM ${FLAVOUR}
COPY LICENSE NOTICE README.md pyproject.toml ./
COPY src src
RUN pip install -c constraints.txt ".[${EXTRAS}]"
COPY deploy/keys.sh /usr/local/bin/keys.sh

# A new volume takes the owner of the folder that it covers. Models are kept under the home.
RUN useradd --uid 10001 --user-group --create-home affectscope \
    && install -d -o affectscope -g affectscope /keys /scrape /backlog /home/affectscope/.cache \
    && chmod 755 /usr/local/bin/keys.sh
USER 10001:10001
WORKDIR /home/affectscope
ENV HOME=/home/affectscope AFFECTSCOPE_KEYS=/keys/keys.json AFFECTSCOPE_BACKLOG=/backlog PYTHONUNBUFFERED=1

EXPOSE 8000
# The first start may download a model and fit its probe.
HEALTHCHECK --interval=10s --timeout=5s --start-period=15m \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health/ready')"]
ENTRYPOINT ["affectscope"]
CMD ["serve", "--host", "0.0.0.0"]
