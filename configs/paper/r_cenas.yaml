# R-CENAS: a random walk of 100 mutations. Give it after a task, as a second --config.
search: {algorithm: random_walk, offspring: 1, population: 5}
