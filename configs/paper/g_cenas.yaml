# G-CENAS: 100 greedy steps among ten mutants. Give it after a task, as a second --config.
search: {algorithm: greedy, offspring: 10, population: 5}
