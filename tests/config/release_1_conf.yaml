# conf/ as the first release had it. Never regenerate this file.
config:
  defaults:
  - _self_
  - {data: demo}
  - {sampler: neighbor}
  - {task: auto}
  - {model: auto}
  - {launch: local}
  - {experiment: null}
  seed: 0
  run.dir: null
  inputs.use: auto
  inputs.width: null
  inputs.init: 0.05
  train.epochs: 200
  train.max_steps: null
  train.batch_size: null
  train.lr: 0.01
  train.dense_lr: null
  train.encoder_lr: null
  train.weight_decay: 0.0
  train.table_optimizer: adam
  train.schedule: constant
  train.warmup_steps: 0
  train.decay_to: 0.05
  train.clip: null
  train.precision: float32
  train.monitor: null
  train.patience: 10
  train.checkpoint_every: null
  train.checkpoint_minutes: 10
  train.keep_checkpoints: 2
  train.init_from: null
  train.refit: false
  train.profile: false
  eval.every: null
  eval.sample: 50000
  eval.test: true
  eval.memory_gb: 2
  loader.workers: null
  loader.prefetch: 2
  loader.features: auto
  loader.graph: auto
data/cora: {data._target_: distgnn.data.Cora, data.seed: 0, data.val_fraction: 0.1, data.test_fraction: 0.1, data.directed: false,
  data.self_loops: false, data.normalize_features: false, data.labels_per_class: null, data.degree_encoding: 0, data.laplacian_positions: 0}
data/demo: {data._target_: distgnn.data.Demo, data.kind: interactions, data.nodes: 2000, data.edges: 40000, data.features: null,
  data.classes: 20, data.multilabel: false, data.seed: 0, data.val_fraction: 0.1, data.test_fraction: 0.1, data.directed: false,
  data.self_loops: false, data.normalize_features: false, data.labels_per_class: null, data.degree_encoding: 0, data.laplacian_positions: 0}
data/dgl: {data._target_: distgnn.data.DGL, data.path: null, data.dataset: null, data.dataset_args: null, data.index: 0,
  data.features: null, data.label: null, data.weight: null, data.edge_features: null, data.train_mask: null, data.val_mask: null,
  data.test_mask: null, data.seed: 0, data.val_fraction: 0.1, data.test_fraction: 0.1, data.directed: false, data.self_loops: false,
  data.normalize_features: false, data.labels_per_class: null, data.degree_encoding: 0, data.laplacian_positions: 0}
data/gowalla: {data._target_: distgnn.data.Gowalla, data.seed: 0, data.val_fraction: 0.1, data.test_fraction: 0.1, data.directed: false,
  data.self_loops: false, data.normalize_features: false, data.labels_per_class: null, data.degree_encoding: 0, data.laplacian_positions: 0}
data/interactions: {data._target_: distgnn.data.Interactions, data.path: null, data.user: null, data.item: null, data.rating: null,
  data.min_rating: null, data.k_core: 0, data.user_features: null, data.item_features: null, data.val_path: null, data.test_path: null,
  data.split: auto, data.time: null, data.time_format: null, data.weight: auto, data.filter: null, data.categorical: null,
  data.category_width: 64, data.separator: null, data.header: null, data.lists: null, data.skip_bad_rows: false, data.seed: 0,
  data.val_fraction: 0.1, data.test_fraction: 0.1, data.directed: false, data.self_loops: false, data.normalize_features: false,
  data.labels_per_class: null, data.degree_encoding: 0, data.laplacian_positions: 0}
data/lastfm: {data._target_: distgnn.data.LastFM, data.friends: false, data.weight: none, data.seed: 0, data.val_fraction: 0.1,
  data.test_fraction: 0.1, data.directed: false, data.self_loops: false, data.normalize_features: false, data.labels_per_class: null,
  data.degree_encoding: 0, data.laplacian_positions: 0}
