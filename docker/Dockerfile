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
COPY constraints.txt /tmp/constraints.txt
RUN grep "^torch==" /tmp/constraints.txt > /tmp/torch.txt \
    && pip install --no-cache-dir --index-url "https://download.pytorch.org/whl/${TORCH}" --requirement /tmp/torch.txt
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --no-cache-dir --constraint /tmp/constraints.txt /wheels/*.whl

RUN useradd --create-home --uid 1000 distgnn && install -d -m 1777 /runs /cache
COPY launch/torchrun.sh /usr/local/bin/
ENV DISTGNN_CACHE=/cache NUMBA_CACHE_DIR=/cache/numba
USER 1000
WORKDIR /runs
ENTRYPOINT ["distgnn"]
CMD ["train"]
