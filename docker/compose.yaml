# Two nodes train one model: docker compose -f docker/compose.yaml up --build
# They share the run folder, and each prepares the graph in a cache of its own.
# One host, with a rank on each of its GPUs: docker compose -f docker/compose.yaml up --build gpu
x-node: &node
  build:
    context: ..
    dockerfile: docker/Dockerfile
  entrypoint: [torchrun.sh]
  command: [run.dir=/runs/demo]
  environment:
    NNODES: 2
    NPROC: 1
    ENDPOINT: node0:29400
    MAX_RESTARTS: 3
  volumes:
    - runs:/runs
  init: true  # process 1 would else ignore signals that it has no handler for
  shm_size: 8g  # for loader workers and NCCL; Docker's default is 64 MB
  stop_grace_period: 10m  # to save after `docker compose stop`

services:
  node0:
    <<: *node
    hostname: node0
  node1:
    <<: *node
    hostname: node1
  gpu:
    <<: *node
    profiles: [gpu]
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        TORCH: ${TORCH:-cu130}
    command: [run.dir=/runs/demo-gpu, launch.device=cuda]
    environment:
      NPROC: gpu
      MAX_RESTARTS: 3
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  runs:
