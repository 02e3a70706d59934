defaults:
  - _self_
  - data: demo
  - sampler: neighbor
  - task: auto
  - model: auto
  - launch: local
  - experiment: null

seed: 0  # random seed of training; the split has its own, data.seed

run:
  dir: null  # the run folder; null: runs/<data>-<model>-<hash of the configuration>

inputs:
  use: auto  # the first layer's input: auto, features, embedding, both, or structure (the sampler's features alone); or a mapping from node type to one of these
  width: auto  # width of learned embeddings and projected features; auto: model.hidden, or else 64
  init: 0.05  # standard deviation of the initial embeddings
  start: random  # how embeddings are initialised: random, or spectral (near the graph's leading eigenvectors)
  feature_gain: 1  # fit: after a spectral start, features count as far as they explain it, so useless ones do no harm; 1: they count in full

train:
  epochs: 200  # maximum number of epochs, and the length of the learning rate schedule; auto: chosen from the task and the size of the data
  max_steps: null  # stop after this many steps, without changing the schedule
  batch_size: auto  # examples per step, summed over all ranks; auto: chosen from the task, inputs.start and the size of the data
  lr: 0.01  # learning rate of the embedding table, and of the layers unless dense_lr is set
  dense_lr: null  # a separate learning rate for the layers
  encoder_lr: null  # for fine-tuning: the learning rate of everything but the task's head; 0 freezes it
  weight_decay: 0.0  # the optimiser's weight decay, for the layers; for embeddings, use task.l2; auto: 10 / the number of training examples, at most 0.01
  optimizer: adam  # optimiser of the layers: any class in torch.optim, such as adamw, sgd or rmsprop
  optimizer_args: null  # more arguments for that optimiser, such as {momentum:0.9}
  table_optimizer: adam  # optimiser of the embedding table: adam or adagrad
  schedule: constant  # learning rate schedule: constant, linear or cosine
  warmup_steps: 0  # steps over which the learning rate rises from 0
  decay_to: 0.05  # the final learning rate of a linear or cosine schedule, as a fraction of the initial one
  clip: null  # clip the gradient's norm to this, embeddings included
  precision: float32  # float32, or bfloat16 to run the layers under autocast
  transfer: float32  # float32 or bfloat16: the type in which ranks exchange embedding rows and their gradients
  parallel: auto  # how ranks divide a step: by examples, nodes or columns; auto: the quickest by an estimate from the first batch
  monitor: auto  # the validation metric that picks the best model; auto: the task's first metric
  patience: 10  # early stopping: stop after this many validations without improvement; null turns it off
  checkpoint_every: null  # also write a checkpoint every this many steps
  checkpoint_minutes: 10  # write a checkpoint at least this often
  keep_checkpoints: 2  # how many recent checkpoints to keep, in addition to the best
  init_from: null  # warm start: a run folder whose model this run starts from
  refit: false  # true: after training, train again with the validation data added, for the best number of epochs; only: skip the first training
  profile: false  # write a torch profiler trace of five steps to <run.dir>/profile
  loggers: [tensorboard]  # where the curves, the configuration and the results go: any of tensorboard, mlflow and wandb

eval:
  every: auto  # epochs between validations; auto: 1, or 0.5 after a spectral start, but at least 8 steps apart
  sample: 50000  # rank at most this many users or edges of a split
  monitor_sample: null  # a smaller sample for the validations during training; null: eval.sample
  test: true  # false skips the test split, so that it stays unseen while you tune
  memory_gb: 2  # memory per rank for inference; layer outputs larger than half of it go to disk

export:
  ranks: 1  # 1: rank 0 computes the export on all of its host's cores; all: the ranks share it, and each writes a part

loader:
  workers: auto  # sampling processes per rank; auto: none on a CPU, and up to 4 with a GPU
  prefetch: 2  # batches that each worker keeps ready
  features: auto  # where features are kept: auto, device, sharded (by row over the ranks) or host (memory-mapped, with a cache on the GPU)
  graph: auto  # auto: sample neighbors on the GPU if the graph fits there; host: always sample on the CPU
  table: auto  # where the embedding table is kept: device or host; auto: the host if it needs over 70% of the GPU's free memory
