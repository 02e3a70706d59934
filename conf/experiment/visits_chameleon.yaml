# @package _global_
# The traffic of Wikipedia's pages on chameleons (Rozemberczki et al. 2019), from their nouns. Add data.edges and data.nodes.
defaults:
  - override /data: tables
  - override /task: regress
  - override /model: sage
data:
  label: log_visits
  features: nouns
  degree_encoding: 10
model:
  aggregator: pool