data/ogb: {data._target_: distgnn.data.OGB, data.path: null, data.split: null, data.edge_features: false, data.seed: 0,
  data.val_fraction: 0.1, data.test_fraction: 0.1, data.directed: false, data.self_loops: false, data.normalize_features: false,
  data.labels_per_class: null, data.degree_encoding: 0, data.laplacian_positions: 0}
data/synthetic: {data._target_: distgnn.data.Synthetic, data.kind: nodes, data.nodes: 10000, data.edges: 200000, data.features: null,
  data.classes: 8, data.multilabel: false, data.seed: 0, data.val_fraction: 0.1, data.test_fraction: 0.1, data.directed: false,
  data.self_loops: false, data.normalize_features: false, data.labels_per_class: null, data.degree_encoding: 0, data.laplacian_positions: 0}
data/tables: {data._target_: distgnn.data.Tables, data.nodes: null, data.edges: null, data.src: null, data.dst: null, data.edge_features: null,
  data.id: null, data.label: null, data.label_separator: null, data.features: null, data.features_path: null, data.val_path: null,
  data.test_path: null, data.split: auto, data.time: null, data.time_format: null, data.weight: auto, data.filter: null,
  data.categorical: null, data.category_width: 64, data.separator: null, data.header: null, data.lists: null, data.skip_bad_rows: false,
  data.seed: 0, data.val_fraction: 0.1, data.test_fraction: 0.1, data.directed: false, data.self_loops: false, data.normalize_features: false,
  data.labels_per_class: null, data.degree_encoding: 0, data.laplacian_positions: 0}
experiment/gat_cora:
  defaults:
  - {override /data: cora}
  - {override /task: classify}
  - {override /model: gat}
  data.normalize_features: true
  model.dropout: 0.75
  model.attention_dropout: 0.6
  train.epochs: 200
  train.weight_decay: 0.002
  train.patience: null
  eval.every: 4
experiment/lightgcn_gowalla:
  defaults:
  - {override /data: gowalla}
  - {override /task: recommend}
  - {override /model: lightgcn}
  model.hidden: 128
  task.temperature: 0.1
  train.epochs: 12
  train.batch_size: 8192
  train.lr: 0.025
  train.schedule: linear
  train.refit: only
experiment/lightgcn_interactions:
  defaults:
  - {override /data: interactions}
  - {override /task: recommend}
  - {override /model: lightgcn}
  model.hidden: 128
  train.epochs: 20
  train.batch_size: 4096
  train.lr: 0.03
  train.schedule: linear
  train.patience: null
  train.refit: true
experiment/lightgcn_lastfm:
  defaults:
  - {override /data: lastfm}
  - {override /task: recommend}
  - {override /model: lightgcn}
  model.hidden: 128
  train.epochs: 20
  train.batch_size: 4096
  train.lr: 0.03
  train.schedule: linear
  train.patience: null
  train.refit: true
experiment/link_cora:
  defaults:
  - {override /data: cora}
  - {override /task: link}
  - {override /model: sage}
  data.normalize_features: true
  model.hidden: 128
  model.aggregator: gcn
  model.input_dropout: 0.7
  model.dropout: 0.5
  task.walk_length: 3
  task.negatives: 5
  train.epochs: 20
  train.batch_size: 512
  train.lr: 0.01
experiment/ngcf_bpr_gowalla:
  defaults:
  - {override /data: gowalla}
  - {override /task: recommend}
  - {override /model: ngcf}
  sampler.fanouts: 15
  task.loss: bpr
  task.negatives: 16
  task.hardest: true
  task.temperature: 0.2
  train.epochs: 3
  train.batch_size: 4096
  train.lr: 0.02
  train.dense_lr: 0.0005
  train.schedule: linear
  train.refit: only
experiment/ngcf_gowalla:
  defaults:
  - {override /data: gowalla}
  - {override /task: recommend}
  - {override /model: ngcf}
  model.hidden: 128
  task.temperature: 0.1
  task.popularity_power: 0.23
  train.epochs: 8
  train.batch_size: 8192
  train.lr: 0.02
  train.dense_lr: 0.0005
  train.schedule: linear
  train.refit: only
