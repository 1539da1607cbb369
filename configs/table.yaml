# Searches a CSV of architectures with known scores, so that an algorithm is tried in seconds.
# cenas train TABLE.csv --config table --table.column NAME
name: table
system: table
search:
  algorithm: surrogate
  evaluations: 100
