# docker compose -f compose.yaml -f compose.cuda.yaml up --build --detach

x-build: &build
  args:
    FLAVOUR: cuda

x-replica: &replica
  build: *build
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  replica-1: *replica
  replica-2: *replica
  keys:
    build: *build # so that one image's layers serve all three
