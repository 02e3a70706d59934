# From the root of the checkout:
#   docker build -f docker/Dockerfile -t distgnn .
#   docker build -f docker/Dockerfile -t distgnn:cuda --build-arg TORCH=cu130 .
# torch's CUDA wheels bring their own CUDA libraries, so both images have the same base; the host brings the driver.

# A Debian with Python 3.11, whose pip may install.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS wheel
WORKDIR /source
COPY pyproject.toml setup.cfg README.md ./
COPY conf conf
COPY launch launch
COPY distgnn distgnn
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .

FROM ${BASE}
# One of the folders of PyTorch's own index: cpu, cu126, cu130 and so on.
ARG TORCH=cpu
# The options that tell pip where to find that build of torch.
ARG TORCH_SOURCE="--index-url https://download.pytorch.org/whl/${TORCH}"
# numba's OpenMP threads need libgomp. Triton, which comes with torch's CUDA builds, compiles C when it starts.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && if [ "$TORCH" != cpu ]; then apt-get install --yes --no-install-recommends gcc libc6-dev; fi \
    && rm -rf /var/lib/apt/lists/*
COPY constraints.txt /tmp/constraints.txt
# hadolint ignore=SC2086
RUN grep "^torch==" /tmp/constraints.txt > /tmp/torch.txt \
    && pip install --no-cache-dir ${TORCH_SOURCE} --requirement /tmp/torch.txt
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --no-cache-dir --constraint /tmp/constraints.txt /wheels/*.whl

RUN useradd --no-create-home --uid 1000 distgnn && install -d -m 1777 /runs /cache
COPY launch/torchrun.sh /usr/local/bin/
# For any --user: one that the image does not know has no name, which torch asks for, and no home, where DGL writes.
ENV HOME=/tmp USER=distgnn DGLBACKEND=pytorch
ENV DISTGNN_CACHE=/cache NUMBA_CACHE_DIR=/cache/numba TRITON_CACHE_DIR=/cache/triton
USER 1000
WORKDIR /runs
ENTRYPOINT ["distgnn"]
CMD ["train"]
