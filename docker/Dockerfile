# From the root of the checkout:
#   docker build -f docker/Dockerfile -t distgnn .
#   docker build -f docker/Dockerfile -t distgnn:cuda --build-arg TORCH=cu130 .
# torch's CUDA wheels bring their own CUDA libraries, so both images have the same base; the host brings the driver.

FROM python:3.11-slim-bookworm AS wheel
WORKDIR /source
COPY pyproject.toml setup.cfg README.md ./
COPY conf conf
COPY launch launch
COPY distgnn distgnn
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .

FROM python:3.11-slim-bookworm
# One of the folders of PyTorch's own index: cpu, cu126, cu130 and so on.
ARG TORCH=cpu
# numba's OpenMP threads need libgomp. Triton, which comes with torch's CUDA builds, compiles C when it starts.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && if [ "$TORCH" != cpu ]; then apt-get install --yes --no-install-recommends gcc libc6-dev; fi \
    && rm -rf /var/lib/apt/lists/*
COPY constraints.txt /tmp/constraints.txt
RUN grep "^torch==" /tmp/constraints.txt > /tmp/torch.txt \
    && pip install --no-cache-dir --index-url "https://download.pytorch.org/whl/${TORCH}" --requirement /tmp/torch.txt
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --no-cache-dir --constraint /tmp/constraints.txt /wheels/*.whl

RUN useradd --no-create-home --uid 1000 distgnn && install -d -m 1777 /runs /cache
COPY launch/torchrun.sh /usr/local/bin/
# For any --user: one that the image does not know has no name, which torch asks for, and no home, where Triton and
# DGL write.
ENV DISTGNN_CACHE=/cache NUMBA_CACHE_DIR=/cache/numba HOME=/tmp USER=distgnn DGLBACKEND=pytorch
USER 1000
WORKDIR /runs
ENTRYPOINT ["distgnn"]
CMD ["train"]
