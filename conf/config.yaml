defaults:
  - _self_
  - data: demo
  - sampler: neighbor
  - task: auto
  - model: auto
  - launch: local
  - experiment: null

seed: 0  # of every draw in training
defaults_version: null  # 1 or 2; null is that of the run that this one continues or starts from, or else the newest

run:
  dir: null  # the run's folder; null is runs/<data>-<model>-<digest of the configuration>

inputs:
  use: auto  # features, embedding, both or structure (only what the sampler says of a node); or a mapping from node type to one of these
  width: null  # of embeddings and projected features; null is model.hidden, or 64
  init: 0.05  # standard deviation of new embeddings
  start: random  # or spectral: embeddings start near the graph's leading eigenvectors, if all node types have them

train:
  epochs: 200  # at most; also the length of the schedule; auto suits the task and the data's size
  max_steps: null  # stop after this many steps, without changing the schedule
  batch_size: null  # examples per step on all ranks together, under sampler=neighbor; null suits the data's size, and auto the task too
  lr: 0.01  # learning rate of the embeddings and, unless dense_lr is set, of all else
  dense_lr: null  # learning rate of the layers
  encoder_lr: null  # for fine-tuning: the rate of all but the task's head; 0 freezes it
  weight_decay: 0.0  # L2 on the layers, as the optimiser applies it; for embeddings see task.l2
  optimizer: adam  # for the layers: any class of torch.optim, such as adamw, sgd or rmsprop
  optimizer_args: null  # more arguments for it, such as {momentum:0.9}
  table_optimizer: adam  # adam or adagrad, for the embeddings
  schedule: constant  # constant, linear or cosine
  warmup_steps: 0  # steps over which the rate rises from 0
  decay_to: 0.05  # the share of the rate that a decay ends at
  clip: null  # largest norm of the gradient, embeddings included
  precision: float32  # or bfloat16, for the layers
  transfer: float32  # or bfloat16, for the embedding rows and gradients that ranks exchange
  monitor: null  # the validation metric that picks the best model; null is the task's first
  patience: 10  # stop after this many validations without a better one; null never stops
  checkpoint_every: null  # steps
  checkpoint_minutes: 10  # the longest time between checkpoints
  keep_checkpoints: 2  # the last ones, beside the best
  init_from: null  # a run folder whose model this run starts from
  refit: false  # true: then train again with the validation data, for the best number of epochs; only: do just that
  profile: false  # write a torch profiler trace of five steps to <run.dir>/profile

eval:
  every: null  # epochs between validations; null is 1, or as many as make 8 steps
  sample: 50000  # the most users or edges that a split is ranked for
  monitor_sample: null  # fewer of them for the validations during training; null is eval.sample
  test: true  # false leaves the test split unmeasured, while you tune
  memory_gb: 2  # per rank, for inference; layer outputs beyond half of it go to disk

export:
  ranks: 1  # 1: rank 0 computes the export on all of its host's cores; all: the ranks share it, and each writes a part

loader:
  workers: null  # sampling processes per rank; null is none on a CPU and up to 4 beside a GPU
  prefetch: 2  # batches that each worker keeps ready
  features: auto  # device, sharded (by row over the ranks) or host (mapped, with a cache on the GPU)
  graph: auto  # auto samples neighbors on the GPU if the graph fits there; host never does
  table: auto  # where embedding tables are kept: device or host; auto takes the host above 70% of the GPU's free memory