experiment/ngcf_lastfm:
  defaults:
  - {override /data: lastfm}
  - {override /task: recommend}
  - {override /model: ngcf}
  train.epochs: 20
  train.batch_size: 4096
  train.lr: 0.03
  train.schedule: linear
  train.patience: null
  eval.every: 2
experiment/sage_cora:
  defaults:
  - {override /data: cora}
  - {override /task: classify}
  - {override /model: sage}
  data.normalize_features: true
  model.hidden: 128
  model.aggregator: gcn
  model.input_dropout: 0.7
  model.dropout: 0.7
  train.epochs: 120
  train.weight_decay: 0.0005
  train.patience: null
  eval.every: 4
experiment/sage_lastfm:
  defaults:
  - {override /data: lastfm}
  - {override /task: recommend}
  - {override /model: sage}
  model.layers: 1
  train.epochs: 12
  train.batch_size: 4096
  train.lr: 0.03
  train.dense_lr: 0.003
  train.schedule: linear
  train.patience: null
  eval.every: 2
launch/local: {launch._target_: distgnn.distributed.Local, launch.nproc: null, launch.device: auto, launch.threads: null,
  launch.timeout: 600, launch.max_restarts: 0}
launch/slurm:
  launch._target_: distgnn.distributed.Slurm
  launch.nodes: 1
  launch.gpus: 0
  launch.cpus: null
  launch.memory: null
  launch.partition: null
  launch.account: null
  launch.time: null
  launch.warning: 180
  launch.setup: []
  launch.directives: []
  launch.dry_run: false
  launch.wait: false
  launch.nproc: null
  launch.device: auto
  launch.threads: null
  launch.timeout: 600
  launch.max_restarts: 0
model/auto: {}
model/custom: {model._target_: '???'}
model/gat: {model._target_: distgnn.models.GAT, model.hidden: 64, model.layers: 2, model.heads: 8, model.dropout: 0.3, model.attention_dropout: 0.0}
model/lightgcn: {model._target_: distgnn.models.LightGCN, model.hidden: 64, model.layers: 3, model.dropout: 0.0}
model/ngcf: {model._target_: distgnn.models.NGCF, model.hidden: 64, model.layers: 3, model.dropout: 0.0, model.node_dropout: 0.0,
  model.normalize: false, train.dense_lr: 0.001}
model/sage: {model._target_: distgnn.models.SAGE, model.hidden: 64, model.layers: 2, model.dropout: 0.5, model.input_dropout: 0.0,
  model.aggregator: mean, model.combine: sum, model.layer_norm: false, model.normalize: false}
sampler/cluster: {sampler._target_: distgnn.sampling.Cluster, sampler.parts: null, sampler.parts_per_subgraph: null, sampler.subgraphs_per_step: 2}
sampler/neighbor: {sampler._target_: distgnn.sampling.Neighbor, sampler.fanouts: null, sampler.relation_fanouts: null, sampler.weighted: false}
sampler/saint: {sampler._target_: distgnn.sampling.Saint, sampler.kind: walk, sampler.budget: null, sampler.walk_length: 2,
  sampler.subgraphs_per_step: 2, sampler.coverage: 50, sampler.clip: 2}
task/auto: {}
task/classify: {task._target_: distgnn.tasks.Classify, task.target: null, task.inductive: false}
task/link: {task._target_: distgnn.tasks.Link, task.target: null, task.negatives: 1, task.negative_sampling: uniform, task.walk_length: 1,
  task.l2: 0.0, task.positive_fraction: 0.2, train.lr: 0.003}
task/recommend:
  task._target_: distgnn.tasks.Recommend
  task.target: null
  task.loss: softmax
  task.negatives: null
  task.negative_sampling: null
  task.hardest: false
  task.temperature: null
  task.popularity_power: auto
  task.l2: 0.0
  task.positive_fraction: 0.5
  task.k: [20]
  train.lr: 0.02
  train.patience: 4
