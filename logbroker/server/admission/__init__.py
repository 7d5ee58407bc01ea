"""Whether a good batch is let in. `backlog` goes by the topic that it is for, and the rest by who sent it."""
