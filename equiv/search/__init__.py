"""One pair of graphs on one provider: the loop over inputs."""
